"""Float16 [4, 64, 64] latents from LMDB, widened, with their prompts through two CLIP tokenizers.

Takes a folder with SDXL's `tokenizer/` and `tokenizer_2/` and a .txt or .tsv file of prompts, one a
line, all at any depth. It draws 20,000 latents, and gives each two of the prompts, joined.
"""

import math

import numpy as np

import batchline as bl
from batchline import recipes
from workloads._floors import copying
from workloads._torch import Rows, data_loader

BATCH_SIZE = 64
NEEDS_FILES = True
ROWS = 20_000
SHAPE = (4, 64, 64)
TOKENIZERS = ("tokenizer", "tokenizer_2")


def prompts(files, rng):
    lists = sorted(files.rglob("*.tsv")) or sorted(set(files.rglob("*.txt")) - {*merges(files)})
    lines = [line.split("\t")[0] for line in lists[0].read_text("utf-8").splitlines()]
    return [f"{lines[a]}, {lines[b]}" for a, b in rng.integers(len(lines), size=(ROWS, 2))]


def merges(files):
    return sorted(files.rglob("merges.txt"))


def prepare(files, scratch, prompts=prompts):
    def with_latents(row, rng):
        return {**row, "latents": rng.standard_normal(SHAPE, np.float32).astype(np.float16)}

    data = bl.from_arrays(prompts=prompts(files, np.random.default_rng(0)))
    bl.write_lmdb(scratch / "latents", data.map(with_latents))
    for name in TOKENIZERS:
        folder = next(path.parent for path in merges(files) if path.parent.name == name)
        (scratch / name).symlink_to(folder.resolve(), target_is_directory=True)
    return scratch


def tokenizers(data):
    from transformers import CLIPTokenizer

    return [CLIPTokenizer.from_pretrained(data / name) for name in TOKENIZERS]


def environment(data):
    import lmdb

    return lmdb.open(str(data / "latents"), readonly=True, lock=False)


def ours(data):
    return recipes.latents(data / "latents", BATCH_SIZE, *tokenizers(data), last="drop")


def torch_rows(data):
    """A row at a time, as training repositories do it."""
    database, both = environment(data), tokenizers(data)

    def load(row):
        with database.begin() as transaction:
            latent = np.frombuffer(transaction.get(b"latents_%d_data" % row), np.float16)
            prompt = transaction.get(b"prompts_%d_data" % row).decode()
        options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
        ids = [tokenizer([prompt], **options).input_ids for tokenizer in both]
        return latent.reshape(SHAPE).astype(np.float32), *ids

    return data_loader(Rows(ROWS, load), BATCH_SIZE)


def torch_batches(data, **options):
    """Tuned by hand: one transaction, one cast and one native tokenizer call for each batch."""
    import torch

    database, backends = environment(data), []
    for tokenizer in tokenizers(data):
        backends.append(backend := tokenizer.backend_tokenizer)
        backend.enable_truncation(tokenizer.model_max_length)
        backend.enable_padding(length=tokenizer.model_max_length, pad_id=tokenizer.pad_token_id)

    def load(rows):
        with database.begin(buffers=True) as transaction:
            get = transaction.get
            halves = np.stack([np.frombuffer(get(b"latents_%d_data" % i), "f2") for i in rows])
            texts = [str(get(b"prompts_%d_data" % i), "utf-8") for i in rows]
        ids = [np.array([e.ids for e in backend.encode_batch_fast(texts)]) for backend in backends]
        return torch.from_numpy(halves).float().view(-1, *SHAPE), *map(torch.from_numpy, ids)

    return data_loader(range(ROWS), BATCH_SIZE, collate_fn=load, **options)


def bare_copy(data):
    """It reads halves and writes the size of floats, but neither converts nor tokenizes."""
    stored = 2 * math.prod(SHAPE)
    return copying(ROWS * stored, BATCH_SIZE * stored, 2 * BATCH_SIZE * stored)


FLOORS = {"bare copy": bare_copy}
PEERS = {
    "torch": torch_rows,
    "torch, batched": torch_batches,
    "torch, no workers": lambda data: torch_batches(data, workers=0),
}
