"""Uniformly shuffled rows of Parquet files, with all their columns. Takes a file or a folder.

Rows are repeated up to 400 MB, which is more than batchline keeps in memory. Both libraries have
made their copy on disk before the timing: `datasets` its Arrow files, and batchline its unpacked
row groups.
"""

import numpy as np

import batchline as bl
from workloads._datasets import peers

BATCH_SIZE = 256
NEEDS_FILES = True

BYTES = 400 << 20
FILES = 4
GROUP_ROWS = 1000


def prepare(files, scratch):
    import pyarrow.parquet as pq

    table = pq.read_table(files)
    rows = max(len(table), len(table) * BYTES // table.nbytes)
    (scratch / "data").mkdir()
    for index, part in enumerate(np.array_split(np.arange(rows) % len(table), FILES)):
        path = scratch / "data" / f"{index}.parquet"
        pq.write_table(table.take(part), path, row_group_size=GROUP_ROWS)
    with ours(scratch) as loader:
        for _ in loader:
            pass
    return scratch


def ours(scratch):
    return bl.Loader(bl.read_parquet(scratch / "data"), BATCH_SIZE, shuffle=True, last="drop")


def hugging_face(scratch):
    import datasets

    paths = sorted(map(str, (scratch / "data").iterdir()))
    return datasets.Dataset.from_parquet(paths, cache_dir=str(scratch / "datasets"))


PEERS = peers(hugging_face, BATCH_SIZE)
