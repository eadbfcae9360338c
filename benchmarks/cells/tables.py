"""Cells on files of numbers and text, and on the ops for them."""

import numpy as np
from workloads import _datasets
from workloads._torch import CORES, Rows
from workloads.python_function import word_ids

import batchline as bl
from batchline.text import Tokenize
from cells import inputs
from cells.cell import loading, torch_loader, torch_loaders

WIDTH = 784
MAX_TOKENS = 64
READERS = {
    "csv": (bl.read_csv, "from_csv"),
    "jsonl": (bl.read_lines, "from_json"),
    "parquet": (bl.read_parquet, "from_parquet"),
    "txt": (bl.read_lines, "from_text"),
}


def readers(folder):
    return READERS[inputs.files(folder())[0].rpartition(".")[2]]


def opened(folder):
    return readers(folder)[0](inputs.files(folder()))


def hugging_face(folder):
    import datasets

    datasets.disable_progress_bars()
    read = getattr(datasets.Dataset, readers(folder)[1])
    return read(inputs.files(folder()), cache_dir=str(inputs.folder() / "datasets"))


def on_files(folder, **options):
    def peer(name):
        return lambda batch_size: _datasets.peers(hugging_face, batch_size)[name](folder)

    peers = {name: peer(name) for name in _datasets.peers(hugging_face, None)}
    return loading(lambda: opened(folder), peers, **options)


def padded_ids(folder):
    def dataset():
        return hugging_face(folder).with_format("numpy")

    peers = torch_loaders(dataset, by_batch=True, collate_fn=lambda batch: padded(batch["ids"]))
    return loading(lambda: opened(folder), peers, pad={"ids": bl.Pad(lengths="lengths")})


def padded(arrays):
    """How ragged rows are padded by hand: the batch, and their lengths."""
    lengths = np.array([len(array) for array in arrays])
    batch = np.zeros((len(arrays), lengths.max()), arrays[0].dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array
    return batch, lengths


def lmdb_reader(path):
    import lmdb

    database = lmdb.open(str(path), readonly=True, lock=False)
    return database.stat()["entries"], database.begin().get


def lmdb_vectors():
    return bl.read_lmdb(inputs.lmdb_vectors() / "lmdb", {"x": "float32", "y": "int64"})


def lmdb_batches():
    _, get = lmdb_reader(inputs.lmdb_vectors() / "lmdb")

    def column(name, dtype, rows):
        joined = bytearray().join([get(b"%s_%d_data" % (name, row)) for row in rows])
        return np.frombuffer(joined, dtype).reshape(len(rows), -1)

    return Rows(int(get(b"y_shape")), lambda r: (column(b"x", "f4", r), column(b"y", "i8", r)))


def tf_records(folder):
    """Shuffled as far as tf.data goes: shards, and a buffer."""
    import tensorflow as tf

    shards = tf.data.Dataset.list_files(inputs.files(folder())).repeat()
    return shards.interleave(tf.data.TFRecordDataset, inputs.SHARDS).shuffle(1000)


def tf_vectors(batch_size):
    import tensorflow as tf

    features = {
        "x": tf.io.FixedLenFeature([WIDTH], tf.float32),
        "y": tf.io.FixedLenFeature([], tf.int64),
    }
    batches = tf_records(inputs.tfrecord_vectors).batch(batch_size)
    parsed = batches.map(lambda records: tf.io.parse_example(records, features), tf.data.AUTOTUNE)
    return parsed.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def tfrecord_vectors():
    features = {"x": bl.Feature("float32", (WIDTH,)), "y": bl.Feature("int64")}
    return bl.read_tfrecord(inputs.tfrecord_vectors(), features)


def web_dataset(folder, decode, batch_size, workers):
    import webdataset

    shards = webdataset.WebDataset(inputs.files(folder()), shardshuffle=inputs.SHARDS)
    batches = decode(shards.repeat().shuffle(1000)).batched(batch_size)
    return webdataset.WebLoader(batches, batch_size=None, num_workers=workers)


def tar_vectors(batch_size):
    def decode(rows):
        return rows.decode().to_tuple("npy", "txt", "json")

    return web_dataset(inputs.tar_vectors, decode, batch_size, CORES)


def npy_files():
    paths = inputs.files(inputs.npy_vectors())
    return Rows(len(paths), lambda row: np.load(paths[row]))


def memmap():
    return np.load(inputs.memmap() / "x.npy", "r")


def texts():
    return opened(inputs.lines).gather(slice(None))["text"]


def tokenizing(name):
    def tokenizer():
        from tokenizers import Tokenizer

        loaded = Tokenizer.from_file(str(inputs.tokenizers() / f"{name}.json"))
        loaded.enable_truncation(MAX_TOKENS)
        loaded.enable_padding(length=MAX_TOKENS)
        return loaded

    def ours():
        tokenize = Tokenize(tokenizer(), "text", "ids", MAX_TOKENS)
        return bl.from_arrays(text=texts()).map(tokenize).select("ids")

    def dataset():
        lines, encode = texts(), tokenizer().encode_batch_fast
        ids = lambda rows: np.array([e.ids for e in encode([lines[r] for r in rows])])  # noqa: E731
        return Rows(len(lines), ids)

    return loading(ours, torch_loaders(dataset, by_batch=True))


def row_function(function):
    def dataset():
        lines = texts()
        return Rows(len(lines), lambda row: function({"text": lines[row]}))

    data = lambda: bl.from_arrays(text=texts()).map(function)  # noqa: E731
    return loading(data, torch_loaders(dataset)).slow_to_settle()


def lowered(row):
    return {"text": row["text"].lower(), "length": len(row["text"])}


CELLS = {
    "source/lines": on_files(inputs.lines),
    "source/jsonl": on_files(inputs.jsonl_short).slow_to_settle(),
    "source/jsonl-tokens": on_files(inputs.jsonl_tokens).with_many_lists(),
    "source/jsonl-tokens-padded": padded_ids(inputs.jsonl_tokens).with_many_lists(),
    "source/jsonl-chat": on_files(inputs.jsonl_chat).with_many_lists(),
    "source/csv": on_files(inputs.csv_short),
    "source/parquet": on_files(inputs.parquet_short),
    "source/parquet-numbers": on_files(inputs.parquet_numbers),
    "source/parquet-tokens-padded": padded_ids(inputs.parquet_tokens),
    "source/parquet-chat": on_files(inputs.parquet_chat).with_many_lists(),
    "source/lmdb": loading(
        lmdb_vectors, torch_loaders(lmdb_batches, by_batch=True)
    ).slow_to_settle(),
    "source/tfrecord": loading(tfrecord_vectors, {"tf.data": tf_vectors}),
    "source/tar": loading(
        lambda: bl.read_webdataset(inputs.tar_vectors()), {"webdataset": tar_vectors}
    ),
    "source/npy": loading(lambda: bl.read_npy(inputs.npy_vectors()), torch_loaders(npy_files)),
    "source/memmap": loading(
        lambda: bl.from_arrays(x=memmap()), {"torch, by batch": torch_loader(memmap, by_batch=True)}
    ),
    "source/strings": loading(
        lambda: bl.from_arrays(text=texts()), {"torch": torch_loader(texts, collate_fn=list)}
    ),
    "op/Tokenize-wordpiece": tokenizing("wordpiece"),
    "op/Tokenize-bpe": tokenizing("bpe"),
    "op/function-light": row_function(lowered),
    "op/function-heavy": row_function(word_ids),
    "batch/1-parquet": on_files(inputs.parquet_short, batch_size=1),
    "batch/1024-parquet": on_files(inputs.parquet_short, batch_size=1024),
    "batch/1024-jsonl": on_files(inputs.jsonl_short, batch_size=1024),
    "batch/1024-jsonl-chat": on_files(inputs.jsonl_chat, batch_size=1024).with_many_lists(),
    "batch/1024-csv": on_files(inputs.csv_short, batch_size=1024),
    "consumer/busy-jsonl": on_files(inputs.jsonl_short).beside_busy_thread(),
}
