"""Listing folders as users mean them: sorted, through links, and without hidden things."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

import numpy as np

from batchline.rng import Rows


def is_hidden(name: str) -> bool:
    return name[:1] == "." or name == "__MACOSX"


def entries(folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's files, and of its folders."""
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as listing:
        for entry in listing:
            if not is_hidden(name := entry.name):
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                (folders if is_folder else files).append(name)
    return sorted(files), sorted(folders)


def walk(root: str, folder: str) -> Iterator[str]:
    """The files at any depth under `root/folder`, relative to `root`, in torchvision's order."""
    found: dict[str, list[str]] = {}
    unvisited = [(folder, {os.path.realpath(root)})]
    while unvisited:
        relative, above = unvisited.pop()
        real = os.path.realpath(os.path.join(root, relative))
        if real not in above:  # else a link leads back up
            found[relative], folders = entries(real)
            unvisited += [(f"{relative}/{name}", above | {real}) for name in folders]
    return (f"{relative}/{name}" for relative in sorted(found) for name in found[relative])


class Names:
    """Many file names in one string of bytes, at a tenth of a list's memory."""

    def __init__(self, names: Sequence[str]) -> None:
        self.packed = os.fsencode("\0".join(["", *names, ""]))
        self._gaps = np.flatnonzero(np.frombuffer(self.packed, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._gaps) - 1

    def take(self, rows: Rows, prefix: str = "") -> list[str]:
        bounds = zip(self._gaps[rows].tolist(), self._gaps[rows + 1].tolist(), strict=True)
        chosen = os.fsdecode(b"".join([self.packed[start:stop] for start, stop in bounds]))
        return [prefix + name for name in chosen.split("\0")[1:]]
