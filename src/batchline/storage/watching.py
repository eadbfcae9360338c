"""What a search of folders found, remembered until any folder on the way changes.

Adding, removing or renaming a file changes its folder's times. So a second look costs one `stat`
for each folder, however many files there are.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from batchline.progress import progress
from batchline.storage.access import settle, stamp_if_there
from batchline.storage.cache_folder import Stored, recalled, remember
from batchline.storage.files import stamp
from batchline.storage.folders import entries
from batchline.storage.names import packed, unpacked

_REMEMBERED_FROM = 2000  # files; fewer are listed as fast as they are loaded


class Watch:
    """Lists folders for a search, and notes the stamps of all that its answer depends on."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.stamps: dict[str, tuple[int, int, int]] = {}
        self.files = 0
        self._advance = advance

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        self.stamps[folder] = stamp(folder)
        settle(self.stamps[folder][2])
        files, folders = entries(folder)
        self.files += len(files)
        self._advance(len(files))
        return files, folders


def watched(kind: str, key: str, root: str, search: Callable[[Watch], Stored]) -> Stored:
    """The arrays that `search` gives, or that it gave when the folders were as they are."""
    if (stored := recalled(kind, key)) is not None and _is_current(stored):
        return stored
    with progress(f"Listing {root}", None) as advance:
        found = search(watch := Watch(advance))
    if watch.files >= _REMEMBERED_FROM and _keep_times(list(watch.stamps)):
        stamps = np.array(list(watch.stamps.values()), np.int64)
        remember(kind, key, {**found, "watched": packed(list(watch.stamps)), "stamps": stamps})
    return found


def _is_current(stored: Stored) -> bool:
    pairs = zip(unpacked(stored["watched"]), stored["stamps"].tolist(), strict=True)
    return all(list(stamp_if_there(path)) == then for path, then in pairs)


def _keep_times(paths: list[str]) -> bool:
    """False if any is on a FUSE mount: a bucket has no folders whose times could change."""
    with suppress(OSError):  # only Linux has this file
        mounts = [line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
        if fuse := {os.makedev(*map(int, m[2].split(b":"))) for m in mounts if b"fuse" in m[-3]}:
            return not any(os.stat(path).st_dev in fuse for path in filter(os.path.exists, paths))
    return True
