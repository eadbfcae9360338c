"""The kernel that crops, resizes, flips, normalises, lays out and pads straight into a batch.

It filters along x and then along y, as Pillow and TensorFlow do. Vectors can only blend whole rows,
so it transposes a strip of 16 source rows, blends its columns, and transposes the result into a
ring of the latest rows. An output row is blended from the ring as soon as its taps are there.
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
    load,
    multiply_add,
    normalized,
    rounded,
    splat,
    store,
    transpose,
)

Array = NDArray[Any]

SLACK = 64  # bytes that must follow the last picture: tiles read past the end of a row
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
        pictures: For each, its start in `pixels`, its width, and the factor it was shrunk by.
        tone: float32 [2, planes, columns + LANES]: the mean and std of each column of `out`.
        out: Flat [pictures, planes, rows, columns]: uint8, float32, or float16 seen as uint16.
        shape: planes, rows, columns, and the pictures' channels. CHW has a plane per channel, and
            HWC one plane with W * C columns.
        levels: The lowest and highest source level (equal for floats, which are not rounded), the
            factor that brings levels to [0, 1], and the value to pad with.
    """
    planes, rows, columns, channels = shape
    low, high, scale = np.float32(levels[0]), np.float32(levels[1]), np.float32(levels[2])
    fill, is_normalized = splat(np.float32(levels[3])), levels[2] != 0
    means, stds, tone_pitch = tone[0].ravel(), tone[1].ravel(), tone.shape[2]
    source_tile = 64 // pixels.itemsize

    for i in range(len(plans)):
        start, source_width, shrink = pictures[i, 0], pictures[i, 1], pictures[i, 2]
        tops, y_weights = _taps(plans[i, p.Y], shrink)
        lefts, x_weights = _taps(plans[i, p.X], shrink)
        height, width = len(tops), len(lefts)
        is_rounded = low < high and plans[i, p.X, p.FILTER] != p.ALIASED
        is_level = is_rounded or (low < high and not is_normalized)

        step = source_width * channels
        span = (lefts[-1] + x_weights.shape[1] - lefts[0]) * channels
        run = width * channels // planes
        pitch = -(-run // LANES) * LANES + TILE  # not a power of two, which caches handle badly
        ring_rows = 2 * TILE
        while ring_rows < TILE + y_weights.shape[1]:
            ring_rows *= 2
        strip = _scratch((span + 64) * TILE + LANES)
        narrow = _scratch((run + TILE) * planes * TILE + LANES)
        ring = _scratch(ring_rows * planes * pitch)

        y, bottom = 0, tops[-1] + y_weights.shape[1]
        for top in range(tops[0], bottom, TILE):
            at = start + top * step + lefts[0] * channels
            for j in range(0, span, source_tile):
                transpose(pixels, at + j, step, bottom - top, strip, j * TILE, TILE)

            pixel = channels * TILE
            for x in range(width):
                tap = width - 1 - x if plans[i, p.X, p.FLIPPED] else x
                for j in range(0, pixel, LANES):
                    at = (lefts[tap] - lefts[0]) * pixel + j
                    total = splat(np.float32(0))
                    for k in range(x_weights.shape[1]):
                        weight = splat(x_weights[np.uintp(tap), np.uintp(k)])
                        total = multiply_add(load(strip, at + k * pixel), weight, total)
                    if is_rounded:
                        total = rounded(total, low, high)
                    store(narrow, x * pixel + j, total, LANES)

            for plane in range(planes):
                to = (((top - tops[0]) & (ring_rows - 1)) * planes + plane) * pitch
                for j in range(0, run, TILE):
                    at = (j * planes + plane) * TILE
                    transpose(narrow, at, planes * TILE, TILE, ring, to + j, planes * pitch)

            while y < height and tops[y] + y_weights.shape[1] <= top + TILE:
                row = height - 1 - y if plans[i, p.Y, p.FLIPPED] else y
                for plane in range(planes):
                    to = ((i * planes + plane) * rows + row) * columns
                    for j in range(0, run, LANES):
                        total = splat(np.float32(0))
                        for k in range(y_weights.shape[1]):
                            at = (
                                ((tops[y] - tops[0] + k) & (ring_rows - 1)) * planes + plane
                            ) * pitch
                            weight = splat(y_weights[np.uintp(y), np.uintp(k)])
                            total = multiply_add(load(ring, at + j), weight, total)
                        if is_level:
                            total = rounded(total, low, high)
                        if is_normalized:
                            at = plane * tone_pitch + j
                            total = normalized(total, scale, load(means, at), load(stds, at))
                        store(out, to + j, total, run - j)
                    for j in range(run, columns, LANES):
                        store(out, to + j, fill, columns - j)
                y += 1

        for plane in range(i * planes, (i + 1) * planes):
            end = (plane + 1) * rows * columns
            for j in range((plane * rows + height) * columns, end, LANES):
                store(out, j, fill, end - j)


@helper
def _scratch(size: int) -> Array:
    """Aligned, so that no vector straddles two cache lines."""
    floats = np.empty(size + 16, np.float32)
    return floats[-(np.intp(floats.ctypes.data) // 4) % 16 :]


@helper
def _taps(axis: Array, shrink: int) -> tuple[Array, Array]:
    """For each output position of an axis's plan: its first source position, and its weights."""
    origin, extent, scaled, start = axis[p.ORIGIN], axis[p.EXTENT], axis[p.SCALED], axis[p.START]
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
