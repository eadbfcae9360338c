"""What the jobs share. Each is given a folder, and leaves a record there for each rank."""

import json
import os
import sys
from pathlib import Path

import numpy as np

import batchline as bl

OUT = Path(sys.argv[1])
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def rows(count):
    """Rows that know their number, with a random draw that stands for augmentation."""
    data = bl.from_arrays(id=np.arange(count), name=[f"row {i}" for i in range(count)])
    return data.map(lambda row, rng: {**row, "draw": rng.integers(2**30)})


def training_loader(**options):
    """21 rows in 4 steps, the last one short, on one rank or two."""
    return bl.Loader(rows(21), **{"batch_size": 6 // RANKS, "shuffle": True, **options})


def refusal(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (ValueError, KeyError) as error:
        return str(error)
    return "not refused"


def record(**results):
    (OUT / f"{RANK}.json").write_text(json.dumps(results))
