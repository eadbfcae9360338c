"""The unpack area: local, seekable copies of what is remote or compressed, up to a size limit."""

from __future__ import annotations

import errno
import io
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, cast

from batchline import workspace
from batchline.errors import UsageError, printable
from batchline.progress import progress
from batchline.storage.cache_folder import cache_folder, lock
from batchline.storage.limits import setting

Write = Callable[[IO[bytes]], object]

_LIMIT = "BATCHLINE_CACHE_LIMIT"
_PARTIAL = ".partial"
_SPARE = 32  # evicting frees this fraction of the limit, so that it is not needed again at once
_UNWRITABLE = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENOTDIR}


def unpacked_path(key: str) -> Path:
    """Where an entry is, or would be."""
    return cache_folder() / "unpacked-1" / key


def unpacked(key: str, write: Write, origin: str = "A file") -> Path:
    """The file stored under `key`, which `write` fills first if no process has yet.

    Any process may evict it later, so ask again for each use, or use `open_unpacked`.

    Args:
        key: A digest of all that decides the contents, the format's version included.
        write: Writes from start to end, without seeking.
        origin: What is being unpacked, for messages.
    """
    path = unpacked_path(key)
    if not _mark_used(path):
        with explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            with lock(path):
                if not path.exists():
                    _make(path, write, origin)
    return path


def open_unpacked(key: str, write: Write, origin: str = "A file") -> IO[bytes]:
    """Like `unpacked`, but open, so that no eviction can come in between."""
    while True:
        path = unpacked(key, write, origin)
        with suppress(FileNotFoundError):
            return path.open("rb")


def discard(key: str) -> None:
    """Have an entry made again at its next use."""
    with suppress(OSError):
        unpacked_path(key).unlink()


def _mark_used(path: Path) -> bool:
    try:
        os.utime(path)
    except OSError:  # missing, or in a folder that another user filled
        return os.path.exists(path)
    return True


def _make(path: Path, write: Write, origin: str) -> None:
    partial = path.with_name(path.name + _PARTIAL)
    limit = _first_use(path.parent, setting(_LIMIT))
    try:
        bar = progress(f"Unpacking {origin}", None, unit="bytes")
        with partial.open("wb") as file, workspace.stage("unpack"), bar as advance:
            write(cast(IO[bytes], _Bounded(file, limit, origin, advance)))
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an unwritten file
        size = partial.stat().st_size
        with _tally(path.parent) as tally:
            if (used := _read_tally(tally)) is None or used + size > limit:
                used = _survey(path.parent, limit - size, limit // _SPARE)
            tally.write_text(str(used + size))
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@cache
def _first_use(folder: Path, limit: int | None) -> int:
    """Tidy the area once in each process, and decide the limit if the user has not."""
    with _tally(folder) as tally:
        tally.write_text(str(used := _survey(folder)))
    return (shutil.disk_usage(folder).free + used) // 2 if limit is None else limit


@contextmanager
def _tally(folder: Path) -> Iterator[Path]:
    """Lock the file that holds the entries' total size, which spares a listing for each new one."""
    with lock(folder / "tally"):
        yield cache_folder() / "locks" / folder.name / "tally"


def _read_tally(tally: Path) -> int | None:
    with suppress(FileNotFoundError, ValueError):
        return int(tally.read_text())
    return None


def _survey(folder: Path, room: float = math.inf, spare: int = 0) -> int:
    """Remove what killed processes left, and return the size of the entries that remain.

    If they exceed `room`, the least recently used go, until `spare` bytes of it are free.
    """
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):  # it is being written, or has just been
            if path.suffix == _PARTIAL:
                with lock(path.with_suffix(""), timeout=0):
                    path.unlink()
            else:
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    used = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries) if used > room else ():
        with suppress(OSError):  # Windows cannot remove a file that is being read
            if used > room - spare:
                path.unlink(missing_ok=True)
                used -= size
    return used


class _Bounded(io.RawIOBase):
    """A file that refuses to grow past the limit."""

    def __init__(
        self, file: IO[bytes], limit: int, origin: str, advance: Callable[[int], None]
    ) -> None:
        self._advance = advance
        self._file, self._limit, self._origin, self._size = file, limit, origin, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        workspace.checkpoint()
        self._advance(count := memoryview(data).nbytes)
        self._size += count
        if self._size > self._limit:
            raise UsageError(
                f"{printable(self._origin)} unpacks to more than the cache folder's limit of "
                f"{self._limit:,} bytes. Raise {_LIMIT}, or set BATCHLINE_CACHE to a larger disk."
            )
        return self._file.write(data)


@contextmanager
def explained() -> Iterator[None]:
    """A cache folder that cannot be written is no row's fault, so `max_errors` must not hide it."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise UsageError(
            f"Cannot unpack into {printable(str(cache_folder()))}: {error.strerror}. "
            "Set BATCHLINE_CACHE to a folder that can be written and has room."
        ) from error
