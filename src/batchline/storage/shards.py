"""Many shards as one sequence of rows: the reader behind TFRecord, tar and lines.

No file stays open between reads, so any number of shards needs one descriptor for each thread.
Nothing is memory-mapped, because a mapped file that is cut kills the process.
"""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline import workspace
from batchline.digest import digest
from batchline.errors import DataError, Place
from batchline.progress import progress
from batchline.rng import Rows
from batchline.storage.cache_folder import Stored
from batchline.storage.limits import require_usual_record
from batchline.storage.remote import is_url
from batchline.storage.shard import Format, Shard, indexed

_KERNEL_FROM = 4  # pieces; a look at one row should not wait for numba
_FETCHING_THREADS = 8


def open_shards(paths: Sequence[str], format: Format) -> tuple[Shards, list[Stored]]:
    """Index the files, or load their indexes. These come along, for the format's extras."""
    shards, indexes = [], []
    pool = ThreadPoolExecutor(_FETCHING_THREADS)
    try:
        with progress("Indexing", len(paths)) as advance:
            each: Any = pool.map if any(map(is_url, paths)) else map
            for shard, index in each(indexed, paths, itertools.repeat(format)):
                shards.append(shard)
                indexes.append(index)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return Shards(shards, indexes), indexes


class Shards:
    """Rows, pieces and shards are each numbered from 0, across all files."""

    def __init__(self, shards: Sequence[Shard], indexes: Sequence[Stored]) -> None:
        self._shards = shards
        self._starts, self._sizes = np.concatenate([index["pieces"] for index in indexes], axis=1)
        pieces = [index["pieces"].shape[1] for index in indexes]
        counts = [index["counts"] for index in indexes]
        self._piece_ends = np.cumsum(pieces)
        self.first_rows = np.cumsum(
            [0, *(len(c) or n for c, n in zip(counts, pieces, strict=True))]
        )
        self._first_pieces: Rows | None = None  # of each row, where rows have several
        if any(map(len, counts)):
            filled = [
                c if len(c) else np.ones(n, c.dtype) for c, n in zip(counts, pieces, strict=True)
            ]
            self._first_pieces = np.cumsum(np.concatenate([[0], *filled]), dtype=np.int64)
        self._damage = {
            first + int(row): cause
            for first, index in zip(self.first_rows.tolist(), indexes, strict=False)
            for row, cause in index["damage"].tolist()
        }
        self.identity = digest([str(index["about"][0]) for index in indexes])
        self.fingerprint = digest([(shard.path, shard.stamp) for shard in shards])

    def __len__(self) -> int:
        return int(self.first_rows[-1])

    def __getstate__(self) -> dict[str, Any]:
        # Another machine has another cache folder.
        return {name: value for name, value in vars(self).items() if name != "_local_files"}

    def shard_of(self, row: int) -> int:
        return int(self.first_rows.searchsorted(row, "right")) - 1

    def locate(self, row: int) -> Place:
        shard = self.shard_of(row)
        piece = row if self._first_pieces is None else self._first_pieces[row]
        row -= int(self.first_rows[shard])
        return Place(self._shards[shard].path, row, int(self._starts[piece]))

    def pieces(self, rows: Rows) -> tuple[Rows, Rows]:
        """The pieces of these rows in order, and for each the place of its row among `rows`."""
        if self._damage and not self._damage.keys().isdisjoint(asked := rows.tolist()):
            row = next(row for row in asked if row in self._damage)
            raise DataError(self._damage[row], *self.locate(row))
        places = np.arange(len(rows))
        if self._first_pieces is None:
            return rows, places
        firsts = self._first_pieces[rows]
        counts = self._first_pieces[rows + 1] - firsts
        offsets = (firsts - (counts.cumsum() - counts)).repeat(counts)
        return offsets + np.arange(len(offsets)), places.repeat(counts)

    def read(self, pieces: Rows) -> tuple[NDArray[np.uint8], list[int]]:
        """The pieces end to end in a new buffer, and the bounds between them."""
        sizes = self._sizes[pieces]
        require_usual_record(sizes.max())
        bounds = np.zeros(len(pieces) + 1, np.int64)
        sizes.cumsum(out=bounds[1:])
        buffer = workspace.empty((int(bounds[-1]),), np.uint8)
        shards = self._piece_ends.searchsorted(pieces, "right")
        starts = self._starts[pieces].astype(np.int64)
        for slots in self._read_most(shards, starts, bounds, buffer):
            workspace.checkpoint()
            wanted = [(int(starts[i]), buffer.data[bounds[i] : bounds[i + 1]]) for i in slots]
            self._shards[shards[slots[0]]].read_into(wanted)
        return buffer, bounds.tolist()

    def _read_most(
        self, shards: Rows, starts: Rows, bounds: Rows, buffer: NDArray[np.uint8]
    ) -> Iterator[list[int]]:
        """Read what the kernel can. Yield the other slots, a shard at a time."""
        unread = shards.argsort(kind="stable")
        if len(unread) >= _KERNEL_FROM and has_kernel():
            from batchline.storage.linux import read_pieces

            count = read_pieces(*self._local_files, shards, starts, bounds, buffer, unread)
            unread = unread[:count]
        return (list(slots) for _, slots in itertools.groupby(unread.tolist(), shards.item))

    @cached_property
    def _local_files(self) -> tuple[NDArray[np.uint8], Rows]:
        """All paths, each ending in NUL; and for each its start, size and time (-1 for a copy)."""
        names = [os.fsencode(shard.local_path) + b"\0" for shard in self._shards]
        starts = itertools.accumulate(map(len, names), initial=0)
        facts = [
            (start, shard.copy_size, -1) if shard.copy_size else (start, *shard.stamp[:2])
            for start, shard in zip(starts, self._shards, strict=False)
        ]
        return np.frombuffer(b"".join(names), np.uint8), np.array(facts, np.int64)


@cache
def has_kernel() -> bool:
    """Whether `linux.read_pieces` can run here."""
    import ctypes

    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")
