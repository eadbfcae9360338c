"""The kernels of affine warps. Both sample as Pillow does, at the centres of pixels.

`pixels` is [n, H, W, C] and `out` [n, any H, any W, C], of one dtype. `matrices` is float64
[n, 2, 3], and takes (x, y, 1) in `out` to (x, y) in `pixels`. Indexes are cast to unsigned where
that spares a test for counting from the end.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.jit import helper, kernel

Array = NDArray[Any]
Pixel = tuple[Any, ...]  # a tuple, so that the compiler knows the number of channels

# Positions are fixed-point, so that the noise in a sine cannot break ties differently along a row.
_BITS = 32
_ONE = 1 << _BITS
FURTHEST = 1 << 28  # the most that each term of a position may be, for their sum to fit int64


@kernel
def warp_nearest(pixels: Array, matrices: Array, fill: Pixel, out: Array) -> None:
    """Copy the nearest pixel, of any dtype."""
    (_, height, width, _), channels = pixels.shape, len(fill)
    for i in range(len(pixels)):
        source = pixels[i].ravel()
        for row in range(out.shape[1]):
            x, y, dx, dy, target = _started(matrices[i], row, height, width, fill, out[i, row])
            if dx == _ONE and dy == 0:  # a shift, or a shear along x
                run = source[((y >> _BITS) * width + (x >> _BITS)) * channels :]
                for j in range(len(target)):
                    target[j] = run[j]
                continue
            for column in range(len(target) // channels):
                at = ((y >> _BITS) * width + (x >> _BITS)) * channels
                for channel in range(channels):
                    target[column * channels + channel] = source[np.uintp(at + channel)]
                x, y = x + dx, y + dy


@kernel
def warp_smooth(
    pixels: Array, matrices: Array, fill: Pixel, out: Array, is_cubic: bool, is_rounded: bool
) -> None:
    """Interpolate uint8 or float32 pixels. Taps past the edge repeat it."""
    (_, height, width, _), channels = pixels.shape, len(fill)
    values = np.empty(out.shape[2] * channels, np.float32)
    for i in range(len(pixels)):
        source = pixels[i].ravel()
        for row in range(out.shape[1]):
            x, y, dx, dy, target = _started(matrices[i], row, height, width, fill, out[i, row])
            for column in range(len(target) // channels):
                xs, across = _taps(x + column * dx, width, channels)
                ys, down = _taps(y + column * dy, height, width * channels)
                to = column * channels
                if is_cubic:
                    for channel in range(channels):
                        values[to + channel] = _bicubic(source, channel, xs, ys, across, down)
                else:
                    for channel in range(channels):
                        values[to + channel] = _bilinear(source, channel, xs, ys, across, down)
            for j in range(len(target)):
                target[j] = _level(values[j]) if is_rounded else values[j]


@helper
def _started(
    matrix: Array, row: int, height: int, width: int, fill: Pixel, out: Array
) -> tuple[int, int, int, int, Array]:
    """Fill the ends of a [W, C] output row, which lie outside the source.

    Returns where the rest starts in the source, its step from pixel to pixel, and the rest, flat.
    """
    x = round((matrix[0, 0] * 0.5 + matrix[0, 1] * (row + 0.5) + matrix[0, 2]) * _ONE)
    y = round((matrix[1, 0] * 0.5 + matrix[1, 1] * (row + 0.5) + matrix[1, 2]) * _ONE)
    dx, dy = round(matrix[0, 0] * _ONE), round(matrix[1, 0] * _ONE)
    start, stop = _inside(x, dx, width, 0, len(out))
    start, stop = _inside(y, dy, height, start, stop)
    flat, channels = out.ravel(), len(fill)
    for end in flat[: start * channels], flat[stop * channels :]:
        for column in range(len(end) // channels):
            for channel in range(channels):
                end[column * channels + channel] = fill[channel]
    return x + start * dx, y + start * dy, dx, dy, flat[start * channels : stop * channels]


@helper
def _inside(position: int, step: int, length: int, start: int, stop: int) -> tuple[int, int]:
    """Of the columns from `start` to `stop`, those whose position lies within `length` pixels."""
    last = length * _ONE - 1
    if step == 0:
        return start, stop if 0 <= position <= last else start
    if step < 0:
        position, step = last - position, -step
    start = min(max(start, -(position // step)), stop)
    return start, max(min(stop, (last - position) // step + 1), start)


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
