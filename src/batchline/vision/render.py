"""Rendering: decoding pictures a few at a time, and handing them to the kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from batchline import workspace
from batchline.columns import Array, Dense
from batchline.rng import Rows
from batchline.vision import plan as p
from batchline.vision.pictures import Encoded, Picture, decoder, sizes_of, staged_dtype

_STAGING_BYTES = 1 << 20  # decoded pixels should still be in the core's cache for the kernel
_KERNEL_DTYPES = {"B": np.uint8, "f": np.float32, "e": np.uint16}  # numba has no float16
_SHRINKS = np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])  # the most that each ratio of sizes allows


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
    channels = 1 if format.layout == "HW" else out.shape[format.layout.index("C") + 1]
    if out.dtype.char in _KERNEL_DTYPES and out.flags.c_contiguous and channels == format.channels:
        return _render(pictures, plan.copy(), format, out, fill)
    exact = np.empty((len(out), *format.shapes(plan[..., p.SIZE]).max(axis=0)), np.float32)
    _render(pictures, plan.copy(), format, exact, fill)
    return Dense(exact).write(out, fill)


def _render(pictures: Sequence[Picture], plan: Rows, format: Format, out: Array, fill: Any) -> None:
    sizes = sizes_of(pictures)
    is_draft = [type(picture) is Encoded and picture.facts.is_draft for picture in pictures]
    if any(is_draft):
        plan[..., p.SHRINK] = shrinks = _draft_shrinks(plan, np.array(is_draft))[:, None]
        sizes = -(-sizes // shrinks)
    dtype = staged_dtype(format.stored)
    counts = (sizes[:, 0] * sizes[:, 1] * format.channels).tolist()
    starts, bounds, capacity = _chunks(counts, _STAGING_BYTES // dtype.itemsize)
    staging = _staging(capacity, dtype)
    requests = np.empty((len(plan), 9), np.int64)
    requests[:, 0], requests[:, 1], requests[:, 2:4] = starts, plan[:, p.Y, p.SHRINK], sizes
    requests[:, 4], requests[:, 5:] = format.channels, p.windows(plan)
    places = np.stack([requests[:, 0], sizes[:, 1]], axis=1)
    resample = (_in_two_passes if p.overshoots(plan).any() else _in_one_pass)(format, out, fill)

    decode = decoder(pictures, requests, staging)
    decoding, resampling = workspace.stage("decode"), workspace.stage("resample")
    for part in map(slice, bounds, bounds[1:]):
        workspace.checkpoint()
        with decoding:
            decode(part.start, part.stop)
        with resampling:
            resample(staging, places[part], plan[part], part)


def _chunks(counts: list[int], room: int) -> tuple[list[int], list[int], int]:
    """Group pictures by the room they take: each one's start, the groups' bounds, the most used."""
    starts, bounds, used, most = [], [0], 0, 0
    for index, count in enumerate(counts):
        if used and used + count > room:
            bounds.append(index)
            used = 0
        starts.append(used)
        used += count
        if used > most:
            most = used
    return starts, [*bounds, len(counts)], most


_Resample = Callable[[Array, Rows, Rows, slice], None]  # pixels, places, plans, rows of `out`


def _in_one_pass(format: Format, out: Array, fill: Any) -> _Resample:
    from batchline.vision.resample import resample

    planes, rows = (format.channels, out.shape[2]) if format.layout == "CHW" else (1, out.shape[1])
    columns = out[0].size // (planes * rows)
    shape, (tone, levels) = (planes, rows, columns, format.channels), _tone(format, planes, columns)
    flat = out.reshape(len(out), -1).view(_KERNEL_DTYPES[out.dtype.char])
    filled = (*levels, float(fill))
    return lambda pixels, places, plans, part: resample(
        pixels, places, plans, tone, flat[part], shape, filled
    )


def _in_two_passes(format: Format, out: Array, fill: Any) -> _Resample:
    finish = _in_one_pass(format, out, fill)

    def resample(pixels: Array, places: Rows, plans: Rows, part: slice) -> None:
        for row, place, first, second in zip(
            range(part.start, part.stop), places, *p.passes(plans), strict=True
        ):
            height, width = first[:, p.SIZE].tolist()
            count = height * width * format.channels
            between = _staging(count, pixels.dtype)
            levels = Format(format.channels, format.stored, pixels.dtype)
            start = _in_one_pass(levels, between[:count].reshape(1, height, -1), 0)
            start(pixels, place[None], first[None], slice(1))
            finish(between, np.array([[0, width]], np.int64), second[None], slice(row, row + 1))

    return resample


def _staging(count: int, dtype: np.dtype[Any]) -> Array:
    from batchline.vision.resample import SLACK

    return workspace.empty((count + SLACK,), dtype)


def _draft_shrinks(plan: Rows, is_draft: Array) -> Rows:
    """How far each picture may be reduced while decoding, and still not have to be enlarged."""
    ratios = (plan[..., p.EXTENT] // plan[..., p.SCALED]).min(axis=1)
    # The decoder is asked for a size, and for tiny pictures several factors give the same one.
    is_large = plan[..., p.EXTENT].min(axis=1) >= 16
    shrinks: Rows = _SHRINKS[np.minimum(ratios, 8) * (is_draft & is_large)]
    return shrinks


@functools.lru_cache(maxsize=64)
def _tone(format: Format, planes: int, columns: int) -> tuple[Array, tuple[float, float, float]]:
    """The kernel's `tone`, and its `levels` but for the fill."""
    from batchline.vision.simd import LANES

    mean, std = format.mean or [0] * format.channels, format.std or [1] * format.channels
    per_channel = np.array([mean, np.reciprocal(std, dtype=float)], np.float32)
    repeats = (columns + LANES) * planes // format.channels + 1
    tone = np.tile(per_channel.reshape(2, planes, -1), repeats)[..., : columns + LANES].copy()
    limits = np.iinfo(format.stored) if format.stored.kind in "iu" else None
    low, high = (float(limits.min), float(limits.max)) if limits else (0.0, 0.0)
    return tone, (low, high, 1 / high if format.mean else 0.0)
