"""Row groups in the unpack area, where any row takes one read."""

from __future__ import annotations

import functools
import os
import warnings
from contextlib import suppress
from typing import IO

import numpy as np

from batchline.digest import digest
from batchline.rng import Rows
from batchline.sources.row_groups.groups import Damaged, Groups
from batchline.sources.row_groups.records import Pieces
from batchline.storage.spans import read_spans
from batchline.storage.unpacked import open_unpacked

_FORMAT = "parquet-1"
_MOST_GROUPS = 32  # in a pack, since they may decode to far more than their footer says
_THRASHING = (
    "These files do not fit the cache folder, so shuffling them decodes row groups again "
    "and again. Raise BATCHLINE_CACHE_LIMIT, or pass shuffle=bl.order.Blocks(size)."
)


class Disk:
    """Packs of row groups, each a file of records and then their int64 bounds.

    Small neighbours share a pack of about `pack_bytes`, as opening a file costs ten reads.
    """

    def __init__(self, groups: Groups, pack_bytes: int) -> None:
        self._groups = groups
        marks = groups.stored.cumsum() // pack_bytes, np.arange(len(groups)) // _MOST_GROUPS
        is_first = np.diff([groups.file_of, *marks], prepend=-1).any(axis=0)
        self._pack_of = is_first.cumsum() - 1
        self._firsts = np.append(np.flatnonzero(is_first), len(groups))
        self._paths: dict[int, str] = {}
        self._sizes = np.zeros(len(self._firsts) - 1, np.int64)
        self._losses = 0

    @functools.cached_property
    def _bounds(self) -> Rows:
        """The packs' bounds end to end, so a row's start is at its number plus its pack's."""
        return np.zeros(self._groups.starts[-1] + len(self._sizes), np.int64)

    def gather(self, rows: Rows, group_of: Rows) -> Pieces | None:
        """The records, or None if some pack keeps being evicted before it can be read."""
        pack_of = self._pack_of[group_of]
        is_used = np.bincount(pack_of) > 0
        packs, file_of = np.flatnonzero(is_used), (is_used.cumsum() - 1)[pack_of]
        at = rows + pack_of
        for _ in range(2):
            paths = [self._paths.get(pack) or self._unpack(pack) for pack in packs.tolist()]
            sizes = self._bounds[1:][at] - (starts := self._bounds[at])
            data, is_read = read_spans(paths, file_of, starts, sizes, self._sizes[packs])
            if (is_read := is_read & (sizes > 0)).all():
                return Pieces.sized(data, sizes)
            for group in np.unique(group_of[~is_read]).tolist():
                self._groups.refuse_if_damaged(group)
            self.discard(group_of[~is_read])
        return None

    def discard(self, groups: Rows) -> None:
        """Have these unpacked anew: their packs were evicted or are damaged."""
        for pack in np.unique(self._pack_of[groups]).tolist():
            if path := self._paths.pop(pack, None):
                with suppress(OSError):
                    os.unlink(path)
                self._losses += 1
                if self._losses == 2 * len(self._sizes):
                    warnings.warn(_THRASHING, stacklevel=1)

    def _unpack(self, pack: int) -> str:
        groups = range(*self._firsts[pack : pack + 2])
        file, columns = self._groups.file(groups[0]), list(map(str, self._groups.schema))
        key = digest(_FORMAT, file, self._groups.number_of[groups].tolist(), columns)
        start, stop = self._groups.starts[[groups.start, groups.stop]] + pack
        bounds = self._bounds[start : stop + 1]
        with open_unpacked(key, functools.partial(self._write, groups), file.path) as copy:
            self._sizes[pack] = size = copy.seek(0, os.SEEK_END)
            copy.seek(max(size - bounds.nbytes, 0))
            stored = np.frombuffer(copy.read().ljust(bounds.nbytes, b"\0"), "<i8")
        bounds[:] = np.maximum.accumulate(stored.clip(0, size))  # damage cannot ask for more
        self._paths[pack] = copy.name
        return copy.name

    def _write(self, groups: range, out: IO[bytes]) -> None:
        sizes = [np.zeros(1, np.int64)]
        for group in groups:
            try:
                data, bounds = self._groups.decode(group)
            except Damaged:  # its rows get empty records, and its neighbours stay good
                sizes.append(np.zeros(self._groups.rows[group], np.int64))
            else:
                out.write(data[bounds[0] : bounds[-1]].data)
                sizes.append(np.diff(bounds))
        out.write(np.concatenate(sizes).cumsum().astype("<i8").data)
