"""Cells without a Loader: `data[i]`, `gather`, `bl.collate`, passes, writers and commands."""

import functools
import io
import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
from PIL import Image
from workloads._torch import CORES

import batchline as bl
from batchline import cli
from cells import batching, images, inputs, tables
from cells.cell import BATCH_SIZE, Cell

WRITTEN_ROWS = 2000


def indexing(ours, name, theirs, count=None):
    """One row at a time at random, or `count` of them as a batch."""

    def reading(dataset, get):
        rows = dataset()
        chosen = np.random.default_rng(0).integers(len(rows), size=(4096, count or 1))
        return map(get(rows), itertools.cycle((chosen if count else chosen[:, 0]).tolist()))

    return Cell(
        lambda: reading(ours, lambda data: data.gather if count else data.__getitem__),
        {name: lambda: reading(theirs, lambda rows: rows.__getitem__)},
        batch_size=count or 1,
        is_default=False,
    )


def in_files(folder, count=None):
    theirs = functools.partial(tables.hugging_face, folder)
    return indexing(functools.partial(tables.opened, folder), "datasets", theirs, count)


def repeating(argument, rows, ours, peers):
    """Functions of `argument()` that each do `rows` rows a call."""

    def calls(function):
        return lambda: map(function, itertools.repeat(argument()))

    theirs = {name: calls(peer) for name, peer in peers.items()}
    return Cell(calls(ours), theirs, batch_size=rows, is_default=False)


def collating(rows, ours, peers):
    return repeating(lambda: rows()[:BATCH_SIZE], BATCH_SIZE, ours, peers)


def default_collate(rows):
    import torch

    return torch.utils.data.default_collate(rows)


def is_long(row):
    return len(row["text"]) > 100


def filtering(data):
    return data.filter(is_long)


def datasets_filter(data):
    return data.filter(is_long, keep_in_memory=True, load_from_cache_file=False)


def writing(write):
    def into_new_folder(rows):
        with tempfile.TemporaryDirectory(dir=inputs.folder()) as folder:
            write(f"{folder}/written", *rows)

    return into_new_folder


def py_lmdb(path, x, y):
    import lmdb

    with lmdb.open(path, map_size=1 << 32) as database, database.begin(write=True) as transaction:
        for row in range(len(x)):
            transaction.put(b"x_%d_data" % row, x[row])
            transaction.put(b"y_%d_data" % row, y[row].tobytes())


def tf_writer(path, x, y):
    import tensorflow as tf

    with tf.io.TFRecordWriter(path) as writer:
        for vector, label in zip(x, y.tolist(), strict=True):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(vector.tolist())
            example.features.feature["y"].int64_list.value.append(label)
            writer.write(example.SerializeToString())


def writer(ours, name, theirs):
    return repeating(
        lambda: inputs.vectors(WRITTEN_ROWS),
        WRITTEN_ROWS,
        writing(lambda path, x, y: ours(path, bl.from_arrays(x=x, y=y))),
        {name: writing(theirs)},
    )


def command(name):
    def run(folder):
        with redirect_stdout(io.StringIO()):
            assert cli.main([name, str(folder)]) == 0

    return run


def pillow_check(folder):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda path: Image.open(path).load(), inputs.files(folder)))


def pillow_survey(folder):
    """The classes' sizes, and the shapes of the images."""
    from torchvision.datasets import ImageFolder

    rows = ImageFolder(folder)
    return np.bincount(rows.targets), [np.shape(rows[row][0]) for row in range(len(rows))]


def photo_folder():
    return images.image_folder(inputs.photos, images.training)


CELLS = {
    "row/arrays": indexing(inputs.vector_rows, "torch", batching.tensors),
    "row/images": indexing(images.photos, "torchvision", photo_folder),
    "row/jsonl": in_files(inputs.jsonl_short),
    "row/parquet": in_files(inputs.parquet_short),
    "row/parquet-in-order": Cell(
        lambda: tables.opened(inputs.parquet_short),
        {"datasets": lambda: tables.hugging_face(inputs.parquet_short)},
        batch_size=1,
        is_default=False,
    ),
    "gather/arrays": indexing(inputs.vector_rows, "torch", batching.tensors, BATCH_SIZE),
    "gather/lmdb": indexing(tables.lmdb_vectors, "py-lmdb", tables.lmdb_batches, BATCH_SIZE),
    "gather/parquet": in_files(inputs.parquet_short, BATCH_SIZE),
    "collate/tuples": collating(batching.tuple_rows, bl.collate, {"torch": default_collate}),
    "collate/nested": collating(batching.nested_rows, bl.collate, {"torch": default_collate}),
    "collate/pad": collating(
        batching.tokens,
        functools.partial(bl.collate, pad=bl.Pad(lengths="lengths")),
        {"NumPy": tables.padded},
    ),
    "pass/filter": Cell(
        lambda: map(filtering, itertools.repeat(tables.opened(inputs.parquet_short)[:20_000])),
        {
            "datasets": lambda: map(
                datasets_filter,
                itertools.repeat(tables.hugging_face(inputs.parquet_short).take(20_000)),
            )
        },
        batch_size=20_000,
        is_default=False,
    ),
    "write/lmdb": writer(bl.write_lmdb, "py-lmdb", py_lmdb),
    "write/tfrecord": writer(bl.write_tfrecord, "TensorFlow", tf_writer),
    "command/check": repeating(inputs.few_photos, 100, command("check"), {"Pillow": pillow_check}),
    "command/inspect": repeating(
        inputs.few_photos, 100, command("inspect"), {"torchvision": pillow_survey}
    ),
}
