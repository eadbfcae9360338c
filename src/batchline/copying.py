"""Kernels that copy rows into batches. They read ahead, and release the GIL once for all rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.addresses import copy_bytes, data_of, fence, prefetch, stream_line
from batchline.jit import helper, kernel

Array = NDArray[Any]

_BLOCK = 4096  # bytes
_STREAMED_FROM = 1 << 20  # bytes; less is best left in the cache
_READ_AHEAD = 4096  # bytes; the CPU's own prefetching starts afresh on every page


def take_rows(base: Array, rows: Array, out: Array) -> None:
    """`out[:] = base[rows]`, for C-contiguous arrays of one dtype."""
    if out.shape != (len(rows), *base.shape[1:]) or not _take(
        base.ctypes.data, len(base), np.array(rows, np.int64), out.ctypes.data, out[0].nbytes
    ):
        raise IndexError(f"those rows of {base.shape} do not exist, or do not make {out.shape}")


@kernel
def _take(base: int, length: int, rows: Array, to: int, size: int) -> bool:
    ahead = _READ_AHEAD // size + 1  # rows
    for index in range(len(rows)):
        if not 0 <= rows[index] < length:
            return False
        coming = base + rows[min(index + ahead, len(rows) - 1)] * size
        if size >= _BLOCK // 4 and len(rows) * size >= _STREAMED_FROM:
            _stream(to + index * size, base + rows[index] * size, size, coming)
        else:
            for at in range(0, min(size, _READ_AHEAD), 64):
                prefetch(coming + at)
            copy_bytes(to + index * size, base + rows[index] * size, size)
    fence()
    return True


def stack_padded(arrays: Array, shapes: Array, outs: Sequence[Array], fill: Any) -> None:
    """Put each array at the start of a row of the batches `outs`, and `fill` in the rest.

    All must be C-contiguous, and of one dtype.
    """
    sources, targets = np.ascontiguousarray(arrays), np.fromiter(outs, object)
    sizes = np.array([out.shape for out in outs], np.int64)
    element = np.array([fill], outs[0].dtype).view(np.uint8)
    shapes = np.ascontiguousarray(shapes)
    if sizes.shape[1] != shapes.shape[1] + 1 or not _stack_each(
        sources.ctypes.data, shapes, targets.ctypes.data, sizes, element
    ):
        raise ValueError(f"arrays of up to {shapes.max(axis=0)} do not fit {sizes.tolist()}")


@kernel
def _stack_each(sources: int, shapes: Array, targets: int, sizes: Array, element: Array) -> bool:
    if sizes[:, 0].sum() != len(shapes):
        return False
    first = 0
    for batch in range(len(sizes)):
        own, to = shapes[first : first + sizes[batch, 0]], data_of(targets, batch)
        if not _stack(sources + 8 * first, own, sizes[batch, 1:], to, element):
            return False
        first += len(own)
    return True


@helper
def _last_padded_axis(shapes: Array, sizes: Array) -> int:
    """0 if none is, and -1 if a row does not fit."""
    last = 0
    for row in range(len(shapes)):
        for axis in range(len(sizes)):
            if shapes[row, axis] > sizes[axis]:
                return -1
            if shapes[row, axis] < sizes[axis]:
                last = max(last, axis)
    return last


@helper
def _stack(sources: int, shapes: Array, sizes: Array, to: int, element: Array) -> bool:
    last = _last_padded_axis(shapes, sizes)  # it is copied with those after it, as a line of bytes
    if last < 0:
        return False
    lines, unit = 1, len(element)
    for axis in range(len(sizes)):
        lines *= sizes[axis] if axis < last else 1
        unit *= sizes[axis] if axis > last else 1
    line = unit * sizes[last]
    fill = np.empty(line, np.uint8)
    for at in range(0, line, len(element)):
        for byte in range(len(element)):
            fill[at + byte] = element[byte]

    # Short lines are gathered in a block first, since streaming needs whole cache lines.
    block = np.empty(2 * _BLOCK, np.uint8)
    start, used = int(np.intp(block.ctypes.data)), 0
    is_streamed = line <= _BLOCK and len(shapes) * lines * line >= _STREAMED_FROM
    for row in range(len(shapes)):
        source = data_of(sources, row)
        is_narrower = False
        for axis in range(last):
            is_narrower |= shapes[row, axis] < sizes[axis]
        for index in range(lines):
            size, rest = unit * shapes[row, last], index
            for axis in range(last - 1 if is_narrower else -1, -1, -1):
                size *= rest % sizes[axis] < shapes[row, axis]
                rest //= sizes[axis]
            for at in range(0, min(size, _READ_AHEAD), 64):
                prefetch(source + _READ_AHEAD + at)
            target = start + used if is_streamed else to
            copy_bytes(target, source, size)
            copy_bytes(target + size, fill.ctypes.data, line - size)
            source += size
            if is_streamed:
                to, used = _flushed(to, start, used + line)
            else:
                to += line
    copy_bytes(to, block.ctypes.data, used)
    fence()
    return True


@helper
def _flushed(to: int, block: int, used: int) -> tuple[int, int]:
    """Stream a full block's whole cache lines. Returns where the next go, and what is left."""
    if used < _BLOCK:
        return to, used
    whole = used - (to + used) % 64
    _stream(to, block, whole, block)
    copy_bytes(block, block + whole, used - whole)
    return to + whole, used - whole


@helper
def _stream(to: int, source: Any, size: int, coming: Any) -> None:
    """Like memcpy, but past the cache, which would first read each line that it is to overwrite.

    It reads ahead as it goes: in the source, and towards its end in the one that is coming.
    """
    done = min(-to % 64, size)
    copy_bytes(to, source, done)
    turn = max(size - _READ_AHEAD, 0)
    while done + 64 <= size:
        prefetch(source + done + _READ_AHEAD if done < turn else coming + done - turn)
        stream_line(to + done, source + done)
        done += 64
    copy_bytes(to + done, source + done, size - done)
