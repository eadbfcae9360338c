"""The row groups of several files, numbered from first to last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from batchline import workspace
from batchline.errors import DataError
from batchline.rng import Rows
from batchline.sources.row_groups.records import Pieces, packed


class Damaged(DataError):
    """Bytes that will be as wrong, or as far past a limit, at the next try."""


class File(Protocol):
    """A file of row groups. Its digest changes whenever they do."""

    @property
    def path(self) -> str: ...

    def read(self, group: int, schema: pa.Schema) -> pa.Table: ...


class Groups:
    """Row groups that have rows.

    Attributes:
        file_of: The file of each, and `number_of` its number there.
        rows: The rows in each, and `stored` its bytes as its file counts them.
        starts: The first row of each, and then the number of rows.
    """

    def __init__(
        self, files: Sequence[File], sizes: Sequence[Sequence[tuple[int, int]]], schema: pa.Schema
    ) -> None:
        facts = [
            (file, number, rows, size)
            for file, groups in enumerate(sizes)
            for number, (rows, size) in enumerate(groups)
            if rows
        ]
        self.file_of, self.number_of, rows, self.stored = np.array(facts, int).reshape(-1, 4).T
        self.starts = np.concatenate([[0], rows.cumsum()])
        self.files = files
        self.schema = schema
        # Parquet counts a repeated value once, so decoding some groups tells more about all.
        self.rows, self._decoded_rows, self._decoded_bytes = rows, 0, 0
        self._damage: dict[int, tuple[str, str]] = {}  # causes and remedies

    def __len__(self) -> int:
        return len(self.file_of)

    @property
    def is_measured(self) -> bool:
        return self._decoded_rows > 0

    def holding(self, rows: Rows) -> Rows:
        return self.starts.searchsorted(rows, "right") - 1

    def file(self, group: int) -> File:
        return self.files[self.file_of[group]]

    def bytes_in(self, groups: Rows | slice) -> float:
        """About the memory that these take when decoded."""
        per_row = self._decoded_bytes / max(self._decoded_rows, 1)
        return float(max(self.stored[groups].sum(), self.rows[groups].sum() * per_row))

    def refuse_if_damaged(self, group: int) -> None:
        """Damage is remembered, since each row of such a group is tried by itself."""
        if group in self._damage:
            cause, remedy = self._damage[group]
            raise Damaged(cause, self.file(group).path, remedy=remedy)

    def table(self, group: int) -> pa.Table:
        return self.file(group).read(int(self.number_of[group]), self.schema)

    def decode(self, group: int) -> Pieces:
        """A record for each row."""
        self.refuse_if_damaged(group)
        try:
            with workspace.stage("decode"):
                records = packed(self.table(group))
        except Damaged as error:
            self._damage[group] = error.cause, error.remedy
            raise
        self._decoded_bytes += records.nbytes
        self._decoded_rows += int(self.rows[group])
        return records
