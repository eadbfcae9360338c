"""The kernel that pads ragged arrays into a batch. NumPy would release the GIL twice for each."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from batchline.jit import copy_bytes, kernel

Array = NDArray[Any]

_DATA_OFFSET = object.__basicsize__  # of the pointer that PyArray_DATA reads, fixed by NumPy's ABI
_READ_AHEAD = 2048  # bytes; the CPU's own prefetching starts afresh on every page


def stack_padded(arrays: Array, shapes: Array, out: Array, fill: Any) -> None:
    """Put each array at the start of `out[row]`, and `fill` in the rest.

    All must be C-contiguous, with `out`'s dtype.
    """
    objects, line = np.ascontiguousarray(arrays), np.array(fill, out.dtype).reshape(1)
    sizes, flat = np.array(out.shape[1:], np.int64), out.reshape(-1).view(np.uint8)
    shapes = np.ascontiguousarray(shapes)
    if len(arrays) != len(out) or not _stack(
        objects.ctypes.data, shapes, sizes, flat, line.view(np.uint8)
    ):
        raise ValueError(f"arrays of up to {shapes.max(axis=0)} do not fit {out.shape}")


@kernel
def _stack(objects: int, shapes: Array, sizes: Array, out: Array, element: Array) -> bool:
    last = 0  # the axes after the last padded one are copied with it, as a line of bytes
    for row in range(len(shapes)):
        for axis in range(len(sizes)):
            if shapes[row, axis] > sizes[axis]:
                return False
            if shapes[row, axis] < sizes[axis]:
                last = max(last, axis)
    lines, unit = 1, len(element)
    for axis in range(len(sizes)):
        lines *= sizes[axis] if axis < last else 1
        unit *= sizes[axis] if axis > last else 1
    line, to = unit * sizes[last], np.intp(out.ctypes.data)
    fill = np.empty(line, np.uint8)
    for at in range(0, line, len(element)):
        for byte in range(len(element)):
            fill[at + byte] = element[byte]

    for row in range(len(shapes)):
        source = _pointer_at(_pointer_at(objects + 8 * row) + _DATA_OFFSET)
        is_narrower = False
        for axis in range(last):
            is_narrower |= shapes[row, axis] < sizes[axis]
        for index in range(lines):
            size, rest = unit * shapes[row, last], index
            for axis in range(last - 1 if is_narrower else -1, -1, -1):
                size *= rest % sizes[axis] < shapes[row, axis]
                rest //= sizes[axis]
            for at in range(0, min(size, _READ_AHEAD), 64):
                _prefetch(source + _READ_AHEAD + at)
            copy_bytes(to, source, size)
            copy_bytes(to + size, fill.ctypes.data, line - size)
            source += size
            to += line
    return True


@intrinsic  # type: ignore[untyped-decorator]
def _pointer_at(context: Any, address: Any) -> Any:
    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        return code.load(code.inttoptr(values[0], values[0].type.as_pointer()))

    return types.intp(types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, address: Any) -> Any:
    """Fetch data that will be read once. Any address is safe."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        pointer, flag = code.inttoptr(values[0], cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
        prefetch = code.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        code.call(prefetch, [pointer, flag(0), flag(0), flag(1)])

    return types.void(types.intp), generate
