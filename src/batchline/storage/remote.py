"""Remote files, through fsspec. Every request is tried again if the network fails it."""

from __future__ import annotations

import io
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from batchline import checks, workspace
from batchline.digest import digest
from batchline.errors import DataError

T = TypeVar("T")

PAUSES = (0.05, 0.25, 1.0, 3.0, 6.0)  # seconds before each further try

_URL = re.compile(r"[a-z][a-z0-9+.-]+(://|::)", re.IGNORECASE)
# What the various stores call a file's version. The rest, such as a signed address, may vary.
_VERSIONS = {"etag", "last-modified", "lastmodified", "last_modified", "mtime", "created"}
_VERSIONS |= {"content-md5", "digest", "generation", "blob_id", "sha", "crc"}


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def request(url: str, call: Callable[[Any, str], T]) -> T:
    """The answer of `call(filesystem, path)`, or a DataError once it is no use to try again."""
    fsspec = checks.installed("fsspec", "Reading a URL", "batchline[remote]")
    filesystem, path = fsspec.core.url_to_fs(url)
    pauses = iter(PAUSES)
    while True:
        try:
            return call(filesystem, path)
        except Exception as error:  # each store's client has errors of its own
            # fsspec reports any failed HTTP request as a missing file, caused by the real error.
            real = error.__cause__ if isinstance(error.__cause__, Exception) else error
            if _is_final(error, real) or (pause := next(pauses, None)) is None:
                remedy = "Check the address, the credentials and the network."
                cause = f"cannot be fetched ({type(real).__name__}: {real})"
                raise DataError(cause, url, remedy=remedy) from error
        workspace.checkpoint()
        time.sleep(pause)


def _is_final(error: Exception, real: Exception) -> bool:
    if isinstance(status := getattr(real, "status", None), int):
        return 400 <= status < 500 and status not in (408, 429)
    is_http = type(real).__module__.startswith("aiohttp") or isinstance(real, TimeoutError)
    return not is_http and isinstance(error, FileNotFoundError | PermissionError)


def describe(url: str) -> tuple[int, int]:
    """A file's size, and a number that changes with its version."""

    def ask(filesystem: Any, path: str) -> Any:
        filesystem.invalidate_cache(path)  # fsspec keeps listings for ever, and answers from them
        return filesystem.info(path)

    info = request(url, ask)
    if info.get("size") is None:
        remedy = "Download it, and read the copy."
        raise DataError("the server does not give the file's size", url, remedy=remedy)
    version = sorted((key, str(value)) for key, value in info.items() if key.lower() in _VERSIONS)
    return int(info["size"]), int(digest(version)[:15], 16)


class RemoteFile(io.RawIOBase):
    """A file in which each read is one request for a range."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0
        self._whole: bytes | None = None  # what a server that ignores ranges has sent

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._size if size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""

        def fetch(filesystem: Any, path: str) -> bytes:
            data: bytes = filesystem.cat_file(path, start=start, end=stop)
            if len(data) not in (stop - start, self._size):
                raise ConnectionError(f"got {len(data)} bytes in place of {stop - start}")
            return data

        data = self._whole or request(self._url, fetch)
        self._position = stop
        if len(data) == self._size:
            self._whole = data
            return data[start:stop]
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)
