"""Listing folders as users mean them: sorted, through links, and without hidden things."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from batchline.rng import Rows

ListEntries = Callable[[str], tuple[list[str], list[str]]]

_SEARCHED_BYTES = 1 << 16  # at a time, since malloc may keep what large temporaries took


def entries(folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's files, and of its folders."""
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as listing:
        for entry in listing:
            if (name := entry.name)[0] != "." and name != "__MACOSX":
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                (folders if is_folder else files).append(name)
    return sorted(files), sorted(folders)


def subfolders(
    root: str, folder: str, list_entries: ListEntries = entries
) -> Iterator[tuple[str, list[str]]]:
    """`root/folder` and each folder under it, relative to `root` and sorted, with its files."""
    unvisited = [(folder, {os.path.realpath(root)})]
    while unvisited:
        relative, above = heapq.heappop(unvisited)  # a folder sorts before all that it holds
        path = os.path.join(root, relative)
        if (real := os.path.realpath(path)) not in above:  # else a link leads back up
            files, folders = list_entries(path)
            for name in folders:
                heapq.heappush(unvisited, (f"{relative}/{name}", above | {real}))
            yield relative, files


class Names:
    """Many names in one array of bytes, at a tenth of a list's memory. Each follows a NUL."""

    def __init__(self, packed: NDArray[np.uint8]) -> None:
        self.packed = packed
        count, filled = len(packed) - np.count_nonzero(packed), 0
        self._gaps = np.full(count + 1, len(packed), np.min_scalar_type(len(packed)))
        for start in range(0, len(packed), _SEARCHED_BYTES):
            gaps = start + np.flatnonzero(packed[start : start + _SEARCHED_BYTES] == 0)
            self._gaps[filled : (filled := filled + len(gaps))] = gaps

    def __len__(self) -> int:
        return len(self._gaps) - 1

    def take(self, rows: Rows, prefix: str = "") -> list[str]:
        bounds = zip(self._gaps[rows].tolist(), self._gaps[rows + 1].tolist(), strict=True)
        view = self.packed.data
        chosen = os.fsdecode(b"".join([view[start:stop] for start, stop in bounds]))
        return [prefix + name for name in chosen.split("\0")[1:]]


def packed(names: Sequence[str], prefix: str = "") -> NDArray[np.uint8]:
    """The names as `Names` holds them. Such arrays can be joined."""
    return np.frombuffer(os.fsencode(f"\0{prefix}".join(["", *names])), np.uint8)


def unpacked(names: NDArray[np.uint8]) -> list[str]:
    return os.fsdecode(names.tobytes()).split("\0")[1:]
