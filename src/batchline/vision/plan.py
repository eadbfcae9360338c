"""Plans: what is to be done to each picture, as int64 [rows, 2 axes, fields].

Along each axis a plan takes `EXTENT` source pixels from `ORIGIN` on, resizes them to `SCALED`,
keeps `SIZE` of those from `START` on, and may reverse them. It needs both windows: a filter must
not reach outside an earlier crop, and a later crop does not fall on whole source pixels. `SHRINK`
is the factor by which the decoder has already reduced the source.
"""

from __future__ import annotations

import numpy as np

from batchline.columns import Array
from batchline.rng import Rows

ORIGIN, EXTENT, SCALED, START, SIZE, FLIPPED, FILTER, SHRINK = range(8)
Y, X = range(2)

NEAREST, BILINEAR, BICUBIC, LANCZOS, ALIASED = range(5)  # Pillow's, then TensorFlow's bilinear
FILTERS = {"nearest": NEAREST, "bilinear": BILINEAR, "bicubic": BICUBIC, "lanczos": LANCZOS}


def unchanged(sizes: Rows) -> Rows:
    """The plan that copies pictures of these [rows, 2] sizes."""
    plan = np.zeros((len(sizes), 2, 8), np.int64)
    plan[..., EXTENT] = plan[..., SCALED] = plan[..., SIZE] = sizes
    plan[..., SHRINK] = 1
    return plan


def is_resized(plan: Rows) -> Array:
    """For each row, whether its pixels must be made before it can be resized."""
    return np.asarray((plan[..., SCALED] != plan[..., EXTENT]).any(axis=1))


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


def mirrored(plan: Rows, axis: int, where: Array) -> Rows:
    new = plan.copy()
    new[:, axis, FLIPPED] ^= where
    return new


def windows(plan: Rows) -> Rows:
    """The top, left, bottom and right of the pixels that each plan reads, once they are reduced."""
    origin, extent, scaled, start, size, _, _, shrink = plan.transpose(2, 0, 1)
    reach = 6  # the widest filter in source or output pixels; at an edge, all lies to one side
    margin = (reach + 2) * shrink
    first = np.maximum((start - reach) * extent // scaled - margin, 0)
    last = np.minimum((start + size + reach) * extent // scaled + margin, extent)
    return np.concatenate([(origin + first) // shrink, -(-(origin + last) // shrink)], axis=1)


def overshoots(plan: Rows) -> Array:
    """For each row, whether its filter can leave the range of levels."""
    return np.asarray((plan[:, X, FILTER] == BICUBIC) | (plan[:, X, FILTER] == LANCZOS))


def passes(plan: Rows) -> tuple[Rows, Rows]:
    """Two plans in turn, of which the first resizes one axis of the rows that overshoot.

    Pillow clips between the axes, so with such filters their order shows by up to 20 levels. It
    starts with y where that loses more than twice the pixels that x does.
    """
    loss = plan[..., EXTENT] - plan[..., SCALED]
    y_first = loss[:, Y] > np.maximum(2 * loss[:, X], 0)
    is_first = (np.stack([y_first, ~y_first], axis=1) & overshoots(plan)[:, None])[..., None]
    origins, shrinks = plan[..., ORIGIN] // plan[..., SHRINK], plan[..., SHRINK]
    copy = unchanged(-(-(plan[..., ORIGIN] + plan[..., EXTENT]) // shrinks) - origins)
    copy[..., ORIGIN] = origins
    rest = plan.copy()
    rest[..., ORIGIN] %= shrinks
    return np.where(is_first, plan, copy), np.where(is_first, unchanged(plan[..., SIZE]), rest)
