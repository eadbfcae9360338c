"""The files of some kind under a folder, by the top-level folder that holds them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.digest import digest
from batchline.storage.access import stamp_if_there
from batchline.storage.cache_folder import Stored
from batchline.storage.folders import subfolders
from batchline.storage.names import Names, packed, unpacked
from batchline.storage.watching import Watch, watched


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

    def is_wanted_inside(path: str, watch: Watch) -> bool:
        before = stamp_if_there(path)
        if not (answer := is_wanted(path)):
            watch.stamps[path] = before  # it may be half written, or a link to an absent disk
        return answer

    def chosen(folder: str, names: list[str], watch: Watch) -> list[str]:
        return [
            name
            for name in names
            if (
                name.rpartition(".")[2].lower() in extensions
                if "." in name
                else is_wanted_inside(os.path.join(root, folder, name), watch)
            )
        ]

    def search(watch: Watch) -> Stored:
        files, folders = watch.entries(root)
        parts: list[NDArray[np.uint8]] = []
        groups, end = [], 0
        for top in ["", *folders]:
            count = total = 0
            for folder, names in subfolders(root, top, watch.entries) if top else [("", files)]:
                kept = chosen(folder, names, watch)
                parts.append(packed(kept, folder and f"{folder}/"))
                count, total, end = count + len(kept), total + len(names), end + len(parts[-1])
            groups.append((end, count, total))
        return {
            "names": np.concatenate(parts),
            "folders": packed(["", *folders]),
            "groups": np.array(groups, np.int64),
        }

    stored = watched("listing-1", digest(root, sorted(extensions)), root, search)
    ends, counts, files = stored["groups"].T.tolist()
    groups = map(Group, np.split(stored["names"], ends[:-1]), counts, files)
    return dict(zip(unpacked(stored["folders"]), groups, strict=True))
