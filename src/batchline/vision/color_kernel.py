"""The kernel of every colour adjustment. Its arithmetic is Pillow's, but for the hue."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.jit import helper, kernel
from batchline.vision.adjustments import Kind

Array = NDArray[Any]


@kernel
def adjust(pixels: Array, kinds: Array, amounts: Array) -> None:
    """Adjust uint8 [n, H, W, 1 or 3] in place, by each row of [n, steps] kinds and amounts."""
    _, height, width, channels = pixels.shape
    tables = np.empty((channels, 256), np.uint8)
    for i in range(len(pixels)):
        levels = pixels[i].ravel()
        for step in range(kinds.shape[1]):
            kind, amount = kinds[i, step], amounts[i, step]
            if kind == Kind.SHARPNESS:
                _sharpen(levels, height, width * channels, channels, np.float32(amount))
            elif kind == Kind.SATURATION:
                if channels == 3:
                    _saturate(levels, np.float32(amount))
            elif kind == Kind.HUE:
                if channels == 3:
                    _turn_hue(levels, np.float32(amount % 1))
            elif kind in (Kind.AUTOCONTRAST.value, Kind.EQUALIZE.value):
                _tables_from_histograms(levels, kind, tables)
                _look_up(levels, tables)
            elif kind != Kind.NONE:
                _map_levels(levels, channels, kind, amount)


@helper
def _map_levels(levels: Array, channels: int, kind: int, amount: float) -> None:
    """These vectorise, which makes them several times faster than looking up a table."""
    if kind == Kind.POSTERIZE:
        kept = np.uint8(-(256 >> int(amount)) & 255)
        for i in range(len(levels)):
            levels[i] &= kept
    elif kind == Kind.SOLARIZE:
        threshold = np.uint8(math.ceil(amount))
        for i in range(len(levels)):
            levels[i] = levels[i] if levels[i] < threshold else ~levels[i]
    else:
        pivot = _mean_grey(levels, channels) if kind == Kind.CONTRAST else 0
        for i in range(len(levels)):
            levels[i] = _blend(pivot, levels[i], np.float32(amount))


@helper
def _tables_from_histograms(levels: Array, kind: int, tables: Array) -> None:
    counts = np.zeros(tables.shape, np.int64)
    if len(tables) == 3:
        for i in range(len(levels) // 3):
            for channel in range(3):
                counts[channel, levels[3 * i + channel]] += 1
    else:
        for level in levels:
            counts[0, level] += 1

    for channel in range(len(tables)):
        lowest, highest = 0, 255
        while not counts[channel, lowest]:
            lowest += 1
        while not counts[channel, highest]:
            highest -= 1
        share = (len(levels) // len(tables) - counts[channel, highest]) // 255
        below = share // 2
        for level in range(256):
            new = level
            if kind == Kind.EQUALIZE and share:
                new = below // share
                below += counts[channel, level]
            elif kind == Kind.AUTOCONTRAST and lowest < highest:
                new = (level - lowest) * 255 // (highest - lowest)
            tables[channel, level] = min(max(new, 0), 255)


@helper
def _look_up(levels: Array, tables: Array) -> None:
    if len(tables) == 3:
        for i in range(len(levels) // 3):
            for channel in range(3):
                levels[3 * i + channel] = tables[channel, levels[3 * i + channel]]
    else:
        for i in range(len(levels)):
            levels[i] = tables[0, levels[i]]


@helper
def _blend(base: Any, level: Any, factor: np.float32) -> Any:
    """From `base` at a factor of 0 to `level` at 1, and on beyond it."""
    value = np.float32(base) + factor * (np.float32(level) - np.float32(base))
    return np.int32(min(max(value, np.float32(0)), np.float32(255)))


@helper
def _grey(levels: Array, i: int) -> Any:
    """ITU-R 601 luma, in 16-bit fixed point."""
    total = 19595 * levels[3 * i] + 38470 * levels[3 * i + 1] + 7471 * levels[3 * i + 2]
    return np.int32(np.int32(total + 0x8000) >> 16)


@helper
def _mean_grey(levels: Array, channels: int) -> int:
    count, total = len(levels) // channels, np.int64(0)
    for i in range(count):
        total += _grey(levels, i) if channels == 3 else np.int32(levels[i])
    return int(total / count + 0.5)


@helper
def _saturate(levels: Array, factor: np.float32) -> None:
    for i in range(len(levels) // 3):
        grey = _grey(levels, i)
        for channel in range(3):
            levels[3 * i + channel] = _blend(grey, levels[3 * i + channel], factor)


@helper
def _turn_hue(levels: Array, share: np.float32) -> None:
    """Turning keeps a pixel's highest and lowest level, so no division into HSV is needed.

    Hue is measured here in levels, and the wheel is six times the pixel's `chroma` around.
    """
    for i in range(len(levels) // 3):
        red, green = np.float32(levels[3 * i]), np.float32(levels[3 * i + 1])
        blue = np.float32(levels[3 * i + 2])
        highest = max(red, green, blue)
        chroma = highest - min(red, green, blue)
        third = chroma + chroma
        wheel = np.float32(3) * third
        hue = third + blue - red if green == highest else third + third + red - green
        hue = (green - blue if red == highest else hue) + share * wheel - chroma
        for channel in range(3):  # each dips by `chroma` on the far side of the wheel
            hue = hue + wheel if hue < 0 else hue
            hue = hue - wheel if hue >= wheel else hue
            dip = max(min(hue, third + third - hue, chroma), np.float32(0))
            levels[3 * i + channel] = np.int32(highest - dip + np.float32(0.5))
            hue -= third


@helper
def _sharpen(levels: Array, height: int, row: int, channels: int, factor: np.float32) -> None:
    """Blend with a 3 by 3 smoothing whose middle weighs 5. The outermost pixels stay."""
    source = levels.copy()
    sums = np.empty(row, np.float32)
    middle, right = sums[channels:], sums[2 * channels :]
    for y in range(1, height - 1):
        above, here, below = source[(y - 1) * row :], source[y * row :], source[(y + 1) * row :]
        for x in range(row):
            sums[x] = np.float32(above[x]) + np.float32(here[x]) + np.float32(below[x])
        inner, out = here[channels:], levels[y * row + channels :]
        for x in range(row - 2 * channels):
            total = sums[x] + middle[x] + right[x] + np.float32(4) * np.float32(inner[x])
            smooth = np.int32(total * np.float32(1 / 13) + np.float32(0.5))
            out[x] = _blend(smooth, inner[x], factor)
