"""Memory that a worker process shares with its parent.

It is a file without a name or a folder (Linux's memfd). So it is not limited by /dev/shm, nobody
can contend for it, and it is gone when its last user is, however that ends. Where there is no such
file, bytes go through the worker's pipe.
"""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import sys
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np

from batchline.buffers import ALIGNMENT, Bytes, Pool, aligned
from batchline.executors.pickling import BESIDE_FROM, Parts

Parcel = list[bytes | tuple[int, int]]  # each part, or its offset and size in the file

_MOST_REGIONS = 48  # each holds a descriptor in the worker
_MOST_READS = 1024  # IOV_MAX
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_GIL_FREE_FROM = 1 << 20


class SharedFile:
    """It can be passed to a process as that starts."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherited, (reduction.DupFd(self.descriptor),)


def _inherited(duplicate: Any) -> SharedFile:
    return SharedFile(duplicate.detach())


def shared_file() -> SharedFile | None:
    # From the C library: Pythons that are built for old systems, as conda's are, lack it in `os`.
    create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None
    descriptor = create(b"batchline", _CLOSE_ON_EXEC) if create else -1
    return SharedFile(descriptor) if descriptor >= 0 else None


def published(parts: Parts) -> tuple[SharedFile | None, Parcel]:
    """Put parts where any number of workers can have them without a copy of their own."""
    if (file := shared_file()) is None:
        return None, [bytes(part) for part in parts]
    parcel: Parcel = []
    with open(file.descriptor, "wb", closefd=False) as stream:
        for part in parts:
            stream.write(bytes(-stream.tell() % ALIGNMENT))
            parcel.append((stream.tell(), stream.write(part)))
    return file, parcel


def mapped(file: SharedFile | None, parcel: Parcel) -> Parts:
    """The parts that were published. Writing to them changes only this process's copy."""
    whole = memoryview(mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_COPY) if file else b"")
    return [bytearray(p) if isinstance(p, bytes) else whole[p[0] : sum(p)] for p in parcel]


class SharedPool(Pool):
    """A worker's pool. Batches are made in the shared file, where the parent can read them."""

    def __init__(self, file: SharedFile | None) -> None:
        super().__init__()
        self._file = file
        self._end = 0
        self._regions: dict[int, tuple[int, int]] = {}  # by address: size, and offset in the file

    def packed(self, parts: Parts) -> tuple[Parcel, Any]:
        """Say where parts are, and what must be held until the parent has read them."""
        parts = [np.frombuffer(part, np.uint8) for part in parts]
        strays = [
            i for i, p in enumerate(parts) if p.size >= BESIDE_FROM and self._place(p) is None
        ]
        if strays and self._file:
            bounds = list(itertools.accumulate((parts[i].size for i in strays), initial=0))
            block = self.empty((max(bounds[-1], self.pooled_from),), np.uint8)
            for index, (start, stop) in zip(strays, itertools.pairwise(bounds), strict=True):
                block[start:stop] = parts[index]
                parts[index] = block[start:stop]
        return [self._place(part) or part.tobytes() for part in parts], parts

    def _place(self, part: Bytes) -> tuple[int, int] | None:
        address = part.__array_interface__["data"][0]
        for start, (size, offset) in self._regions.copy().items():
            if part.size and start <= address < start + size:
                return offset + address - start, part.size
        return None

    def _allocate(self, size: int) -> Bytes:
        if self._file is None or len(self._regions) >= _MOST_REGIONS:
            return aligned(size)
        offset = self._end
        self._end += size + -size % mmap.ALLOCATIONGRANULARITY
        try:
            os.ftruncate(self._file.descriptor, self._end)
            region = mmap.mmap(self._file.descriptor, size, offset=offset)
        except OSError:  # some limit of the process
            return aligned(size)
        raw = np.frombuffer(region, np.uint8)
        self._regions[raw.ctypes.data] = size, offset
        weakref.finalize(raw, self._free, raw.ctypes.data, region).atexit = False
        return raw

    def _free(self, address: int, region: mmap.mmap) -> None:
        del self._regions[address]
        region.madvise(mmap.MADV_REMOVE)


def fetched(file: SharedFile | None, parcel: Parcel, pool: Pool) -> Parts:
    """Copy a worker's parts to the parent's own memory, so that a batch is tied to no worker."""
    parts = [
        copied(part, pool) if isinstance(part, bytes) else pool.empty((part[1],), np.uint8)
        for part in parcel
    ]
    places = sorted((place, i) for i, place in enumerate(parcel) if not isinstance(place, bytes))
    runs: list[tuple[int, list[Bytes]]] = []  # neighbours share a read, and a release of the GIL
    end = -1
    for (offset, size), index in places:
        if offset != end or len(runs[-1][1]) == _MOST_READS:
            runs.append((offset, []))
        runs[-1][1].append(parts[index])
        end = offset + size
    for offset, targets in runs:
        assert file is not None
        _read_into(targets, file.descriptor, offset)
    return parts


def _read_into(targets: list[Bytes], descriptor: int, offset: int) -> None:
    while targets:  # one call reads 2 GB at most
        if not (count := os.preadv(descriptor, [target.data for target in targets], offset)):
            raise EOFError("A worker's shared memory ended early.")
        offset += count
        while targets and count >= targets[0].size:
            count -= targets.pop(0).size
        if targets:
            targets[0] = targets[0][count:]


def copied(part: Any, pool: Pool) -> Bytes:
    """A copy that is aligned and can be written to."""
    source = np.frombuffer(part, np.uint8)
    copy = pool.empty(source.shape, np.uint8)
    if source.size < _GIL_FREE_FROM:
        copy.data[:] = source.data  # winning the GIL back would take longer
    else:
        copy[:] = source
    return copy
