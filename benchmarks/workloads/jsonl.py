"""Uniformly shuffled rows of JSON Lines, with all their keys. Takes a .jsonl file.

Lines are repeated up to 100 MB. Before the timing `datasets` has converted them to its Arrow
files, and batchline has indexed them; batchline still parses each line every time it is read.
"""

import itertools

import batchline as bl
from workloads._datasets import peers

BATCH_SIZE = 256
NEEDS_FILES = True

BYTES = 100 << 20
FILES = 4


def prepare(files, scratch):
    lines = [line + b"\n" for line in files.read_bytes().splitlines() if line.strip()]
    rows = max(len(lines), len(lines) * BYTES // files.stat().st_size)
    repeated = itertools.cycle(lines)
    for index in range(FILES):
        with (scratch / f"{index}.jsonl").open("wb") as file:
            file.writelines(itertools.islice(repeated, rows // FILES))
    return scratch


def ours(scratch):
    return bl.Loader(bl.read_lines(scratch / "*.jsonl"), BATCH_SIZE, shuffle=True, last="drop")


def hugging_face(scratch):
    import datasets

    paths = sorted(map(str, scratch.glob("*.jsonl")))
    return datasets.Dataset.from_json(paths, cache_dir=str(scratch / "datasets"))


PEERS = peers(hugging_face, BATCH_SIZE)
