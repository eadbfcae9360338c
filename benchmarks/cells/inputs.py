"""Generated inputs. Each function gives the path of its own name, and writes it if it is absent."""

import io
import itertools
import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import batchline as bl

SHARDS = 4


def folder():
    return Path(os.environ["BATCHLINE_CACHE"]).parent


def written(name, write):
    """The folder of this name, which `write` fills first if it is absent."""
    if not (done := folder() / name).exists():
        shutil.rmtree(partial := done.with_suffix(".partial"), ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(done)
    return done


def kept(write):
    return lambda: written(write.__name__, lambda path: write(path, np.random.default_rng(0)))


def files(path):
    return sorted(str(file) for file in path.rglob("*") if file.is_file())


def photo(rng, width, height):
    """Shapes with edges, under detail that fades with frequency: about 2 bits a pixel as JPEG."""

    def noise(step):
        coarse = rng.integers(0, 256, (height // step + 2, width // step + 2, 3), np.uint8)
        return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)

    draw = ImageDraw.Draw(image := noise(max(width // 3, 1)))
    for x, y, radius, *colour in rng.integers(
        [width, height, width // 5, 256, 256, 256], size=(12, 6)
    ).tolist():
        draw.circle((x, y), radius, tuple(colour))
    for step, weight in (16, 0.2), (4, 0.1), (1, 0.05):
        image = Image.blend(image, noise(step).convert("L").convert("RGB"), weight)
    return image


def write_photos(path, rng, size, extension, distinct=200, count=4000):
    """Ten class folders, in which the distinct photos are linked under many names."""
    names = [path / f"class{row % 10}" / f"{row:06d}.{extension}" for row in range(count)]
    for row, name in enumerate(names):
        name.parent.mkdir(exist_ok=True)
        if row < distinct:
            photo(rng, *size).save(name, quality=90)
        else:
            os.link(names[row % distinct], name)


@kept
def photos(path, rng):
    write_photos(path, rng, (320, 240), "jpg")


@kept
def few_photos(path, rng):
    write_photos(path, rng, (320, 240), "jpg", count=100)


@kept
def png_photos(path, rng):
    write_photos(path, rng, (320, 240), "png", distinct=50)


@kept
def webp_photos(path, rng):
    write_photos(path, rng, (320, 240), "webp", distinct=50)


@kept
def tiny_photos(path, rng):
    write_photos(path, rng, (32, 32), "jpg", count=20_000)


@kept
def tiny_pngs(path, rng):
    write_photos(path, rng, (32, 32), "png", count=20_000)


@kept
def huge_photos(path, rng):
    write_photos(path, rng, (4000, 3000), "jpg", distinct=2)


def jpeg_rows():
    paths = files(photos())
    jpegs = [Path(path).read_bytes() for path in paths]
    return bl.from_arrays(image=jpegs, label=np.arange(len(paths)) % 10)


def write_tar(path, keyed_samples):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for key, members in keyed_samples:
            for extension, data in members.items():
                member = tarfile.TarInfo(f"{key:08}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def write_tars(path, samples):
    for shard in range(SHARDS):
        write_tar(path / f"{shard}.tar", list(enumerate(samples))[shard::SHARDS])


def write_parquet(path, columns):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.Table.from_pylist(columns) if isinstance(columns, list) else pa.table(columns)
    for shard, rows in enumerate(np.array_split(np.arange(len(table)), SHARDS)):
        pq.write_table(table.take(rows), path / f"{shard}.parquet", row_group_size=1000)


def write_lines(path, extension, lines):
    for shard in range(SHARDS):
        (path / f"{shard}.{extension}").write_text("\n".join(lines[shard::SHARDS]) + "\n", "utf-8")


def write_tfrecords(path, data):
    for shard in range(SHARDS):
        bl.write_tfrecord(path / f"{shard}.tfrecord", data[shard::SHARDS])


@kept
def tar_photos(path, rng):
    write_tars(path, [{"jpg": row["image"], "cls": b"%d" % row["label"]} for row in jpeg_rows()])


@kept
def tfrecord_photos(path, rng):
    write_tfrecords(path, jpeg_rows())


@kept
def parquet_photos(path, rng):
    write_parquet(path, jpeg_rows().gather(slice(None)))


@kept
def lmdb_photos(path, rng):
    import lmdb

    with lmdb.open(str(path), map_size=1 << 32) as database, database.begin(write=True) as writing:
        for key, row in enumerate(jpeg_rows()):
            writing.put(b"%08d" % key, row["image"])


def sentences(rng, count, words):
    """Texts of about that many made-up words, some accented, with Zipf's frequencies."""
    syllables = ["".join(pair) for pair in itertools.product("bdfghklmnprstvw", "aeiouaeiouaeioué")]
    vocabulary = np.array(["".join(rng.choice(syllables, 1 + n % 4)) for n in range(20_000)], "O")
    ends = np.cumsum(rng.integers(words // 4, 2 * words, count))
    drawn = vocabulary[rng.zipf(1.2, ends[-1]) % len(vocabulary)].tolist()
    return [" ".join(drawn[a:b]).capitalize() + "." for a, b in itertools.pairwise([0, *ends])]


def short_rows(rng, count=100_000):
    texts = sentences(rng, count, 16)
    return [{"id": n, "text": text, "score": n % 97 / 97} for n, text in enumerate(texts)]


def token_lists(rng, count=20_000):
    return [rng.integers(50_000, size=length) for length in rng.integers(32, 512, count)]


def token_rows(rng):
    return [{"ids": ids.tolist()} for ids in token_lists(rng)]


def chat_rows(rng, count=20_000):
    texts, roles = iter(sentences(rng, 8 * count, 50)), ("user", "assistant")
    return [
        {
            "id": f"chat-{row}",
            "messages": [{"role": roles[n % 2], "content": next(texts)} for n in range(turns)],
        }
        for row, turns in enumerate(2 * rng.integers(1, 5, count))
    ]


@kept
def lines(path, rng):
    write_lines(path, "txt", sentences(rng, 100_000, 16))


@kept
def jsonl_short(path, rng):
    write_lines(path, "jsonl", list(map(json.dumps, short_rows(rng))))


@kept
def jsonl_tokens(path, rng):
    write_lines(path, "jsonl", list(map(json.dumps, token_rows(rng))))


@kept
def jsonl_chat(path, rng):
    write_lines(path, "jsonl", list(map(json.dumps, chat_rows(rng))))


@kept
def csv_short(path, rng):
    rows = [f'{row["id"]},"{row["text"]}",{row["score"]}' for row in short_rows(rng)]
    (path / "0.csv").write_text("\n".join(["id,text,score", *rows]) + "\n", "utf-8")


@kept
def parquet_short(path, rng):
    write_parquet(path, short_rows(rng))


@kept
def parquet_tokens(path, rng):
    write_parquet(path, token_rows(rng))


@kept
def parquet_chat(path, rng):
    write_parquet(path, chat_rows(rng))


@kept
def parquet_numbers(path, rng):
    write_parquet(path, {f"x{n}": rng.random(100_000, np.float32) for n in range(40)})


def vectors(count=20_000, width=784):
    return np.random.default_rng(0).random((count, width), np.float32), np.arange(count) % 10


def vector_rows():
    x, y = vectors()
    return bl.from_arrays(x=x, y=y)


@kept
def memmap(path, rng):
    np.save(path / "x.npy", vectors()[0])


@kept
def npy_vectors(path, rng):
    for row, vector in enumerate(vectors(5000)[0]):
        np.save(path / f"{row:06d}.npy", vector)


@kept
def lmdb_vectors(path, rng):
    bl.write_lmdb(path / "lmdb", vector_rows())


@kept
def tfrecord_vectors(path, rng):
    write_tfrecords(path, vector_rows())


@kept
def tar_vectors(path, rng):
    def sample(vector, text):
        np.save(file := io.BytesIO(), vector)
        return {"npy": file.getvalue(), "txt": text.encode(), "json": b'{"score": 0.5}'}

    write_tars(path, list(map(sample, vectors()[0], sentences(rng, 20_000, 16))))


@kept
def tokenizers(path, rng):
    """BERT's kind and GPT-2's, trained on the lines."""
    from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

    for name, kind in ("wordpiece", BertWordPieceTokenizer), ("bpe", ByteLevelBPETokenizer):
        tokenizer = kind()
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
        tokenizer.train(files(lines())[:1], 8000, special_tokens=special, show_progress=False)
        tokenizer.save(str(path / f"{name}.json"))
