"""A folder of records by row number, which many processes fill at once without locks.

Each thread appends to a segment of its own, and then writes each row's entry in the shared index.
Entries and records carry checksums. So whatever a kill, a race or damage leaves is only a miss.
"""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from batchline.columns import Array
from batchline.errors import UsageError, printable
from batchline.rng import Rows, derive, hashed
from batchline.storage.spans import read_spans

# An entry is these int64 fields.
_SEGMENT, _START, _SIZE, _CRC, _CHECK = _FIELDS = range(5)
_ENTRY_BYTES = 8 * len(_FIELDS)
_MACHINE = secrets.randbits(64)  # process ids repeat across the machines that share a folder


class CacheUnwritable(UsageError, OSError):
    """No row's fault, so `max_errors` does not pass over it."""


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._index = os.path.join(folder, "index")

    def exists(self) -> bool:
        return os.path.exists(self._index)

    def create(self) -> None:
        with self._writing():
            os.makedirs(self._folder, exist_ok=True)
            open(self._index, "ab").close()

    def get(self, rows: Rows) -> list[Array | None]:
        """Each row's record as uint8, or None if it has no sound one."""
        from google_crc32c import value as crc32c

        sizes = np.full(len(rows), _ENTRY_BYTES)
        data, is_read = read_spans([self._index], np.zeros_like(rows), rows * _ENTRY_BYTES, sizes)
        entries = data.view("<i8").reshape(len(rows), len(_FIELDS))
        slots = np.flatnonzero(is_read & (entries[:, _CHECK] == _checks(rows, entries)))
        entries = entries[slots]
        segments, file_of = np.unique(entries[:, _SEGMENT], return_inverse=True)
        paths = [self._segment(segment) for segment in segments.tolist()]
        data, is_read = read_spans(paths, file_of, entries[:, _START], entries[:, _SIZE])
        records: list[Array | None] = [None] * len(rows)
        start = 0
        found = zip(slots.tolist(), entries.tolist(), is_read.tolist(), strict=True)
        for slot, entry, is_whole in found:
            record = data[start : (start := start + entry[_SIZE])]
            if is_whole and crc32c(record) == entry[_CRC]:
                records[slot] = record
        return records

    def put(self, rows: Rows, records: Sequence[bytes]) -> None:
        """Store a record for each of some rising rows."""
        from google_crc32c import value as crc32c

        if not self.exists():  # it was cleared while in use
            self.create()
        entries = np.zeros((len(rows), len(_FIELDS)), "<i8")
        entries[:, _SEGMENT] = segment = derive(_MACHINE, os.getpid(), threading.get_ident()) >> 1
        entries[:, _SIZE] = sizes = np.array([len(record) for record in records])
        entries[:, _CRC] = [crc32c(record) for record in records]
        with self._writing():
            entries[:, _START] = _appended(self._segment(segment), records) + sizes.cumsum() - sizes
            entries[:, _CHECK] = _checks(rows, entries)
            breaks = np.flatnonzero(np.diff(rows) != 1) + 1
            with open(self._index, "r+b") as index:
                for first, run in zip(rows[[0, *breaks]], np.split(entries, breaks), strict=True):
                    index.seek(first * _ENTRY_BYTES)
                    index.write(run.tobytes())

    def _segment(self, segment: int) -> str:
        return os.path.join(self._folder, f"{segment:016x}.records")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CacheUnwritable(
                f"Cannot write the cache in {printable(self._folder)}: {error.strerror}. The rows "
                "stored so far are kept. Make room, or give cache() another folder."
            ) from error


def _appended(path: str, records: Sequence[bytes]) -> int:
    """Add all the records to a file or none, and say where they start."""
    start = None
    try:
        with open(path, "ab", buffering=1 << 20) as file:
            start = file.tell()
            file.writelines(records)
    except OSError:
        if start is not None:
            with suppress(OSError):
                os.truncate(path, start)
        raise
    return start


def _checks(rows: Rows, entries: Array) -> Array:
    """For each entry, a hash of its row and its other fields. It is odd, so zeros never pass."""
    bits = rows.astype(np.uint64)
    for field in range(_CHECK):
        bits = hashed(bits, entries[:, field])
    return (bits | 1).view(np.int64)
