"""The kernels of affine warps. Both sample as Pillow does, at the centres of pixels.

`pixels` is [n, H, W, C], `out` [n, any H, any W, C], and `fill` [C], all of one dtype. `matrices`
is float64 [n, 2, 3], and takes (x, y, 1) in `out` to (x, y) in `pixels`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.jit import helper, kernel

Array = NDArray[Any]

# Positions are fixed-point, so that the noise in a sine cannot break ties differently along a row.
_BITS = 32
_ONE = 1 << _BITS


@kernel
def warp_nearest(pixels: Array, matrices: Array, fill: Array, out: Array) -> None:
    """Copy the nearest pixel, of any dtype."""
    _, height, width, channels = pixels.shape
    for i in range(len(pixels)):
        source = pixels[i].ravel()
        for row in range(out.shape[1]):
            target = out[i, row].ravel()
            x, y, dx, dy = _walk(matrices[i], row)
            for column in range(out.shape[2]):
                to = column * channels
                if 0 <= x < width * _ONE and 0 <= y < height * _ONE:
                    at = ((y >> _BITS) * width + (x >> _BITS)) * channels
                    _copy(source, at, target, to, channels)
                else:
                    _copy(fill, 0, target, to, channels)
                x, y = x + dx, y + dy


@kernel
def warp_smooth(
    pixels: Array, matrices: Array, fill: Array, out: Array, is_cubic: bool, is_rounded: bool
) -> None:
    """Interpolate uint8 or float32 pixels. Taps past the edge repeat it."""
    _, height, width, channels = pixels.shape
    for i in range(len(pixels)):
        source = pixels[i].ravel()
        for row in range(out.shape[1]):
            target = out[i, row].ravel()
            x, y, dx, dy = _walk(matrices[i], row)
            for column in range(out.shape[2]):
                to = column * channels
                if 0 <= x < width * _ONE and 0 <= y < height * _ONE:
                    xs, across = _taps(x, width, channels)
                    ys, down = _taps(y, height, width * channels)
                    for channel in range(channels):
                        if is_cubic:
                            value = _bicubic(source, channel, xs, ys, across, down)
                        else:
                            value = _bilinear(source, channel, xs, ys, across, down)
                        target[np.uintp(to + channel)] = _level(value) if is_rounded else value
                else:
                    _copy(fill, 0, target, to, channels)
                x, y = x + dx, y + dy


@helper
def _walk(matrix: Array, row: int) -> tuple[int, int, int, int]:
    """Where a row of the output starts in the source, and its step from pixel to pixel."""
    x = matrix[0, 0] * 0.5 + matrix[0, 1] * (row + 0.5) + matrix[0, 2]
    y = matrix[1, 0] * 0.5 + matrix[1, 1] * (row + 0.5) + matrix[1, 2]
    return round(x * _ONE), round(y * _ONE), round(matrix[0, 0] * _ONE), round(matrix[1, 0] * _ONE)


@helper
def _copy(source: Array, at: int, target: Array, to: int, channels: int) -> None:
    # Unsigned indexes need no test for counting from the end, and a fixed count needs no loop.
    if channels == 3:
        for channel in range(3):
            target[np.uintp(to + channel)] = source[np.uintp(at + channel)]
    else:
        for channel in range(channels):
            target[np.uintp(to + channel)] = source[np.uintp(at + channel)]


@helper
def _taps(position: int, length: int, step: int) -> tuple[tuple[int, int, int, int], Any]:
    """The offsets of the four pixels around a position, and how far it is past the second."""
    position -= _ONE // 2
    at, last = position >> _BITS, length - 1
    offsets = (
        max(at - 1, 0) * step,
        max(at, 0) * step,
        min(at + 1, last) * step,
        min(at + 2, last) * step,
    )
    return offsets, np.float32(position & (_ONE - 1)) * np.float32(1 / _ONE)


@helper
def _level(value: Any) -> Any:
    return min(max(value + np.float32(0.5), np.float32(0)), np.float32(255))


@helper
def _at(source: Array, index: int) -> Any:
    return np.float32(source[np.uintp(index)])


@helper
def _bilinear(source: Array, at: int, xs: Any, ys: Any, across: Any, down: Any) -> Any:
    upper, lower = at + ys[1], at + ys[2]
    return _linear(
        _linear(_at(source, upper + xs[1]), _at(source, upper + xs[2]), across),
        _linear(_at(source, lower + xs[1]), _at(source, lower + xs[2]), across),
        down,
    )


@helper
def _linear(a: Any, b: Any, t: Any) -> Any:
    return a + t * (b - a)


@helper
def _bicubic(source: Array, at: int, xs: Any, ys: Any, across: Any, down: Any) -> Any:
    return _cubic(
        _cubic_along(source, at + ys[0], xs, across),
        _cubic_along(source, at + ys[1], xs, across),
        _cubic_along(source, at + ys[2], xs, across),
        _cubic_along(source, at + ys[3], xs, across),
        down,
    )


@helper
def _cubic_along(source: Array, at: int, xs: Any, t: Any) -> Any:
    a, b = _at(source, at + xs[0]), _at(source, at + xs[1])
    return _cubic(a, b, _at(source, at + xs[2]), _at(source, at + xs[3]), t)


@helper
def _cubic(a: Any, b: Any, c: Any, d: Any, t: Any) -> Any:
    """From `b` to `c`, with slopes of `c - a` and `d - b`: sharper than the cubic of resizing."""
    third = b - a + d - c
    return b + t * (c - a + t * (a - b - third + t * third))
