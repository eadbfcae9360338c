"""Listing folders as users mean them: sorted, through links, and without hidden things."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator

ListEntries = Callable[[str], tuple[list[str], list[str]]]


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
