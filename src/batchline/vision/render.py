"""Rendering: decoding pictures a few at a time, and handing them to the kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from batchline import workspace
from batchline.columns import Array, Dense
from batchline.rng import Rows
from batchline.vision import plan as p
from batchline.vision.pictures import Encoded, Picture, put

_STAGING_BYTES = 640 << 10  # decoded pixels should still be in the core's cache for the kernel
_KERNEL_DTYPES = {
    np.dtype(np.uint8): np.uint8,
    np.dtype(np.float32): np.float32,
    np.dtype(np.float16): np.uint16,
}


@dataclass(frozen=True)
class Format:
    """What a column's pictures hold, and what they are to become."""

    channels: int
    stored: np.dtype[Any]
    dtype: np.dtype[Any]
    layout: Literal["HWC", "CHW", "HW"] = "HWC"
    mean: tuple[float, ...] | None = None  # with `std`, for each channel, if it is to be normalised
    std: tuple[float, ...] | None = None

    def shapes(self, sizes: Rows) -> Rows:
        if self.layout == "HW":
            return sizes
        shapes = np.full((len(sizes), 3), self.channels, np.int64)
        shapes[:, slice(1, 3) if self.layout == "CHW" else slice(0, 2)] = sizes
        return shapes


def render(pictures: Sequence[Picture], plan: Rows, format: Format, out: Array, fill: Any) -> None:
    """Carry out the plans of loaded pictures into `out`, which `fill` pads."""
    from batchline.vision.resample import SLACK, resample

    channels = format.channels
    channel_axis = {"CHW": 1, "HWC": 3, "HW": None}[format.layout]
    has_more_channels = channel_axis is not None and out.shape[channel_axis] > channels
    if out.dtype not in _KERNEL_DTYPES or not out.flags.c_contiguous or has_more_channels:
        exact = np.empty((len(out), *format.shapes(plan[..., p.SIZE]).max(axis=0)), np.float32)
        render(pictures, plan, format, exact, fill)
        Dense(exact).write(out, fill)
        return

    planes, rows = (channels, out.shape[2]) if format.layout == "CHW" else (1, out.shape[1])
    shape = (planes, rows, out[0].size // (planes * rows), channels)
    tone = _tone(format, planes, shape[2])
    limits = np.iinfo(format.stored) if format.stored.kind in "iu" else None
    low, high = (float(limits.min), float(limits.max)) if limits else (0.0, 0.0)
    levels = (low, high, 1 / high if format.mean else 0.0, float(fill))
    flat = out.reshape(len(out), -1).view(_KERNEL_DTYPES[out.dtype])
    plan = np.ascontiguousarray(plan)

    staged_dtype = np.dtype(np.uint8 if format.stored == np.uint8 else np.float32)
    itemsize = staged_dtype.itemsize
    sizes = [h * w * c * itemsize for h, w, c in (picture.shape for picture in pictures)]
    capacity = max(*sizes, min(sum(sizes), _STAGING_BYTES))
    staging = workspace.empty((capacity + SLACK,), np.uint8)
    pixels = staging.view(staged_dtype)
    bottoms = (plan[:, p.Y, p.ORIGIN] + plan[:, p.Y, p.EXTENT]).tolist()
    shrinks = _shrinks(plan).tolist()

    first = 0
    while first < len(pictures):
        staged, used = [], 0
        with workspace.stage("decode"):
            for i in range(first, len(pictures)):
                if used + sizes[i] > capacity:
                    break
                picture, shrink = pictures[i], 1
                if isinstance(picture, Encoded):
                    workspace.checkpoint()
                    shrink = shrinks[i] if picture.decoding.draft else 1
                    shrink = picture.decode(staging[used:], bottoms[i], shrink)
                else:
                    put(picture, staging[used:])
                staged.append((used // itemsize, -(-picture.shape[1] // shrink), shrink))
                used += (
                    sizes[i]
                    if shrink == 1
                    else -(-picture.shape[0] // shrink) * staged[-1][1] * channels
                )
        part = slice(first, first + len(staged))
        with workspace.stage("resample"):
            resample(
                pixels,
                np.array(staged, np.int64),
                plan[part],
                tone,
                flat[part].ravel(),
                shape,
                levels,
            )
        first = part.stop


def _shrinks(plan: Rows) -> Rows:
    """How far each picture may be reduced while decoding, and still not have to be enlarged."""
    ratios = (plan[..., p.EXTENT] // plan[..., p.SCALED]).min(axis=1)
    # The decoder is asked for a size, and for tiny pictures several factors give the same one.
    is_large = plan[..., p.EXTENT].min(axis=1) >= 16
    shrinks: Rows = np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])[np.minimum(ratios, 8) * is_large]
    return shrinks


@functools.lru_cache(maxsize=32)
def _tone(format: Format, planes: int, columns: int) -> Array:
    """The mean and std of each column of each plane."""
    from batchline.vision.simd import LANES

    per_channel = np.array(
        [format.mean or [0] * format.channels, format.std or [1] * format.channels], np.float32
    )
    repeats = (columns + LANES) * planes // format.channels + 1
    return np.ascontiguousarray(
        np.tile(per_channel.reshape(2, planes, -1), repeats)[..., : columns + LANES]
    )
