"""Plans: what is to be done to each picture, as int64 [rows, 2 axes, fields].

Along each axis a plan takes `EXTENT` source pixels from `ORIGIN` on, resizes them to `SCALED`,
keeps `SIZE` of those from `START` on, and may reverse them. It needs both windows: a filter must
not reach outside an earlier crop, and a later crop does not fall on whole source pixels.
"""

from __future__ import annotations

import numpy as np

from batchline.rng import Rows

ORIGIN, EXTENT, SCALED, START, SIZE, FLIPPED, FILTER = range(7)
Y, X = range(2)

# All but the last follow Pillow, which rounds to whole levels after each axis.
NEAREST, BILINEAR, BICUBIC, LANCZOS, ALIASED = range(5)
FILTERS = {"nearest": NEAREST, "bilinear": BILINEAR, "bicubic": BICUBIC, "lanczos": LANCZOS}


def unchanged(sizes: Rows) -> Rows:
    """The plan that copies pictures of these [rows, 2] sizes."""
    plan = np.zeros((len(sizes), 2, 7), np.int64)
    plan[..., EXTENT] = plan[..., SCALED] = plan[..., SIZE] = sizes
    return plan


def is_resized(plan: Rows) -> Rows:
    """For each row, whether its pixels must be made before it can be resized."""
    resized: Rows = (plan[..., SCALED] != plan[..., EXTENT]).any(axis=1)
    return resized


def resized(plan: Rows, sizes: Rows, filter: int) -> Rows:
    """Resize plans that so far only crop and flip."""
    new = unchanged(sizes)
    new[..., ORIGIN] = plan[..., ORIGIN] + plan[..., START]
    new[..., EXTENT] = plan[..., SIZE]
    new[..., FLIPPED] = plan[..., FLIPPED]
    new[..., FILTER] = filter
    return new


def cropped(plan: Rows, starts: Rows, sizes: Rows) -> Rows:
    new = plan.copy()
    new[..., START] += np.where(plan[..., FLIPPED], plan[..., SIZE] - starts - sizes, starts)
    new[..., SIZE] = sizes
    return new


def mirrored(plan: Rows, axis: int, where: Rows) -> Rows:
    new = plan.copy()
    new[:, axis, FLIPPED] ^= where
    return new
