"""What golden.json pins. `python -m guarantees.golden`, run in tests/, adds what it lacks.

An entry never changes once it is released: users' checkpoints and files depend on it.
"""

import dataclasses
import datetime
import enum
import fractions
import gzip
import json
import os
import random
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sharding import write_tar
from support import write_images

import batchline as bl
from batchline import vision

FILE = Path(__file__).with_name("golden.json")
PINNED = json.loads(FILE.read_text()) if FILE.exists() else {}

ORDERS = {
    "sequential": lambda length: False,
    "shuffled": lambda length: True,
    "Blocks": lambda length: bl.order.Blocks(4),
    "mixed Blocks": lambda length: bl.order.Blocks(3, mix=2),
    "ByLength": lambda length: bl.order.ByLength(np.arange(length) % 7, pool=8),
    "Weighted": lambda length: bl.order.Weighted(np.arange(length) % 3),
    "Mix": lambda length: bl.order.Mix([0.7, 0.3]),
}
LENGTHS = (23, 10_007)  # short and long permutations are made differently

OPS = [
    vision.ColorJitter(0.4, 0.4, 0.4, 0.1),
    vision.CutMix(num_classes=6),
    vision.GaussianBlur(9, (0.1, 5)),
    vision.MixUp(num_classes=6),
    vision.RandAugment(),
    vision.RandomAffine(30, (0.2, 0.2), (0.8, 1.2), shear=10),
    vision.RandomApply([vision.RandomFlip(1)]),
    vision.RandomChoice([vision.RandomFlip(1), vision.RandomVerticalFlip(1)]),
    vision.RandomCrop(8, padding=2),
    vision.RandomErasing(),
    vision.RandomFlip(),
    vision.RandomGrayscale(0.5),
    vision.RandomResize([8, 12, 20]),
    vision.RandomResizedCrop(8),
    vision.RandomRotation(90),
    vision.RandomSolarize(100),
    vision.RandomVerticalFlip(),
    vision.TrivialAugmentWide(),
    vision.Views(first=[vision.RandomCrop(8)], image=[vision.RandomCrop(8)]),
]


class Split(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass
class Label:
    number: int


class Draws:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return random.getrandbits(30), np.random.randint(2**30)


def with_draw(row, rng):
    return row | {"draw": rng.bit_generator.random_raw() >> 44}  # NumPy keeps raw bits stable


def with_batch_draw(batch, rng):
    return batch | {"batch": np.full(len(batch["id"]), rng.bit_generator.random_raw() >> 44)}


def ordered(order, length):
    ids = np.arange(length)
    data = bl.concat(bl.from_arrays(id=ids[:9]), bl.from_arrays(id=ids[9:]))
    data = data.map(with_draw).map_batch(with_batch_draw)
    return bl.Loader(data, 6, shuffle=ORDERS[order](length), seed=7, workers=0)


def following(loader):
    """The next two batches, and the first of the epoch after."""
    loop = iter(loader)
    batches = [next(loop), next(loop), next(iter(loader))]
    return {field: [int(value) for b in batches for value in b[field]] for field in batches[0]}


def run(order, length):
    loader = ordered(order, length)
    loader.set_epoch(3)
    next(iter(loader))
    loader.load_state_dict(state := loader.state_dict())
    return {"state": json.dumps(state), "then": following(loader)}


def effect(op):
    """Each row's mean level in nine parts, which tells its draws and forgives rounding."""
    y, x = np.mgrid[:18, :18]
    images = [np.uint8(np.dstack([y * 7, x * 7, (x + y) % 6 * 25]) + n * 25) for n in range(6)]
    data = bl.from_arrays(image=images, label=range(6))
    is_mix = isinstance(op, vision.MixUp | vision.CutMix)
    data = data.map(vision.Normalize(0, 1 / 255, "HWC")).map_batch(op) if is_mix else data.map(op)
    loader = bl.Loader(data, 6, seed=7, pad={"image": bl.Pad((0, 1))}, workers=0)
    loader.set_epoch(3)
    levels = loader.peek()["image"] @ np.array([0.6, 0.3, 0.1])
    parts = [part for band in np.array_split(levels, 3, 1) for part in np.array_split(band, 3, 2)]
    return [round(mean) for part in parts for mean in part.mean((1, 2)).tolist()]


def other_draws():
    return {
        "split": [list(part) for part in bl.from_dataset(list(range(10))).split([7, 3], seed=7)],
        "globals": [[int(n) for n in row] for row in bl.from_dataset(Draws())],
    }


def table():
    x = np.arange(6, dtype=np.float32).reshape(3, 2) / 2
    return bl.from_arrays(id=np.arange(3), x=x, text=["a", "é", ""])


def parquet_file():
    """The bytes are pinned, because a file names the version of pyarrow that wrote it."""
    pq.write_table(pa.table({"id": [0, 1, 2]}), out := pa.BufferOutputStream(), store_schema=False)
    return PINNED.get("parquet file") or out.getvalue().hex().decode()


def sources(folder):
    (folder / "a.txt").write_bytes(b"one\n\ntwo\r\n")
    (folder / "a.csv").write_bytes(b"id\n1\n")
    (folder / "a.parquet").write_bytes(bytes.fromhex(parquet_file()))
    np.save(folder / "a.npy", 1)
    write_tar(
        folder / "a.tar", [("a.txt", "é"), ("b.cls", "1"), ("a.cls", "0")], tarfile.GNU_FORMAT
    )
    bl.write_tfrecord(folder / "a.tfrecord", table())
    columns = bl.write_lmdb(folder / "lmdb", table())
    moment = datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)
    objects = [Split.TRAIN, Label(1), moment, fractions.Fraction(1, 3), {"a", "b"}, np.True_]
    return {
        "arrays": table(),
        "large array": bl.from_arrays(x=np.broadcast_to(np.arange(999)[:, None], (999, 9999))),
        "lists of arrays": bl.from_arrays(a=[np.ones(512)] * 2, b=[np.ones(513)] * 2),
        "list": bl.from_dataset([{"a": 1.5, "b": (b"", None)}, *objects]),
        "object": bl.from_dataset(Draws()),
        "views": bl.concat(table()[1:], table()[[2, 0]].cache(folder / "rows")),
        "images": bl.read_images(write_images(folder / "images", ["cat/a.png", "dog/b.png"])),
        "lines": bl.read_lines(folder / "a.txt"),
        "csv": bl.read_csv(folder / "a.csv"),
        "parquet": bl.read_parquet(folder / "a.parquet"),
        "npy": bl.read_npy(folder / "a.npy"),
        "tar": bl.read_webdataset(folder / "a.tar"),
        "tfrecord": bl.read_tfrecord(folder / "a.tfrecord", {"id": bl.Feature("int64", ())}),
        "surveyed tfrecord": bl.read_tfrecord(folder / "a.tfrecord"),
        "lmdb": bl.read_lmdb(folder / "lmdb", columns),
        "lmdb pairs": bl.read_lmdb(folder / "lmdb"),
    }


def digests(folder):
    found = sources(folder)
    return {name: bl.Loader(data, 1).state_dict()["dataset"] for name, data in found.items()}


def arrays_in(path):
    with np.load(path) as arrays:
        return {name: [array.dtype.str, array.tolist()] for name, array in arrays.items()}


def indexes(cache_folder):
    """The arrays of each index, by the name and version of its format."""
    found = {}
    for path in sorted(cache_folder.glob("*/*.npz")):
        found[path.parent.name] = arrays_in(path)
    found["tfrecord-features-1"]["features"][1].sort()  # protobuf lists a map in any order
    return found


def other_entries(folder, cache_folder):
    """The rest of the cache folder: each format's entry, less the paths and times in a listing."""
    images = write_images(folder / "listed", ["a/1.png", "a/b/é.png", "c/2.png"])
    (images / "c" / "notes.txt").touch()
    with mock.patch("batchline.storage.watching._REMEMBERED_FROM", 1):
        bl.read_images(images)
        (arrays := folder / "arrays" / "a").mkdir(parents=True)
        (arrays / "1.npy").touch()
        bl.read_npy(arrays.parent)
    table().filter(lambda row: row["id"] != 1, key="golden")
    found = {}
    for format in "listing-1", "npy-listing-1", "filter-1":
        [path] = cache_folder.glob(f"{format}/*.npz")
        found[format] = arrays_in(path)
    for format, root in ("listing-1", images), ("npy-listing-1", arrays.parent):
        for name in found[format].keys() & {"watched", "root"}:
            found[format][name][1] = bytes(found[format][name][1]).decode().replace(str(root), "")
        found[format]["stamps"][1] = list(np.shape(found[format]["stamps"][1]))

    def copies(read):
        before = set(cache_folder.glob("unpacked-1/*"))
        read()
        return [path.read_bytes().hex() for path in set(cache_folder.glob("unpacked-1/*")) - before]

    (folder / "whole.gz").write_bytes(packed := gzip.compress(b"one\ntwo\n"))
    (folder / "cut.gz").write_bytes(packed[:-4])
    found["unpacked-1"] = [
        copies(partial(bl.read_lines, folder / n)) for n in ("whole.gz", "cut.gz")
    ]
    columns = {"id": [1, 2], "words": [["é", None], []], "fields": [{"a": True}, {"a": False}]}
    pq.write_table(pa.table(columns), folder / "b.parquet", row_group_size=1)
    with mock.patch("batchline.sources.row_groups.reader.Reader._is_scattered", return_value=True):
        [pack] = copies(lambda: bl.read_parquet(folder / "b.parquet")[0])
    found["row-groups-1"] = pack[:-8]  # the seal depends on the file's path and time
    return found


def lmdb_entries(folder):
    bl.write_lmdb(folder, table())
    with lmdb.open(str(folder), readonly=True, lock=False) as database, database.begin() as reading:
        return {key.decode(): value.hex() for key, value in reading.cursor()}


def cached(folder):
    extra = [{"a": (1, b"b")}, {"a": None}, {"a": [np.float16(2), datetime.date(2020, 1, 2)]}]
    return table().with_columns(extra=extra).cache(folder)


def cache_files(folder):
    list(cached(folder))
    return {path.name: path.read_bytes().hex() for path in folder.glob("rows-1-*/*")}


def add_missing(folder):
    os.environ["BATCHLINE_CACHE"] = str(folder / "cache")
    entries = {f"{order} of {n}": run(order, n) for order in ORDERS for n in LENGTHS}
    entries |= {type(op).__name__: effect(op) for op in OPS}
    entries |= {"other draws": other_draws(), "parquet file": parquet_file()}
    entries |= {f"digest of {name}": digest for name, digest in digests(folder).items()}
    entries |= {f"index {name}": arrays for name, arrays in indexes(folder / "cache").items()}
    entries |= {f"entry {k}": v for k, v in other_entries(folder, folder / "cache").items()}
    entries |= {"lmdb": lmdb_entries(folder / "written"), "cache": cache_files(folder / "cached")}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in (entries | PINNED).items()]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        add_missing(Path(scratch))
