"""Reading stretches of many files in one call that needs no GIL.

It is for Linux, whose `statx` is laid out alike on every processor. Python reads elsewhere.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from batchline.jit import helper, kernel
from batchline.storage.posix import c_close, c_open, c_pread
from batchline.storage.spans import COPY

_FLAGS = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)
_AT_EMPTY_PATH = 0x1000
_SIZE_AND_TIME = 0x200 | 0x40
_SIZE, _SECONDS, _NANOSECONDS = 5, 14, 30  # in `struct statx`: as int64, int64 and uint32

c_futimens = types.ExternalFunction("futimens", types.intc(types.intc, types.uintp))
c_statx = types.ExternalFunction(
    "statx", types.intc(types.intc, types.uintp, types.intc, types.uintc, types.uintp)
)

Array = NDArray[Any]


@kernel
def read_spans(
    names: Array,
    name_starts: Array,
    stamps: Array,
    files: Array,
    starts: Array,
    bounds: Array,
    out: Array,
    slots: Array,
    tick: int,
) -> int:
    """Fill `out[bounds[i]:bounds[i + 1]]` from `starts[i]` in file `files[i]`, for i in `slots`.

    `slots` comes grouped by file. Those of files that are missing, changed or unreadable are
    moved to its front, and their number is returned.
    """
    status = np.zeros(32, np.int64)
    failed = first = 0
    while first < len(slots):
        file, last = files[slots[first]], first
        while last < len(slots) and files[slots[last]] == file:
            last += 1
        descriptor = c_open(names[name_starts[file] :].ctypes.data, _FLAGS)
        is_read = (
            descriptor >= 0
            and _read_all(descriptor, starts, bounds, out, slots[first:last])
            and _is_unchanged(descriptor, stamps[file], names[-1:], status, tick)
        )
        if descriptor >= 0:
            c_close(descriptor)
        if not is_read:
            for i in range(first, last):
                slots[failed] = slots[i]
                failed += 1
        first = last
    return failed


@helper
def _read_all(descriptor: int, starts: Array, bounds: Array, out: Array, slots: Array) -> bool:
    i = 0
    while i < len(slots):
        first = slots[i]
        end = first + 1
        i += 1
        # Neighbours in both the file and the batch take one call.
        while (
            i < len(slots)
            and slots[i] == end
            and starts[end] - starts[first] == bounds[end] - bounds[first]
        ):
            i, end = i + 1, end + 1
        size = bounds[end] - bounds[first]
        if c_pread(descriptor, out[bounds[first] :].ctypes.data, size, starts[first]) != size:
            return False
    return True


@helper
def _is_unchanged(descriptor: int, stamp: Array, no_name: Array, status: Array, tick: int) -> bool:
    if stamp[0] == COPY[0] and stamp[1] != tick:
        stamp[1] = tick
        c_futimens(descriptor, 0)
    if stamp[0] < 0:
        return True
    if c_statx(descriptor, no_name.ctypes.data, _AT_EMPTY_PATH, _SIZE_AND_TIME, status.ctypes.data):
        return False
    modified = status[_SECONDS] * 10**9 + status.view(np.uint32)[_NANOSECONDS]
    return bool(stamp[0] == status[_SIZE] and stamp[1] == modified)
