"""One way to measure and open a file, whether it is local or remote."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import IO, NamedTuple, cast

from batchline.errors import DataError
from batchline.storage import files, remote

FETCH_BYTES = 16 << 20  # what a dropped connection can cost


class Stamp(NamedTuple):
    """What changes when a file does. A remote file's `modified` is a hash of its version."""

    size: int
    modified: int
    touched: int = 0  # catches edits that restore `modified`, but a chmod changes it too


def stamp_of(path: str) -> Stamp:
    if remote.is_url(path):
        return Stamp(*remote.describe(path))
    try:
        return Stamp(*files.stamp(path))
    except OSError as error:
        raise unreadable(path, error) from error


def stamp_if_there(path: str) -> Stamp:
    """Zeros for a missing file, which is a bad row only when it is read."""
    with suppress(DataError):
        return stamp_of(path)
    return Stamp(0, 0)


def require_unchanged(path: str, stamp: Stamp) -> None:
    """Refuse a file that is no longer the one that was indexed."""
    if stamp_of(path)[:2] != stamp[:2]:
        remedy = "Open the dataset again, and leave its files alone while it is in use."
        raise DataError("the file has changed since the dataset was opened", path, remedy=remedy)


def open_file(path: str, stamp: Stamp | None = None) -> IO[bytes]:
    """Open a file for seeks and reads. Each read of a remote one is a request, so read much."""
    if remote.is_url(path):
        return cast(IO[bytes], remote.RemoteFile(path, (stamp or stamp_of(path)).size))
    try:
        return open(path, "rb")
    except OSError as error:
        raise unreadable(path, error) from error


def settle(touched: int) -> None:
    """Wait until a further edit would get a later time than this, as file systems' clocks tick."""
    tick = 2.0 if touched % 10**9 == 0 else 0.02
    if 0 <= (age := (time.time_ns() - touched) / 1e9) < tick:
        time.sleep(tick - age)


def unreadable(path: str, error: OSError) -> DataError:
    return DataError(error.strerror or str(error), path)
