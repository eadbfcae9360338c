"""Checksums for the rows of unpacked copies. Importing this imports numba."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.jit import helper, kernel
from batchline.rng import Rows

_ODD = np.uint64(0x9E3779B97F4A7C15)
_ONE, _BYTE, _HALF = np.uint64(1), np.uint64(8), np.uint64(32)


def checksums(data: NDArray[np.uint8], starts: Any, stops: Any) -> NDArray[np.uint32]:
    """One for each stretch of the data. They are stored, so they must never change."""
    (view := data.view()).flags.writeable = False  # or it would be compiled for each kind of array
    return _checksums(view, np.asarray(starts, np.int64), np.asarray(stops, np.int64))


@kernel
def _checksums(data: NDArray[np.uint8], starts: Rows, stops: Rows) -> NDArray[np.uint32]:
    out = np.empty(len(starts), np.uint32)
    for row in range(len(starts)):
        at, stop = np.uint64(starts[row]), np.uint64(stops[row])  # unsigned indexes need no test
        state = _stirred(stop - at + _ONE)
        while at + _BYTE <= stop:
            state, at = _stirred(state ^ word_at(data, at, _BYTE)), at + _BYTE
        out[row] = _stirred(_stirred(state ^ word_at(data, at, stop - at))) >> _HALF
    return out


@helper
def word_at(data: NDArray[np.uint8], at: Any, size: Any) -> Any:
    """Up to eight bytes as a little-endian uint64. Eight compile to one load."""
    word = np.uint64(0)
    for byte in range(size):
        word |= np.uint64(data[at + byte]) << _BYTE * byte
    return word


@helper
def _stirred(state: Any) -> Any:
    state *= _ODD
    return state ^ state >> _HALF
