"""Arrays that are mapped from a file, which a worker maps too instead of getting a copy."""

from __future__ import annotations

import functools
import os
import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from batchline.columns import Array
from batchline.digest import digest, sampled_rows


class _File(NamedTuple):
    """The stretch of a file that is mapped, and how to know it from another at the same path."""

    path: str
    mode: Any
    start: int
    stop: int
    inode: int
    sample: str  # for a machine that has a copy of its own


_files: weakref.WeakKeyDictionary[Any, _File] = weakref.WeakKeyDictionary()  # by mmap


def reduced(array: Array) -> tuple[Any, ...] | None:
    """How to pickle an array by where it lies, unless it must be copied."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if isinstance(whole, np.memmap) and whole.mode != "c" and array.size and (file := _file(whole)):
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return _mapped_again, (file, array.shape, array.dtype, offset, array.strides)
    return None


def _file(whole: np.memmap[Any, Any]) -> _File | None:
    """None if its path no longer leads to what is mapped."""
    with suppress(OSError, ValueError):
        path = str(whole.filename or "")
        inode = os.stat(path).st_ino
        if (known := _files.get(whole.base)) and known.inode == inode:
            return known
        start, stop = whole.offset, whole.offset + whole.nbytes
        sample = _sample(np.ravel(whole, "A").view(np.uint8))
        if sample == _sample(np.memmap(path, np.uint8, "r")[start:stop]):
            mode = "r" if whole.mode == "r" else "r+"
            return _files.setdefault(whole.base, _File(path, mode, start, stop, inode, sample))
    return None


def _mapped_again(file: _File, shape: Any, dtype: Any, offset: int, strides: Any) -> Array:
    return np.ndarray(shape, dtype, _mapped(file, os.stat(file.path)), offset, strides)


@functools.lru_cache(maxsize=8)  # each mapping holds a descriptor, and a file may have many views
def _mapped(file: _File, status: os.stat_result) -> Array:
    data = np.memmap(file.path, np.uint8, file.mode)
    if status.st_ino != file.inode and _sample(data[file.start : file.stop]) != file.sample:
        raise OSError(f"{file.path!r} has been replaced since it was mapped")
    return data


def _sample(data: Array) -> str:
    return digest([data[start : start + 256].tobytes() for start in sampled_rows(len(data), 16)])
