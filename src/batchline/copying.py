"""The kernel that pads ragged arrays into a batch. NumPy would release the GIL twice for each."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from batchline.jit import kernel

Array = NDArray[Any]

_DATA_OFFSET = object.__basicsize__  # of the pointer that PyArray_DATA reads, fixed by NumPy's ABI


def stack_padded(arrays: Array, shapes: Array, out: Array, fill: Any) -> None:
    """Put each array at the start of `out[row]`, and `fill` in the rest.

    All must be C-contiguous, with `out`'s dtype.
    """
    if len(arrays) != len(out) or (shapes > out.shape[1:]).any():
        raise ValueError(f"arrays of up to {shapes.max(axis=0)} do not fit {out.shape}")
    # Trailing axes that need no padding are copied as one, and counted in bytes.
    padded = np.flatnonzero(shapes.min(axis=0) < out.shape[1:])
    rank = int(padded[-1]) + 1 if padded.size else 1
    sizes = np.vstack([out.shape[1:], shapes])[:, :rank].copy()
    sizes[:, -1] *= out.strides[rank]
    line = np.full(sizes[0, -1] // out.itemsize, fill, out.dtype)
    objects = np.ascontiguousarray(arrays)
    _stack(objects.ctypes.data, sizes, out.ctypes.data, line.ctypes.data)


@kernel
def _stack(objects: int, sizes: Array, to: int, fill: int) -> None:
    """`sizes[0]` is the shape of a row of the batch, and `sizes[1:]` those of the arrays."""
    last = sizes.shape[1] - 1
    line, lines = sizes[0, last], 1
    for axis in range(last):
        lines *= sizes[0, axis]
    for row in range(1, len(sizes)):
        source = _pointer_at(_pointer_at(objects + 8 * (row - 1)) + _DATA_OFFSET)
        is_narrower = False
        for axis in range(last):
            is_narrower |= sizes[row, axis] < sizes[0, axis]
        for index in range(lines):
            size, rest = sizes[row, last], index
            for axis in range(last - 1 if is_narrower else -1, -1, -1):
                size *= rest % sizes[0, axis] < sizes[row, axis]
                rest //= sizes[0, axis]
            _copy(to, source, size)
            _copy(to + size, fill, line - size)
            source += size
            to += line


@intrinsic  # type: ignore[untyped-decorator]
def _pointer_at(context: Any, address: Any) -> Any:
    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        return code.load(code.inttoptr(values[0], values[0].type.as_pointer()))

    return types.intp(types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy(context: Any, to: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        to, source = (code.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memcpy(code, to, source, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate
