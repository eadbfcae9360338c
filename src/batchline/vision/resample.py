"""The kernel that crops, resizes, flips, normalises, lays out and pads straight into a batch.

Vectors can only blend whole rows. So for each band of 16 output rows it blends source rows,
transposes the band, blends again what were its columns, and transposes back.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.jit import helper, kernel
from batchline.vision import plan as p
from batchline.vision.simd import (
    LANES,
    TILE,
    blend,
    clear,
    load,
    normalized,
    rounded,
    splat,
    store,
    turn,
)

Array = NDArray[Any]

SLACK = LANES  # elements that must follow the last picture: vectors read past the end of a row
_REACH = (0.5, 1.0, 2.0, 3.0, 1.0)  # of each filter, in output pixels


@kernel
def resample(
    pixels: Array,
    pictures: Array,
    plans: Array,
    tone: Array,
    out: Array,
    shape: tuple[int, int, int, int],
    levels: tuple[float, float, float, float],
) -> None:
    """Carry out each plan on its picture.

    Args:
        pixels: Flat uint8 or float32 [H, W, C] pictures.
        pictures: For each, its start in `pixels` and its width.
        tone: float32 [2, planes, columns + LANES]: the mean and 1/std of each column of `out`.
        out: [pictures, planes * rows * columns]: uint8, float32, or float16 seen as uint16.
        shape: planes, rows, columns, and the pictures' channels. CHW has a plane per channel, and
            HWC one plane with W * C columns.
        levels: The lowest and highest level (equal for floats, which are not rounded), the factor
            that brings levels to [0, 1] (0 to leave them), and the value to pad with.
    """
    planes, rows, columns, channels = shape
    low, high, scale = np.float32(levels[0]), np.float32(levels[1]), np.float32(levels[2])
    fill, tones, pixel = np.float32(levels[3]), tone.ravel(), channels * TILE
    block = _scratch(TILE * LANES)

    for i in range(len(plans)):
        if i == 0 or not _have_equal_taps(plans, i - 1, i):
            tops, y_weights = _taps(plans[i, p.Y])
            lefts, x_weights = _taps(plans[i, p.X])
        height, width, step = len(tops), len(lefts), pictures[i, 1] * channels
        kind = max(plans[i, p.Y, p.FILTER], plans[i, p.X, p.FILTER])
        is_rounded = low < high and kind != p.NEAREST and not (scale and kind == p.ALIASED)
        span = (lefts[-1] + x_weights.shape[1] - lefts[0]) * channels
        run = width * channels // planes
        # A band as [column, channel, row], before its columns are blended and after.
        wide = _scratch((span + LANES) * TILE + LANES)
        narrow = _scratch((run + LANES) * planes * TILE)

        for plane in range(i * planes, (i + 1) * planes):
            _fill(out, (plane * rows + height) * columns, (rows - height) * columns, fill)

        start = pictures[i, 0] + lefts[0] * channels
        is_copied = (
            plans[i, p.X, p.EXTENT] == plans[i, p.X, p.SCALED] and not plans[i, p.X, p.FLIPPED]
        )
        if is_copied and planes == 1 and run == columns and not scale:  # nothing need be turned
            for y in range(height):
                tap = height - 1 - y if plans[i, p.Y, p.FLIPPED] else y
                for j in range(0, run, LANES):
                    values = blend(pixels, start + tops[tap] * step + j, step, y_weights, tap)
                    values = rounded(values, low, high) if is_rounded else values
                    store(out, (i * rows + y) * columns + j, values, run - j)
            continue

        for top in range(0, height, TILE):
            band = min(TILE, height - top)
            for j in range(0, span, LANES):
                for y in range(band):
                    tap = height - 1 - top - y if plans[i, p.Y, p.FLIPPED] else top + y
                    at = start + tops[tap] * step + j
                    store(block, y * LANES, blend(pixels, at, step, y_weights, tap), LANES)
                for k in range(0, min(LANES, span - j), TILE):
                    turn(block, k, LANES, wide, (j + k) * TILE, TILE)

            for x in range(width):
                tap = width - 1 - x if plans[i, p.X, p.FLIPPED] else x
                for j in range(0, pixel, LANES):
                    at = (lefts[tap] - lefts[0]) * pixel + j
                    store(narrow, x * pixel + j, blend(wide, at, pixel, x_weights, tap), LANES)

            for plane in range(planes):
                first = ((i * planes + plane) * rows + top) * columns
                if run < columns:  # one memset beats 16 margins, and brings the band into cache
                    _fill(out, first, band * columns, fill)
                for j in range(0, run, LANES):
                    for k in range(0, min(LANES, run - j), TILE):
                        at = ((j + k) * planes + plane) * TILE
                        turn(narrow, at, planes * TILE, block, k, LANES)
                    mean = load(tones, plane * tone.shape[2] + j)
                    gain = load(tones, (planes + plane) * tone.shape[2] + j)
                    for y in range(band):
                        values = load(block, y * LANES)
                        values = rounded(values, low, high) if is_rounded else values
                        values = normalized(values, scale, mean, gain) if scale else values
                        store(out, first + y * columns + j, values, run - j)


@helper
def _fill(out: Array, start: int, count: int, value: Any) -> None:
    if count and value == 0:
        clear(out, start, count)
    else:
        for at in range(0, count, LANES):
            store(out, start + at, splat(value), count - at)


@helper
def _scratch(size: int) -> Array:
    """Aligned, so that no vector straddles two cache lines."""
    floats = np.empty(size + 16, np.float32)
    return floats[-(np.intp(floats.ctypes.data) // 4) % 16 :]


@helper
def _have_equal_taps(plans: Array, a: int, b: int) -> bool:
    for axis in range(2):
        for field in range(plans.shape[2]):
            if field != p.FLIPPED and plans[a, axis, field] != plans[b, axis, field]:
                return False
    return True


@helper
def _taps(axis: Array) -> tuple[Array, Array]:
    """For each output position of an axis's plan: its first source position, and its weights."""
    origin, extent, scaled, start = axis[p.ORIGIN], axis[p.EXTENT], axis[p.SCALED], axis[p.START]
    shrink = axis[p.SHRINK]
    first = origin // shrink
    length = -(-(origin + extent) // shrink) - first
    scale = extent / shrink / scaled
    kind = p.NEAREST if extent == scaled else axis[p.FILTER]
    stretch = 1.0 if kind in (p.NEAREST, p.ALIASED) or scale < 1 else scale
    reach = _REACH[kind] * stretch
    count = min(math.ceil(2 * reach), length)
    firsts = np.empty(axis[p.SIZE], np.int64)
    weights = np.empty((len(firsts), count), np.float32)

    stepped = scale / 2  # Pillow steps to the nearest pixel by adding, which decides ties
    for _ in range(start if kind == p.NEAREST else 0):
        stepped += scale
    for i in range(len(firsts)):
        centre = (start + i + 0.5) * scale
        if kind == p.NEAREST:
            centre, stepped = stepped, stepped + scale
        elif kind == p.ALIASED:  # TensorFlow places its taps in float32
            centre = np.float32(start + i + 0.5) * np.float32(scale)
        centre += origin / shrink - first
        left = max(min(math.floor(centre - reach + 0.5), length - count), 0)
        total = 0.0
        for k in range(count):
            weight = _weight(kind, abs(left + k + 0.5 - centre) * (1 / stretch))
            weights[i, k] = weight
            total += weight
        for k in range(count):
            weights[i, k] *= 1 / total
        firsts[i] = first + left
    return firsts, weights


@helper
def _weight(kind: int, x: float) -> float:
    if kind == p.NEAREST:
        return 1.0
    if x >= _REACH[kind]:
        return 0.0
    if kind == p.BICUBIC:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2
    if kind == p.LANCZOS and x > 0:
        return 3 * math.sin(math.pi * x) * math.sin(math.pi * x / 3) / (math.pi * x) ** 2
    return 1 - x
