"""Reading stretches of local files, of which any may be missing, changed or damaged.

No file stays open between reads, so any number of them needs one descriptor for each thread.
Nothing is memory-mapped, because a mapped file that is cut kills the process.
"""

from __future__ import annotations

import itertools
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline import workspace
from batchline.rng import Rows

KERNEL_FROM = 4  # rows; a look at one should not wait for numba

# In place of a file's size and time.
GROWING = -1, 0  # it is not checked
COPY = -2, 0  # its spans have checksums, and its time tells the unpack area when it was last used
_TICKS_PER_SECOND = 20  # the kernel sets a copy's time once a tick, which it notes in the stamp


class Spans(NamedTuple):
    """Stretches end to end, the bounds between them, and the numbers of those that failed."""

    data: NDArray[np.uint8]
    bounds: Rows
    failed: list[int]


class Files:
    """Numbered files, each with the size and the modification time that it must still have."""

    def __init__(self, paths: Sequence[str], stamps: Sequence[tuple[int, int]]) -> None:
        self.paths = paths
        self._stamps = np.array(stamps, np.int64).reshape(-1, 2)
        self._names = np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)
        self._name_starts = np.concatenate([[0], np.flatnonzero(self._names == 0) + 1])
        self._number = np.min_scalar_type(len(paths))  # narrow integers sort faster

    def read(self, file_of: Rows, starts: Any, sizes: Any, checksums: Any = None) -> Spans:
        """The stretches. Those of copies must match their `checksums`."""
        bounds = np.zeros(len(sizes) + 1, np.int64)
        np.add.accumulate(sizes, out=bounds[1:], dtype=np.int64)
        data = workspace.empty((bounds.item(-1),), np.uint8)
        tick = int(time.monotonic() * _TICKS_PER_SECOND)
        unread = file_of.astype(self._number).argsort(kind="stable")
        if (len(unread) >= KERNEL_FROM or checksums is not None) and has_kernel():
            from batchline.storage.linux import read_spans

            files = self._names, self._name_starts, self._stamps
            spans = file_of, np.ascontiguousarray(starts, np.int64), bounds
            unread = unread[: read_spans(*files, *spans, data, unread, tick)]
        failed = []
        for file, slots in itertools.groupby(unread.tolist(), file_of.item):
            failed += self._read_from(file, list(slots), starts, bounds, data.data)
        if checksums is not None:
            from batchline.storage import checksums as summing

            found = summing.checksums(data, bounds[:-1], bounds[1:])
            if found.tobytes() != checksums.tobytes():
                is_wrong = (found != checksums) & (self._stamps[file_of, 0] == COPY[0])
                failed = sorted({*failed, *np.flatnonzero(is_wrong).tolist()})
        return Spans(data, bounds, failed)

    def _read_from(
        self, number: int, slots: list[int], starts: Any, bounds: Rows, out: memoryview
    ) -> list[int]:
        """What the kernel does for one file. The slots that failed are returned."""
        with suppress(OSError), open(self.paths[number], "rb", buffering=0) as file:
            size, modified = self._stamps[number].tolist()
            failed = [
                slot
                for slot in slots
                if not fill(file, starts.item(slot), out[bounds.item(slot) : bounds.item(slot + 1)])
            ]
            if size == COPY[0]:
                with suppress(OSError):  # it may be another user's
                    os.utime(file.name)
            elif size != GROWING[0]:
                status = os.fstat(file.fileno())
                return failed if (status.st_size, status.st_mtime_ns) == (size, modified) else slots
            return failed
        return slots


def fill(file: Any, start: int, out: memoryview) -> bool:
    """Whether the file has enough from `start` on."""
    file.seek(start)
    while out and (count := file.readinto(out)):
        out = out[count:]
    return not out


def read_spans(
    paths: Sequence[str], file_of: Rows, starts: Rows, sizes: Rows
) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Stretches of files that may grow, end to end, and for each whether it could be read."""
    data, _, failed = Files(paths, [GROWING] * len(paths)).read(file_of, starts, sizes)
    is_read = np.ones(len(sizes), bool)
    is_read[failed] = False
    return data, is_read


@cache
def has_kernel() -> bool:
    """Whether `linux.read_spans` can run here."""
    import ctypes

    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")
