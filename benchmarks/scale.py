"""What grows with a dataset: start-up on a million files, and each source at ten times the rows.

    python benchmarks/scale.py --inputs ~/matrix-inputs
    python benchmarks/scale.py --inputs ~/matrix-inputs start-up parquet

Inputs are generated on first use, and kept if a folder is named. They take 3 GB, and are read from
the system's page cache. Each measurement runs in a fork, so this needs Linux or macOS.
"""

import argparse
import gc
import json
import os
import shutil
import tempfile
import time
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cells import inputs
from measure import forked, measure

import batchline as bl
from batchline import vision

BATCH_SIZE = 256
ROWS = 100_000  # and ten times as many
DISTINCT = 10_000  # rows, which are repeated


def distinct_rows():
    return inputs.short_rows(np.random.default_rng(0), DISTINCT)


def repeated(name, write):
    """Shards that repeat the bytes of a file which `write` makes."""

    def make(path, count):
        write(one := path / name)
        for shard in range(5):
            (path / f"{shard}-{name}").write_bytes(one.read_bytes() * (count // DISTINCT // 5))
        one.unlink()

    return make


def linked(extension, write):
    """Folders of a thousand links to small files, which `write` makes."""

    def make(path, count):
        names = [path / f"{row // 1000:04}" / f"{row:07}.{extension}" for row in range(count)]
        for row, name in enumerate(names):
            if not row % 1000:
                name.parent.mkdir()
            write(name, row) if row < 1000 else os.link(names[row % 1000], name)

    return make


def write_photo(path, row):
    inputs.photo(np.random.default_rng(row), 32, 32).save(path)


def write_json(path):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in distinct_rows()))


def write_tar(path):
    inputs.write_tar(path, enumerate({"txt": row["text"].encode()} for row in distinct_rows()))


def write_csv(path, count):
    lines = "".join(f"{row['id']},{row['text']},{row['score']}\n" for row in distinct_rows())
    (path / "0.csv").write_text("id,text,score\n" + lines * (count // DISTINCT), "utf-8")


def rows(count):
    return bl.from_dataset(distinct_rows() * (count // DISTINCT))


def small_images(path):
    return bl.read_images(path).map(vision.Normalize(0.5, 0.5))


COLUMNS = {"id": "int64", "text": str, "score": "float32"}
FEATURES = {name: bl.Feature(dtype) for name, dtype in COLUMNS.items()}

# How to write that many rows into a folder, and how to open it.
SOURCES = {
    "images": (linked("jpg", write_photo), small_images),
    "npy": (linked("npy", lambda path, row: np.save(path, np.full(64, row))), bl.read_npy),
    "jsonl": (repeated("rows.jsonl", write_json), bl.read_lines),
    "tar": (repeated("rows.tar", write_tar), bl.read_webdataset),
    "tfrecord": (
        repeated("rows.tfrecord", lambda path: bl.write_tfrecord(path, rows(DISTINCT))),
        lambda path: bl.read_tfrecord(path, FEATURES),
    ),
    "lmdb": (
        lambda path, count: bl.write_lmdb(path / "lmdb", rows(count)),
        lambda path: bl.read_lmdb(path / "lmdb", COLUMNS),
    ),
    "parquet": (
        lambda path, count: inputs.write_parquet(path, distinct_rows() * (count // DISTINCT)),
        bl.read_parquet,
    ),
    "csv": (write_csv, bl.read_csv),
    "memmap": (
        lambda path, count: np.save(path / "x.npy", inputs.vectors(count, 32)[0]),
        lambda path: bl.from_arrays(x=np.load(path / "x.npy", "r")),
    ),
}
FILE_FOR_EACH_ROW = ("images", "npy")


def made(source, count):
    """The dataset's folder. A fork writes it, so that this process stays small."""
    name, write = f"{source}-{count}", SOURCES[source][0]
    return Path(forked(lambda: str(inputs.written(name, lambda path: write(path, count)))))


def seconds_for(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def opening(source, path):
    """The seconds to open it for the first time, and then in another process."""
    return [forked(seconds_for, SOURCES[source][1], path) for _ in range(2)]


def steady(source, path, seconds):
    """Microseconds a row, and megabytes. Threads, as a move to processes would swamp both."""

    def loader():
        data = SOURCES[source][1](path)
        return bl.Loader(data, BATCH_SIZE, shuffle=True, last="drop", executor="threads")

    run = measure(loader, SimpleNamespace(BATCH_SIZE=BATCH_SIZE, WARM_UP_SECONDS=0.5), seconds)
    return 1e6 / run["samples_per_s"], run["memory_mb"]


def index_bytes(source, path):
    """What Python and NumPy hold for an open dataset that has been read all over."""

    def used():
        data = SOURCES[source][1](path)
        for _ in range(2):
            data.gather(np.random.default_rng(0).integers(len(data), size=4096))
        return data

    used()  # imports, and fills the cache folder
    tracemalloc.start()
    _data = used()
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def bare_read(path):
    """The microseconds that the system takes to open, read and close a file at random."""
    names = [str(name) for name in path.glob("*/*")]
    chosen = [
        names[row].encode() for row in np.random.default_rng(0).permutation(len(names))[:ROWS]
    ]
    started = time.perf_counter()
    for name in chosen:
        os.read(descriptor := os.open(name, os.O_RDONLY), 4096)
        os.close(descriptor)
    return (time.perf_counter() - started) / len(chosen) * 1e6


def growth(source, seconds, rounds):
    """A line of the table. A cell with two figures has the small dataset's, and the large one's."""
    counts = np.array([ROWS, 10 * ROWS])
    paths = [made(source, count) for count in counts]
    shutil.rmtree(os.environ["BATCHLINE_CACHE"], ignore_errors=True)
    opens = np.array([opening(source, path) for path in paths]).T
    index = np.array([forked(index_bytes, source, path) for path in paths])
    runs = [[forked(steady, source, path, seconds) for path in paths] for _ in range(rounds)]
    times, memory = np.median(runs, axis=0).T
    rest = memory - index / 2**20
    bare = [forked(bare_read, path) for path in paths] if source in FILE_FOR_EACH_ROW else []
    cells = [", ".join(f"{x:.3g}" for x in pair) for pair in (*opens, times, bare, memory)]
    ratios = f"{times[1] / times[0]:.2f} | {rest[1] / rest[0]:.2f}"
    per_row = np.diff(index)[0] / np.diff(counts)[0]
    return f"| {source} | {' | '.join(cells)} | {per_row:.0f} | {ratios} |"


def first_batch(data, step=0):
    loader = bl.Loader(data, 1, shuffle=True)
    if step:
        loader.load_state_dict({**loader.state_dict(), "position": step})
    return next(iter(loader))


def on_images(path, function):
    """The seconds that a function of the opened dataset takes, its imports included."""
    return seconds_for(function, small_images(path))


def start_up():
    path = made("images", 10 * ROWS)
    keys = [str(path / f"{row // 1000:04}" / f"{row:07}.jpg") for row in range(0, 10 * ROWS, 997)]
    steps = {
        "first batch": first_batch,
        "first batch, resumed at the last step": lambda data: first_batch(data, len(data) - 1),
        "split": lambda data: data.split([8, 2]),
        "filter": lambda data: data.filter(lambda row: row["label"] % 2),
        "filter, batched": lambda data: data.filter(lambda rows: rows["label"] % 2, batched=True),
        f"lookup of {len(keys):,} paths": lambda data: data.lookup("path", keys),
    }
    shutil.rmtree(os.environ["BATCHLINE_CACHE"], ignore_errors=True)
    print(f"| {10 * ROWS:,} image files | seconds |\n|---|--:|")
    for name, seconds in zip(["open", "open again"], opening("images", path), strict=True):
        print(f"| {name} | {seconds:.2f} |", flush=True)
    for name, function in steps.items():
        print(f"| {name} | {forked(on_images, path, function):.2f} |", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"start-up, {', '.join(SOURCES)}; default: all")
    parser.add_argument("--inputs", type=Path, help="the folder to keep inputs in")
    parser.add_argument("--seconds", type=float, default=1.0, help="to time each loader")
    parser.add_argument("--rounds", type=int, default=3, help="in which the two sizes take turns")
    options = parser.parse_args()
    parts = options.parts or ["start-up", *SOURCES]
    if unknown := set(parts) - {"start-up", *SOURCES}:
        parser.error(f"there is no part {min(unknown)!r}")
    with tempfile.TemporaryDirectory(prefix="batchline-scale-") as scratch:
        folder = Path(options.inputs or scratch).resolve()
        os.environ["BATCHLINE_CACHE"] = str(folder / "scale-cache")
        if "start-up" in parts:
            start_up()
        if sources := [part for part in parts if part in SOURCES]:
            print(
                f"| {ROWS:,} and {10 * ROWS:,} rows | open, s | open again, s | µs a row "
                "| µs for a bare open and read, on one thread | MB | index, bytes a row "
                "| time a row, ratio | memory less the index, ratio |\n|---|" + "--:|" * 8
            )
        for source in sources:
            print(growth(source, options.seconds, options.rounds), flush=True)


if __name__ == "__main__":
    main()
