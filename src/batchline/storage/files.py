"""Reading whole files, many at a time."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from batchline import workspace
from batchline.errors import DataError
from batchline.storage.limits import require_usual_record

_BUFFER_BYTES = 2 << 20


def read_files(paths: Sequence[str]) -> list[bytes | memoryview]:
    """The contents of each file."""
    with workspace.stage("read"):
        if os.name != "posix" or len(paths) == 1:
            return [_read_file(path) for path in paths]
        return _read_together(paths)


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            require_usual_record(os.fstat(file.fileno()).st_size, path)
            return file.read()
    except OSError as error:
        raise DataError(error.strerror or str(error), path) from error


def _read_together(paths: Sequence[str]) -> list[bytes | memoryview]:
    """Python gives up the GIL five times for each file. This gives it up once for many."""
    from batchline.storage.posix import read_until_full

    names = np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)
    starts = np.flatnonzero(np.concatenate([[True], names[:-1] == 0]))
    if len(starts) != len(paths):  # a path holds a NUL
        return [_read_file(path) for path in paths]
    contents: list[bytes | memoryview] = []
    while (done := len(contents)) < len(paths):
        workspace.checkpoint()
        buffer = workspace.empty((_BUFFER_BYTES,), np.uint8)
        ends = np.zeros(len(paths) - done + 1, np.int64)
        count = read_until_full(names, starts[done:], os.O_RDONLY | os.O_CLOEXEC, buffer, ends)
        view, bounds = buffer.data, ends[: count + 1].tolist()
        contents += [view[bounds[i] : bounds[i + 1]] for i in range(count)]
        if count == 0:  # too large for the buffer, or unreadable: Python can tell which
            contents.append(_read_file(paths[done]))
    return contents


def stamp(path: str | bytes) -> tuple[int, int, int]:
    """What changes when a file does."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
