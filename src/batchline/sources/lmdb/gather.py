"""Rows that lie scattered in memory into one array, with one release of the GIL."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchline.addresses import copy_bytes, pointer
from batchline.columns import Array
from batchline.jit import helper, kernel

_EXPONENT_SHIFT = (127 - 15) << 23  # from float16's bias to float32's
_SMALLEST_NORMAL, _INFINITY = 0x0400, 0x7C00  # as float16 bits


def gather(addresses: Array, stored: np.dtype[Any], out: Array) -> bool:
    """Fill each `out[row]` from the value at an address. False if no kernel fits the arrays."""
    is_widening = stored == np.float16 and out.dtype == np.float32
    if not (out.size and out.flags.c_contiguous and (is_widening or stored == out.dtype)):
        return False
    rows = out.reshape(len(out), -1)
    if is_widening:
        _widen(addresses, rows.view(np.uint32))
    else:
        _copy(addresses, rows.view(np.uint8))
    return True


@kernel
def _copy(addresses: Array, out: Array) -> None:
    for row in range(len(out)):
        copy_bytes(out[row].ctypes.data, addresses[row], out.shape[1])


@kernel
def _widen(addresses: Array, out: Array) -> None:
    for row in range(len(out)):
        source, target = pointer(addresses[row], np.uint16), out[row]
        for i in range(len(target)):
            target[i] = _float32_bits(source[i])


@helper
def _float32_bits(half: Any) -> Any:
    """Exact for every float16. Plain arithmetic, which vectorises on CPUs with no float16 too."""
    sign, size = np.uint32((half & 0x8000) << 16), np.int32(half & 0x7FFF)
    normal = np.uint32((size << 13) + _EXPONENT_SHIFT)
    infinite_or_nan = np.uint32(normal + _EXPONENT_SHIFT)
    subnormal = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
    bits = infinite_or_nan if size >= _INFINITY else normal
    return np.uint32(sign | (subnormal if size < _SMALLEST_NORMAL else bits))
