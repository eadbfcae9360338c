"""What the sources that read through an offset index have in common."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchline.digest import digest
from batchline.errors import Place
from batchline.nodes import Node
from batchline.storage.shards import Shards


class Sharded(Node):
    """The rows of some shards. `options` is whatever else decides what the rows hold."""

    def __init__(self, shards: Shards, options: Any) -> None:
        self.shards = shards
        self._options = options
        self.chunk_starts = np.unique(shards.first_rows[shards.first_rows < len(shards)])

    def __len__(self) -> int:
        return len(self.shards)

    def locate(self, row: int) -> Place:
        return self.shards.locate(row)

    def identity(self) -> str:
        return self.shards.identity

    def fingerprint(self) -> str:
        return digest(self.shards.fingerprint, type(self), self._options)
