"""Where a row's record comes from: its row group decoded in memory, or unpacked on disk."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections import OrderedDict, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import pyarrow as pa

from batchline.columns import Array
from batchline.digest import digest
from batchline.rng import Rows
from batchline.sources.parquet.groups import Groups
from batchline.sources.parquet.records import Pieces, Unpacker
from batchline.storage.spans import read_spans
from batchline.storage.unpacked import open_unpacked

_FORMAT = "parquet-1"
_RECENT_ROWS = 64
_ALWAYS_HELD = 2  # row groups: at a boundary, workers are in both


class Reader:
    """Reads any rows, decoding a row group about once an epoch whatever their order.

    A source is not told the order. It sees from the latest rows whether it can stay in memory.
    """

    def __init__(self, groups: Groups, window: int) -> None:
        self._groups, self._size = groups, window
        self._unpack = Unpacker(groups.schema)
        self._recent: Rows = np.empty(0, np.int64)
        self._was_scattered = False
        self._disk = Disk(groups)
        self._windows: dict[int, Window] = {}  # by process: a forked child may inherit held locks

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._groups, self._size)

    def read(self, rows: Rows) -> list[pa.Array]:
        """An array for each column."""
        if (window := self._windows.get(pid := os.getpid())) is None:
            window = self._windows.setdefault(pid, Window(self._groups, self._size))
        group_of = self._groups.holding(rows)
        self._recent = recent = np.concatenate([self._recent, rows[-_RECENT_ROWS:]])[-_RECENT_ROWS:]
        if not self._groups.is_measured and not self._is_scattered(recent):
            window.records(int(group_of[0]), serving=0)
        self._was_scattered = is_scattered = self._is_scattered(recent)
        if is_scattered and (found := self._disk.gather(rows, group_of)):
            window.clear()
            try:
                return self._unpack(found)
            except ValueError:
                self._disk.discard(group_of)
        return self._unpack(window.gather(rows - self._groups.starts[group_of], group_of))

    def _is_scattered(self, rows: Rows) -> bool:
        """Whether rows like these keep more row groups in use than the window holds."""
        if self._groups.bytes_in(slice(None)) <= self._size:
            return False
        groups, counts = np.unique(self._groups.holding(rows), return_counts=True)
        if len(groups) <= _ALWAYS_HELD or abs(np.sign(np.diff(rows)).mean()) > 0.5:  # a sweep
            return False
        # The share of groups seen only once estimates the share not seen yet (Good and Turing).
        unseen = counts.tolist().count(1) / _RECENT_ROWS
        # That estimate is noisy, and wrongly going back to memory would decode many groups.
        room = self._size / 4 if self._was_scattered else self._size
        return self._groups.bytes_in(groups) > room * (1 - unseen)


@dataclass
class _Held:
    unserved: int  # rows
    lock: threading.Lock = field(default_factory=threading.Lock)
    records: Pieces | None = None


class Window:
    """Decoded row groups. One leaves when it has served all its rows, or when room is short."""

    def __init__(self, groups: Groups, size: int) -> None:
        self._groups, self._size = groups, size
        self._held: OrderedDict[int, _Held] = OrderedDict()
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self._held.clear()

    def gather(self, within: Rows, group_of: Rows) -> Pieces:
        if (group_of == group_of[0]).all() and (np.diff(within) == 1).all():
            data, bounds = self.records(int(group_of[0]), len(within))
            return Pieces(data, bounds[within[0] : within[-1] + 2])
        slots_of = defaultdict(list)
        for slot, group in enumerate(group_of.tolist()):
            slots_of[group].append(slot)
        rows, pieces = within.tolist(), [b""] * len(within)
        for group, slots in slots_of.items():
            data, bounds = self.records(group, len(slots))
            view, cuts = data.data, bounds.data
            for slot in slots:  # copies, since a view would keep its group past the window
                pieces[slot] = view[cuts[rows[slot]] : cuts[rows[slot] + 1]].tobytes()
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return Pieces.sized(np.frombuffer(b"".join(pieces), np.uint8), sizes)

    def records(self, group: int, serving: int) -> Pieces:
        with self._lock:
            if (held := self._held.pop(group, None)) is None:
                self._make_room(self._groups.bytes_in(np.array([group])))
                held = _Held(int(self._groups.starts[group + 1] - self._groups.starts[group]))
            held.unserved -= serving
            if held.unserved > 0:
                self._held[group] = held
        with held.lock:
            if held.records is None:
                held.records = self._groups.decode(group)
            return held.records

    def _make_room(self, needed: float) -> None:
        used = sum(held.records.nbytes for held in self._held.values() if held.records)
        while used + needed > self._size and len(self._held) >= _ALWAYS_HELD:
            _, oldest = self._held.popitem(last=False)
            used -= oldest.records.nbytes if oldest.records else 0


class Disk:
    """Row groups in the unpack area. A file holds the records' int64 bounds, then the records."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._paths: dict[int, str] = {}
        self._sizes = np.zeros(len(groups), np.int64)
        self._losses = 0

    @functools.cached_property
    def _bounds(self) -> Rows:
        """The files' bounds end to end, so a row's start is at its number plus its group's."""
        return np.zeros(self._groups.starts[-1] + len(self._groups), np.int64)

    def gather(self, rows: Rows, group_of: Rows) -> Pieces | None:
        """The records, or None if some file keeps being evicted before it can be read."""
        groups = sorted(set(group_of.tolist()))
        file_of, at = np.searchsorted(groups, group_of), rows + group_of
        for _ in range(2):
            paths = [self._paths.get(group) or self._unpack(group) for group in groups]
            sizes = self._bounds[1:][at] - (starts := self._bounds[at])
            data, is_read = read_spans(paths, file_of, starts, sizes, self._sizes[groups])
            if (is_read := is_read & (sizes > 0)).all():
                return Pieces.sized(data, sizes)
            self.discard(group_of[~is_read])
        return None

    def discard(self, groups: Array) -> None:
        """Have these unpacked anew: they were evicted or are damaged."""
        for group in set(groups.tolist()):
            if path := self._paths.pop(group, None):
                with suppress(OSError):
                    os.unlink(path)
                self._losses += 1
                if self._losses == 2 * len(self._groups):
                    warnings.warn(_THRASHING, stacklevel=1)

    def _unpack(self, group: int) -> str:
        file, number = self._groups.file(group), int(self._groups.number_of[group])
        key = digest(_FORMAT, file, number, [str(column) for column in self._groups.schema])
        start, stop = self._groups.starts[group : group + 2] + group
        with open_unpacked(key, functools.partial(self._write, group), file.path) as copy:
            file_bounds = np.fromfile(copy, "<i8", stop + 1 - start)
            self._sizes[group] = size = os.fstat(copy.fileno()).st_size
        if len(file_bounds) > stop - start:  # damage must not ask for more than the file has
            self._bounds[start : stop + 1] = np.maximum.accumulate(file_bounds.clip(0, size))
        self._paths[group] = copy.name
        return copy.name

    def _write(self, group: int, out: IO[bytes]) -> None:
        data, bounds = self._groups.decode(group)
        out.write((bounds - bounds[0] + bounds.nbytes).astype("<i8").data)
        out.write(data[bounds[0] : bounds[-1]].data)


_THRASHING = (
    "These Parquet files do not fit the cache folder, so shuffling them decodes row groups again "
    "and again. Raise BATCHLINE_CACHE_LIMIT, or pass shuffle=bl.order.Blocks(size)."
)
