"""The kernel that turns pictures upright. NumPy copies a transposed picture far slower."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from batchline.jit import kernel

_TILE = 32  # pixels; the source's rows of one tile stay in the cache


@kernel
def turn(source: NDArray[Any], first: int, down: int, across: int, out: NDArray[Any]) -> None:
    """Fill uint8 `out[y, x]` with the bytes at `source[first + y * down + x * across]`."""
    height, width, depth = out.shape
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            for y in range(top, min(top + _TILE, height)):
                for byte in range(depth):
                    at = first + y * down + left * across + byte
                    line = out[y, left : left + _TILE, byte]
                    for x in range(len(line)):
                        line[x] = source[at + x * across]
