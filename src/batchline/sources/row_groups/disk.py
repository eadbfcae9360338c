"""Row groups in the unpack area, where any row takes one read."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
import zlib
from typing import IO

import numpy as np

from batchline.digest import digest
from batchline.rng import Rows
from batchline.sources.row_groups.groups import Damaged, Groups
from batchline.sources.row_groups.records import Pieces
from batchline.storage.spans import COPY, Files
from batchline.storage.unpacked import discard, open_unpacked, unpacked_path

_FORMAT = "row-groups-1"
_SEAL_BYTES = 4
_MOST_GROUPS = 32  # in a pack, since they may decode to far more than their footer says
_THRASHING = (
    "These files do not fit the cache folder, so shuffling them decodes row groups again "
    "and again. Raise BATCHLINE_CACHE_LIMIT, or pass shuffle=bl.order.Blocks(size)."
)


class Disk:
    """Packs of row groups. Small neighbours share one, as opening a file costs ten reads.

    A pack is records, their int64 bounds, their uint32 checksums, and a seal on those two tables.
    """

    def __init__(self, groups: Groups, pack_bytes: int) -> None:
        self._groups = groups
        marks = groups.stored.cumsum() // pack_bytes, np.arange(len(groups)) // _MOST_GROUPS
        is_first = np.diff([groups.file_of, *marks], prepend=-1).any(axis=0)
        self._pack_of = is_first.cumsum() - 1
        self._firsts = np.append(np.flatnonzero(is_first), len(groups))
        self._unloaded = set(range(len(self._firsts) - 1))
        # The packs' bounds lie end to end, so a row's start is at its number plus its pack's.
        self._bounds = np.zeros(groups.starts[-1] + len(self._unloaded), "<i8")
        self._checksums = np.zeros(groups.starts[-1], "<u4")
        columns = list(map(str, groups.schema))
        files = [digest(_FORMAT, file, columns) for file in groups.files]
        self._keys = [
            digest(files[groups.file_of[first]], groups.number_of[first:stop].tolist())
            for first, stop in itertools.pairwise(self._firsts.tolist())
        ]
        self._files = Files([str(unpacked_path(k)) for k in self._keys], [COPY] * len(self._keys))
        self._losses = 0

    def gather(self, rows: Rows, group_of: Rows) -> Pieces | None:
        """The records, or None if some pack keeps being evicted before it can be read."""
        pack_of = self._pack_of[group_of]
        at = rows + pack_of
        for _ in range(2):
            for pack in self._unloaded.intersection(pack_of.tolist()) if self._unloaded else ():
                self._load(pack)
            sizes = self._bounds[1:][at] - (starts := self._bounds[at])
            data, bounds, failed = self._files.read(pack_of, starts, sizes, self._checksums[rows])
            if not failed:
                return Pieces(data, bounds)
            for group in np.unique(group_of[failed]).tolist():
                self._groups.refuse_if_damaged(group)
            for pack in np.unique(pack_of[failed]).tolist():
                self._discard(pack)
        return None

    def _discard(self, pack: int) -> None:
        """Have it unpacked anew: it was evicted or is damaged."""
        if pack not in self._unloaded:
            self._unloaded.add(pack)
            discard(self._keys[pack])
            self._losses += 1
            if self._losses == 2 * len(self._keys):
                warnings.warn(_THRASHING, stacklevel=1)

    def _load(self, pack: int) -> None:
        """Learn where a pack's records lie. If its seal is broken, reading them will fail."""
        groups, key = range(*self._firsts[pack : pack + 2]), self._keys[pack]
        start, stop = self._groups.starts[[groups.start, groups.stop]]
        bounds = self._bounds[start + pack : stop + pack + 1]
        size = bounds.nbytes + self._checksums[start:stop].nbytes
        write = functools.partial(self._write, groups, key)
        with open_unpacked(key, write, self._groups.file(groups[0]).path) as copy:
            copy.seek(max(copy.seek(0, os.SEEK_END) - size - _SEAL_BYTES, 0))
            tables, seal = copy.read(size), copy.read()
        if seal == _seal(key, tables):
            bounds[:] = np.frombuffer(tables, "<i8", len(bounds))
            self._checksums[start:stop] = np.frombuffer(tables, "<u4", offset=bounds.nbytes)
        self._unloaded.discard(pack)

    def _write(self, groups: range, key: str, out: IO[bytes]) -> None:
        from batchline.storage.checksums import checksums

        sizes, sums = [np.zeros(1, np.int64)], []
        for group in groups:
            try:
                data, bounds = self._groups.decode(group)
            except Damaged:  # its rows get empty records that fail, and its neighbours stay good
                sizes.append(np.zeros(self._groups.rows[group], np.int64))
                sums.append(np.zeros(self._groups.rows[group], np.uint32))
            else:
                out.write(data[bounds[0] : bounds[-1]].data)
                sizes.append(np.diff(bounds))
                sums.append(checksums(data, bounds[:-1], bounds[1:]))
        tables = np.concatenate(sizes).cumsum().astype("<i8").tobytes()
        tables += np.concatenate(sums).astype("<u4").tobytes()
        out.write(tables + _seal(key, tables))


def _seal(key: str, tables: bytes) -> bytes:
    return zlib.crc32(tables, zlib.crc32(key.encode())).to_bytes(_SEAL_BYTES, "little")
