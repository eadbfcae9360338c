"""The files of some kind under a folder, remembered until any folder on the way changes.

Adding, removing or renaming a file changes its folder's times. So a second look costs one `stat`
for each folder, however many files there are.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.digest import digest
from batchline.progress import progress
from batchline.storage.access import settle, stamp_if_there
from batchline.storage.cache_folder import Stored, recalled, remember
from batchline.storage.files import stamp
from batchline.storage.folders import Names, entries, packed, subfolders

_KIND = "listing-1"
_REMEMBERED_FROM = 2000  # files; fewer are listed as fast as they are loaded


class Group(NamedTuple):
    """The chosen files under one folder."""

    names: NDArray[np.uint8] = packed([])  # relative to the root
    count: int = 0  # type: ignore[assignment]
    files: int = 0  # chosen or not

    @property
    def first(self) -> str:
        return Names(self.names).take(np.array([0]))[0]


def listing(
    root: str, extensions: Collection[str], is_wanted: Callable[[str], bool]
) -> dict[str, Group]:
    """A group for the root's own files, under "", and one for each of its folders, sorted.

    A file is chosen by its lower-case extension or, if it has none, by `is_wanted(path)`.
    """
    key = digest(root, sorted(extensions))
    stored = recalled(_KIND, key)
    if stored is None or not _is_current(stored):
        with progress(f"Listing {root}", None) as advance:
            stored = _Scan(root, extensions, is_wanted).result(advance)
        if stored["groups"][:, 2].sum() >= _REMEMBERED_FROM and _keeps_times(stored):
            remember(_KIND, key, stored)
    ends, counts, files = stored["groups"].T.tolist()
    groups = map(Group, np.split(stored["names"], ends[:-1]), counts, files)
    return dict(zip(_unpacked(stored["folders"]), groups, strict=True))


class _Scan:
    def __init__(
        self, root: str, extensions: Collection[str], is_wanted: Callable[[str], bool]
    ) -> None:
        self._root, self._extensions, self._is_wanted = root, extensions, is_wanted
        self._watched: dict[str, tuple[int, int, int]] = {}

    def result(self, advance: Callable[[int], None]) -> Stored:
        files, folders = self._entries(self._root)
        parts: list[NDArray[np.uint8]] = []
        groups, end = [], 0
        for top in ["", *folders]:
            count = total = 0
            walked = subfolders(self._root, top, self._entries) if top else [("", files)]
            for folder, names in walked:
                chosen = self._chosen(folder, names)
                advance(len(names))
                parts.append(packed(chosen, folder and f"{folder}/"))
                count, total, end = count + len(chosen), total + len(names), end + len(parts[-1])
            groups.append((end, count, total))
        return {
            "names": np.concatenate(parts),
            "folders": packed(["", *folders]),
            "groups": np.array(groups, np.int64),
            "watched": packed(list(self._watched)),
            "stamps": np.array(list(self._watched.values()), np.int64),
        }

    def _entries(self, folder: str) -> tuple[list[str], list[str]]:
        self._watched[folder] = stamp(folder)
        settle(self._watched[folder][2])
        return entries(folder)

    def _chosen(self, folder: str, names: Iterable[str]) -> list[str]:
        extensions = self._extensions
        return [
            name
            for name in names
            if (
                name.rpartition(".")[2].lower() in extensions
                if "." in name
                else self._is_wanted_inside(os.path.join(self._root, folder, name))
            )
        ]

    def _is_wanted_inside(self, path: str) -> bool:
        before = stamp_if_there(path)
        if not (is_wanted := self._is_wanted(path)):
            self._watched[path] = before  # it may be half written, or a link to an absent disk
        return is_wanted


def _is_current(stored: Stored) -> bool:
    pairs = zip(_unpacked(stored["watched"]), stored["stamps"].tolist(), strict=True)
    return all(list(stamp_if_there(path)) == then for path, then in pairs)


def _keeps_times(stored: Stored) -> bool:
    """False if any of it is on a FUSE mount: a bucket has no folders whose times could change."""
    with suppress(OSError):  # only Linux has this file
        mounts = [line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
        if fuse := {os.makedev(*map(int, m[2].split(b":"))) for m in mounts if b"fuse" in m[-3]}:
            paths = filter(os.path.exists, _unpacked(stored["watched"]))
            return not any(os.stat(path).st_dev in fuse for path in paths)
    return True


def _unpacked(names: NDArray[np.uint8]) -> list[str]:
    return os.fsdecode(names.tobytes()).split("\0")[1:]
