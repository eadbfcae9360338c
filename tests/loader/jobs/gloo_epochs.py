"""Under torchrun: epochs with an all-reduce at each step. Each rank writes what was summed."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import batchline as bl


def counts(data, rows, **options):
    """For each step, how often each row was seen on any rank."""
    steps = []
    for batch in bl.Loader(data, 2, to="torch", **options):
        real = batch["id"][batch.get("batch_mask", ...)]
        steps.append(torch.bincount(real, minlength=rows))
        dist.all_reduce(steps[-1])
    return torch.stack(steps).tolist()


def numbers(rows):
    return bl.from_arrays(id=np.arange(rows))


def is_kept(row):
    """In order, rank 1 would have the rows 2 and 3 of every 4. Nine tenths of those go."""
    return row["id"] % 4 < 2 or row["id"] % 20 == 2


seen = {"early": bl.Loader(numbers(5), 2).rank}
dist.init_process_group("gloo")
del os.environ["RANK"], os.environ["WORLD_SIZE"]  # from here, only the process group knows
for rows in 5, 21, 101:
    for last in "short", "drop", "pad":
        seen[f"{rows} {last}"] = counts(numbers(rows), rows, shuffle=True, last=last)
seen["filtered"] = counts(numbers(100).filter(is_kept), 100)
dropped = numbers(100).map(lambda row: row if is_kept(row) else bl.DROP)
seen["dropped"] = counts(dropped, 100, last="pad")
with bl.Loader(numbers(4), 2) as loader:
    list(loader)
seen["workers"] = loader.report().workers
Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(seen))
dist.barrier()

counts(dropped, 100)  # rank 1 meets an empty batch, while rank 0 waits in the all-reduce
