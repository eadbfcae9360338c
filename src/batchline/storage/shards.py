"""Many shards as one sequence of rows: the reader behind TFRecord, tar, lines and CSV."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline import workspace
from batchline.digest import digest
from batchline.errors import DataError, Place
from batchline.progress import progress
from batchline.rng import Rows
from batchline.storage.cache_folder import Stored
from batchline.storage.format import Format
from batchline.storage.indexes import indexed
from batchline.storage.limits import RECORD, require_usual_record
from batchline.storage.remote import is_url
from batchline.storage.shard import Shard
from batchline.storage.spans import COPY, Files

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
        self._largest = int(self._sizes.max(initial=0))
        pieces = [index["pieces"].shape[1] for index in indexes]
        rows = [len(index["counts"]) or index["pieces"].shape[1] for index in indexes]
        self._piece_ends, self.first_rows = np.cumsum(pieces), np.cumsum([0, *rows])
        self._first_pieces = None  # of each row, where rows have several
        if rows != pieces:
            kind = np.uint32 if len(self._sizes) < 2**32 else np.int64
            counts = [np.zeros(1, kind), *(_filled(index, "counts", 1) for index in indexes)]
            self._first_pieces = np.concatenate(counts).cumsum(dtype=kind)
        self._checksums = None  # of each piece, where some shards are copies
        if any(shard.is_copied for shard in shards):
            self._checksums = np.concatenate([_filled(index, "checksums", 0) for index in indexes])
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
        return {name: value for name, value in vars(self).items() if name != "_files"}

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
        pieces, places = rows, np.arange(len(rows))
        if self._first_pieces is not None:
            firsts = self._first_pieces[rows].astype(np.int64)
            counts = self._first_pieces[rows + 1] - firsts
            offsets = (firsts - (counts.cumsum() - counts)).repeat(counts)
            pieces, places = offsets + np.arange(len(offsets)), places.repeat(counts)
        if self._largest > RECORD.value:
            require_usual_record(self._sizes[pieces].max())
        return pieces, places

    def read(self, pieces: Rows) -> tuple[NDArray[np.uint8], Rows]:
        """The pieces end to end in a new buffer, and the bounds between them."""
        shard_of = self._piece_ends.searchsorted(pieces, "right")
        starts, sizes = self._starts[pieces], self._sizes[pieces]
        checksums = None if self._checksums is None else self._checksums[pieces]
        data, bounds, failed = self._files.read(shard_of, starts, sizes, checksums)
        for shard, group in itertools.groupby(sorted(failed, key=shard_of.item), shard_of.item):
            workspace.checkpoint()
            slots = list(group)
            wanted = [(starts.item(i), data.data[bounds[i] : bounds[i + 1]]) for i in slots]
            expected = None if checksums is None else checksums[slots]
            self._shards[shard].recover(wanted, expected)
        return data, bounds

    @cached_property
    def _files(self) -> Files:
        stamps = [COPY if shard.is_copied else shard.stamp[:2] for shard in self._shards]
        return Files([shard.local_path for shard in self._shards], stamps)


def _filled(index: Stored, name: str, default: int) -> NDArray[Any]:
    """One of an index's arrays or, if it is missing or empty, the default for each piece."""
    is_given = len(index.get(name, ())) > 0
    return index[name] if is_given else np.full(index["pieces"].shape[1], default, np.uint32)
