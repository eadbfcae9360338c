"""What a format of shards has to say: where the rows of a file are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import IO, Any

from batchline.storage import compression
from batchline.storage.cache_folder import Stored


@dataclass
class Index:
    """Where a file's rows are. A row is one or more pieces, and a piece is a range of bytes.

    Attributes:
        counts: The number of pieces of each row, unless it is always one.
        damage: What is wrong with each row that cannot be read. Damage counts as a row, so that
            it is reported, skipped and counted as any bad row is.
        extras: Whatever else the format wants to keep.
    """

    starts: Any
    sizes: Any
    counts: Any = ()
    damage: dict[int, str] = field(default_factory=dict)
    extras: Stored = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.counts) or len(self.starts)


class Format(ABC):
    """A way to lay rows end to end in a file."""

    name: str  # with the version of what `scan` returns
    options: tuple[Any, ...] = ()  # whatever else decides that
    allows_cuts = True  # a compressed file that is cut short keeps the rows before the cut

    @abstractmethod
    def scan(self, file: IO[bytes], size: int) -> Index:
        """Find the rows in the first `size` bytes. Raise a DataError if it is another format."""

    def unpacker(self, head: bytes) -> compression.Unpack | None:
        return compression.unpacker(head)
