"""The system calls that read files, made from a kernel so that they need no GIL."""

from __future__ import annotations

from typing import Any

from numba import types
from numpy.typing import NDArray

from batchline.jit import kernel

_SEEK_END = 2
c_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
c_lseek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
c_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.uintp, types.int64)
)
c_close = types.ExternalFunction("close", types.intc(types.intc))


@kernel
def read_until_full(
    names: NDArray[Any], starts: NDArray[Any], flags: int, buffer: NDArray[Any], ends: NDArray[Any]
) -> int:
    """Read files end to end into `buffer`, until one fails or does not fit. Return how many.

    File i has a NUL-terminated name at `names[starts[i]]`, and lands at `ends[i]:ends[i + 1]`.
    """
    for i in range(len(starts)):
        descriptor = c_open(names[starts[i] :].ctypes.data, flags)
        if descriptor < 0:
            return i
        size = c_lseek(descriptor, 0, _SEEK_END)
        fits = 0 < size <= len(buffer) - ends[i]
        is_read = fits and c_pread(descriptor, buffer[ends[i] :].ctypes.data, size, 0) == size
        c_close(descriptor)
        if not is_read:
            return i
        ends[i + 1] = ends[i] + size
    return len(starts)
