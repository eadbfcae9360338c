"""Where a row's record comes from: its row group decoded in memory, or unpacked on disk."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from batchline.columns import Array
from batchline.errors import UsageError
from batchline.rng import Rows
from batchline.sources.row_groups.disk import Disk
from batchline.sources.row_groups.groups import Groups
from batchline.sources.row_groups.records import Pieces, Unpacker

_FEWEST_ROWS, _MOST_ROWS = 64, 500  # to judge an order by; NumPy keeps the GIL up to 500
_ALWAYS_HELD = 2  # row groups: at a boundary, workers are in both
_SMALL = 64  # data of up to this fraction of the window is held whole under a full shuffle


class Reader:
    """Reads any rows, decoding a row group about once an epoch whatever their order.

    A source is not told the order. It sees from the latest rows whether it can stay in memory.
    """

    def __init__(self, groups: Groups, window: int) -> None:
        self._groups, self._size = groups, window
        self._unpack = Unpacker(groups.schema)
        self._recent: Rows = np.empty(0, np.int64)
        self._was_scattered, self._unjudged = False, 0
        self._has_disk = True
        self._disk: Disk | None = None
        self._windows: dict[int, Window] = {}  # by process: a forked child may inherit held locks

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._groups, self._size)

    def read(self, rows: Rows) -> list[pa.Array | Array]:
        """An array for each column, as `Unpacker` makes them."""
        if (window := self._windows.get(pid := os.getpid())) is None:
            window = self._windows.setdefault(pid, Window(self._groups, self._size))
        group_of = self._groups.holding(rows)
        self._recent = recent = np.concatenate([self._recent, rows[-_MOST_ROWS:]])[-_MOST_ROWS:]
        self._unjudged += len(rows)
        # Judging costs more than reading a few rows, and staying on disk too long does no harm.
        if self._unjudged >= len(recent) // (1 if self._was_scattered else 8):
            if not self._groups.is_measured and not self._is_scattered(recent):
                window.records(int(group_of[0]), serving=0)
            self._was_scattered, self._unjudged = self._is_scattered(recent), 0
        if self._was_scattered and (found := self._from_disk(rows, group_of)):
            window.clear()
            return self._unpack(found)
        return self._unpack(window.gather(rows - self._groups.starts[group_of], group_of))

    def _from_disk(self, rows: Rows, group_of: Rows) -> Pieces | None:
        self._disk = self._disk or Disk(self._groups, self._size // 256)
        try:
            return self._disk.gather(rows, group_of)
        except UsageError:  # the cache folder cannot be written, or has no room
            if self._groups.bytes_in(slice(None)) > self._size:
                raise
            self._has_disk = False
            return None

    def _is_scattered(self, rows: Rows) -> bool:
        """Whether rows like these keep most row groups in use, or more than the window holds."""
        total = self._groups.bytes_in(slice(None))
        if total <= (self._size / _SMALL if self._has_disk else self._size):
            return False
        # Small row groups take many rows to judge, while many large rows would span several blocks.
        affordable = int(self._size / 256 * self._groups.starts[-1] / total)
        rows = rows[-max(affordable, _FEWEST_ROWS) :]
        groups, counts = np.unique(self._groups.holding(rows), return_counts=True)
        if len(groups) <= _ALWAYS_HELD or abs(np.sign(np.diff(rows)).mean()) > 0.5:  # a sweep
            return False
        # The share of groups seen only once estimates the share not seen yet (Good and Turing).
        unseen = counts.tolist().count(1) / max(len(rows), _FEWEST_ROWS)
        # That estimate is noisy, and wrongly going back to memory would decode many groups.
        room = min(self._size, total / 2) / (4 if self._was_scattered else 1)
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
        from batchline.sources.row_groups.kernel import gathered

        order = group_of.argsort(kind="stable")
        edges = [0, *(np.flatnonzero(np.diff(group_of[order])) + 1).tolist(), len(order)]
        addresses, sizes = np.empty((2, len(order)), np.int64)
        kept, kept_bytes = [], 0  # what the addresses point into
        for slots in map(order.__getitem__, map(slice, edges, edges[1:])):
            data, bounds = self.records(group_of.item(slots[0]), len(slots))
            starts = bounds[rows := within[slots]]
            sizes[slots] = bounds[1:][rows] - starts
            if (kept_bytes := kept_bytes + data.nbytes) > self._size // 8:  # let the group go
                data, bounds = gathered(data.ctypes.data + starts, sizes[slots])
                starts = bounds[:-1]
            addresses[slots] = data.ctypes.data + starts
            kept.append(data)
        return Pieces(*gathered(addresses, sizes))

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
