"""What the ops that need real pixels share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from batchline import checks, workspace
from batchline.columns import Array
from batchline.errors import UsageError
from batchline.rng import Rows
from batchline.vision.images import Images

Fill = float | Sequence[float]
# Gets a [n, H, W, C] stack that it may change, and its rows. Returns their new [H, W, C] pictures.
Edit = Callable[[Array, Rows], Iterable[Array]]


def edited(images: Images, where: Array, edit: Edit) -> Images:
    """Render some rows and edit them, all at once if their sizes agree. The others stay lazy."""
    rows = np.flatnonzero(where)
    if not rows.size:
        return images
    pixels = images.pixels(rows)
    if isinstance(pixels, np.ndarray):
        return images.with_pictures(rows, list(edit(pixels, rows)))
    pictures: list[Array] = []
    for picture, row in zip(pixels, rows[:, None], strict=True):
        workspace.checkpoint()
        pictures += list(edit(picture[None], row))
    return images.with_pictures(rows, pictures)


def through_floats(function: Callable[[Array], Array], pixels: Array) -> Array:
    """Apply a blending kernel, which takes only uint8 and float32, to pixels of any dtype."""
    if pixels.dtype in (np.uint8, np.float32):
        return function(pixels)
    floats = function(pixels.astype(np.float32))
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        floats = np.rint(floats, dtype=np.float64).clip(limits.min, limits.max)
    return floats.astype(pixels.dtype)


def check_fill(name: str, fill: Any) -> None:
    if np.ndim(fill) > 1 or not np.size(fill):
        raise UsageError(f"{name} must be a number, or one for each channel, not {fill!r}.")
    for value in np.ravel(fill).tolist():
        checks.number(name, value)


def fill_pixel(name: str, fill: Fill, channels: int, dtype: np.dtype[Any]) -> Array:
    """[channels], in `dtype`."""
    values = np.ravel(fill)
    if len(values) not in (1, channels):
        raise UsageError(
            f"{name} has {len(values)} values, but the images have {channels} channels."
        )
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not all(v == int(v) and limits.min <= v <= limits.max for v in values.tolist()):
            raise UsageError(
                f"{name}={fill!r} is not in whole levels from {limits.min} to {limits.max}, "
                f"which {dtype} images need."
            )
    return np.resize(values, channels).astype(dtype)
