"""The kernel of Gaussian blur: along the rows first, and then down the columns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.jit import helper, kernel
from batchline.vision.simd import LANES, blend, rounded, store

Array = NDArray[Any]

_REACH = 5  # in sigmas; all that lies further weighs under a millionth


@kernel
def blur(pixels: Array, sigmas: Array, x_size: int, y_size: int, is_rounded: bool) -> None:
    """Blur uint8 or float32 [n, H, W, C] in place, each with its sigma and at most so many taps."""
    _, height, width, channels = pixels.shape
    row = width * channels
    step = -(-row // LANES) * LANES
    line = np.zeros(step + x_size * channels, np.float32)
    across = np.empty((height + y_size) * step, np.float32)
    for i in range(len(pixels)):
        values = pixels[i].ravel()
        x_weights, y_weights = _weights(sigmas[i], x_size), _weights(sigmas[i], y_size)
        left, top = x_weights.shape[1] // 2, y_weights.shape[1] // 2
        for y in range(height + 2 * top):
            source, inside = values[_reflected(y - top, height) * row :], line[left * channels :]
            for j in range(row):
                inside[j] = source[j]
            for margin in range(2 * left):
                x = margin if margin < left else margin + width
                mirror = _reflected(x - left, width)
                for channel in range(channels):
                    line[x * channels + channel] = inside[mirror * channels + channel]
            for j in range(0, row, LANES):
                store(across, y * step + j, blend(line, j, channels, x_weights, 0), LANES)
        for y in range(height):
            for j in range(0, row, LANES):
                blurred = blend(across, y * step + j, step, y_weights, 0)
                if is_rounded:
                    blurred = rounded(blurred, np.float32(0), np.float32(255))
                store(values, y * row + j, blurred, row - j)


@helper
def _weights(sigma: float, size: int) -> Array:
    """float32 [1, taps]."""
    radius = min(size // 2, math.ceil(_REACH * sigma))
    weights, total = np.empty((1, 2 * radius + 1), np.float32), 0.0
    for k in range(2 * radius + 1):
        weights[0, k] = math.exp(-0.5 * ((k - radius) / sigma) ** 2)
        total += weights[0, k]
    for k in range(2 * radius + 1):  # a subnormal weight would slow every multiplication
        weights[0, k] = weights[0, k] / total if weights[0, k] > 1e-12 else 0
    return weights


@helper
def _reflected(position: int, length: int) -> int:
    while not 0 <= position < length:
        position = 0 if length == 1 else -position if position < 0 else 2 * length - 2 - position
    return position
