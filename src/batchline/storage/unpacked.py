"""The unpack area: local, seekable copies of what is remote or compressed, up to a size limit."""

from __future__ import annotations

import errno
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from batchline import workspace
from batchline.errors import UsageError, printable
from batchline.storage.cache_folder import cache_folder, lock
from batchline.storage.limits import size_setting

Write = Callable[[IO[bytes]], object]

_LIMIT = "BATCHLINE_CACHE_LIMIT"
_PARTIAL = ".partial"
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
        with _explained():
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


def _mark_used(path: Path) -> bool:
    try:
        os.utime(path)
    except OSError:  # missing, or in a folder that another user filled
        return os.path.exists(path)
    return True


def _make(path: Path, write: Write, origin: str) -> None:
    partial = path.with_name(path.name + _PARTIAL)
    limit = _limit(path.parent)
    try:
        with partial.open("wb") as file, workspace.stage("unpack"):
            write(cast(IO[bytes], _Bounded(file, limit, origin)))
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an unwritten file
        _evict(path.parent, limit - partial.stat().st_size)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _entries(folder: Path) -> list[tuple[int, int, Path]]:
    """The last use, size and path of each entry, the least recently used first."""
    found = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            status = entry.stat()
            found.append((status.st_mtime_ns, status.st_size, Path(entry)))
    return sorted(found)


def _evict(folder: Path, room: int) -> None:
    """Remove what killed processes left, and then entries until the rest fit in `room`."""
    entries = _entries(folder)
    excess = sum(size for _, size, path in entries if path.suffix != _PARTIAL) - room
    for _, size, path in entries:
        with suppress(OSError):  # still being written, or, on Windows, read
            if path.suffix == _PARTIAL:
                with lock(path.with_suffix(""), timeout=0):
                    path.unlink()
            elif excess > 0:
                path.unlink(missing_ok=True)
                excess -= size


def _limit(folder: Path) -> int:
    if (chosen := size_setting(_LIMIT)) is not None:
        return chosen
    return (shutil.disk_usage(folder).free + sum(size for _, size, _ in _entries(folder))) // 2


class _Bounded(io.RawIOBase):
    """A file that refuses to grow past the limit."""

    def __init__(self, file: IO[bytes], limit: int, origin: str) -> None:
        self._file, self._limit, self._origin, self._size = file, limit, origin, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        workspace.checkpoint()
        self._size += memoryview(data).nbytes
        if self._size > self._limit:
            raise UsageError(
                f"{printable(self._origin)} unpacks to more than the cache folder's limit of "
                f"{self._limit:,} bytes. Raise {_LIMIT}, or set BATCHLINE_CACHE to a larger disk."
            )
        return self._file.write(data)


@contextmanager
def _explained() -> Iterator[None]:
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
