"""What the sources with a file for each row have in common."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from batchline.errors import Place
from batchline.nodes import Node
from batchline.progress import tracked
from batchline.rng import Rows
from batchline.storage.access import stamp_if_there
from batchline.storage.names import Names

_CHECKED_TOGETHER = 4096


class FileRows(Node):
    """The files whose paths are `root` followed by each of the packed `names`."""

    def __init__(self, root: str, names: NDArray[np.uint8]) -> None:
        self.root, self.names = root, Names(names)

    def __len__(self) -> int:
        return len(self.names)

    def paths(self, rows: Rows) -> list[str]:
        return self.names.take(rows, self.root)

    def locate(self, row: int) -> Place:
        return Place(self.paths(np.array([row]))[0], row)

    def stamps(self) -> Iterator[Rows]:
        """The files' stamps, a few thousand at a time."""
        parts = np.array_split(np.arange(len(self)), len(self) // _CHECKED_TOGETHER + 1)
        for rows in tracked(parts, "Checking files"):
            yield np.array(list(map(stamp_if_there, self.paths(rows))), np.int64)
