"""Cutting batches from one array, so that keeping one does not keep the memory of the others."""

from __future__ import annotations

import ctypes
import itertools
import math
import mmap
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PIECE_BYTES = 512 << 10  # smaller batches share a piece, as watching each would slow the collector
_PATIENCE = 16  # cuts between two looks at one array


class Cutter:
    """Watches what it has cut. Where only some pieces stay in use, it frees the pages of the rest.

    Any thread may call it: an array belongs to whoever pops it from `_watched`.
    """

    def __init__(self) -> None:
        self._watched: deque[_Whole] = deque()
        self._cuts = 0

    def cut(
        self, flat: NDArray[Any], starts: Sequence[int], shapes: Sequence[tuple[int, ...]]
    ) -> list[NDArray[Any]]:
        """Views of these shapes at these starts, which rise from 0. Use only them afterwards."""
        step, size = max(_PIECE_BYTES * len(starts) // max(flat.nbytes, 1), 1), flat.itemsize
        bounds, pieces = [*starts[::step], len(flat)], [flat]
        if len(bounds) > 2:
            whole = flat.view(np.uint8)
            # Behind a memoryview each piece is the base of its own views, and so outlives them.
            pieces = [
                np.frombuffer(whole.data, flat.dtype, stop - start, start * size)
                for start, stop in itertools.pairwise(bounds)
            ]
            self._cuts += 1
            self._look_at_oldest()
            self._watched.append(_Whole(whole, [at * size for at in bounds], pieces, self._cuts))
        batches = []
        for index, shape in enumerate(shapes):
            start = starts[index] - bounds[index // step]
            batches.append(pieces[index // step][start : start + math.prod(shape)].reshape(shape))
        return batches

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._watched.popleft().free_unused()

    def _look_at_oldest(self) -> None:
        with suppress(IndexError):
            while self._cuts - self._watched[0].seen_at >= _PATIENCE:
                whole = self._watched.popleft()
                if whole.needs_another_look():
                    whole.seen_at = self._cuts
                    self._watched.append(whole)


class _Whole:
    def __init__(
        self, array: NDArray[Any], bounds: list[int], pieces: list[NDArray[Any]], seen_at: int
    ) -> None:
        self.seen_at = seen_at
        self._array, self._bounds = weakref.ref(array), bounds
        self._pieces = list(map(weakref.ref, pieces))
        self._used = self._unfreed = len(pieces)

    def needs_another_look(self) -> bool:
        if self._array() is None:
            return False
        before, self._used = self._used, sum(piece() is not None for piece in self._pieces)
        if self._used == before < self._unfreed:  # else a loop is going through them
            self.free_unused()
        return self._unfreed > 1

    def free_unused(self) -> None:
        self._unfreed = self._used
        # While this reference lasts, the memory cannot go back to a pool and be used again.
        if (array := self._array()) is None or sys.platform != "linux":
            return
        start, page = array.ctypes.data, mmap.PAGESIZE
        for is_unused, run in itertools.groupby(range(len(self._pieces)), self._is_unused):
            indexes = list(run)
            first = -(-(start + self._bounds[indexes[0]]) // page) * page
            size = (start + self._bounds[indexes[-1] + 1]) // page * page - first
            if is_unused and size > 0:
                madvise = ctypes.CDLL(None).madvise
                madvise(ctypes.c_void_p(first), ctypes.c_size_t(size), mmap.MADV_DONTNEED)

    def _is_unused(self, index: int) -> bool:
        return self._pieces[index]() is None
