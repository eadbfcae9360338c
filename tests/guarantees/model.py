"""What a Loader must deliver, worked out with lists.

Two things are taken from the library, each in its simplest use: an order's rows for a whole
epoch, and a random op's effect at each position. test_golden.py pins both.
"""

import functools
from typing import NamedTuple

import numpy as np
from guarantees.shelf import SHAPE, row

import batchline as bl
from batchline import vision

# These only move pixels or blacken them, so a picture of pixel numbers tells what they did.
MOVES = {
    "flip": vision.RandomFlip(),
    "crop": vision.RandomCrop(SHAPE[:2], padding=1),
    "erase": vision.RandomErasing(),
    "maybe": vision.RandomApply([vision.RandomVerticalFlip(1)]),
}


class Row(NamedTuple):
    id: int
    fate: str = "good"  # or "bad" or "dropped"
    steps: tuple = ()  # each op's name, and how many random ops come before it


def draw(row, rng):
    return row | {"name": f"{row['name']} {rng.integers(10**6)}"}


def invert(row):
    return row | {"image": 255 - row["image"]} if row["id"] % 3 else row


@functools.lru_cache(256)
def _effects(name, before, seed, epoch, length):
    numbers = np.arange(1, 1 + np.prod(SHAPE), dtype=np.uint8).reshape(SHAPE)
    data = bl.from_arrays(image=[numbers] * length, name=[""] * length)
    data = data.map(*[lambda row, rng: row] * before, MOVES.get(name, draw))
    loader = bl.Loader(data, length, seed=seed, workers=0)
    loader.set_epoch(epoch)
    return loader.peek()


def finished(model, seed, epoch, position):
    """A good row, as it must be at this position."""
    made = row(model.id)
    for name, before in model.steps:
        if name == "invert":
            made = invert(made)
            continue
        effects = _effects(name, before, seed, epoch, position // 64 * 64 + 64)
        made["name"] += effects["name"][position]
        made["image"] = np.insert(made["image"], 0, 0)[effects["image"][position]]
    return made


def steps(positions, batch_size, world_size, last):
    """For each step, the positions of each rank."""
    size, ranks = batch_size * world_size, range(world_size)
    cuts = [positions[start : start + size] for start in range(0, len(positions), size)]
    if last != "short":
        cuts = [cut for cut in cuts if last == "pad" or len(cut) == size]
        return [[cut[rank * batch_size :][:batch_size] for rank in ranks] for cut in cuts]
    if len(cuts) > 1 and len(cuts[-1]) < world_size:
        both = [*cuts[-2], *cuts[-1]]
        cuts[-2:] = both[: (len(both) + 1) // 2], both[(len(both) + 1) // 2 :]
    return [
        [[p for i, p in enumerate(cut) if i * world_size // len(cut) == rank] for rank in ranks]
        for cut in cuts
    ]


def batch(rows, fill_to=None):
    """The rows as plain lists, filled and masked if there is a size to fill to."""
    blanks = 0 if fill_to is None else fill_to - len(rows)
    made = {
        "id": [row["id"] for row in rows] + [0] * blanks,
        "image": [row["image"].tolist() for row in rows] + [np.zeros(SHAPE).tolist()] * blanks,
        "name": [row["name"] for row in rows] + [None] * blanks,
    }
    return made | {"batch_mask": [True] * len(rows) + [False] * blanks} if fill_to else made
