"""The row groups of several files, numbered from first to last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from batchline import workspace
from batchline.errors import DataError
from batchline.rng import Rows
from batchline.sources.parquet.files import Damaged, File
from batchline.sources.parquet.records import Pieces, packed


class Groups:
    """Row groups that have rows.

    Attributes:
        file_of: The file of each, and `number_of` its number there.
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
        self.file_of, self.number_of, rows, self._stored = np.array(facts, int).reshape(-1, 4).T
        self.starts = np.concatenate([[0], rows.cumsum()])
        self.files = files
        self.schema = schema
        # A footer counts a repeated value once, so decoding some groups tells more about all.
        self._rows, self._decoded_rows, self._decoded_bytes = rows, 0, 0
        self._damage: dict[int, str] = {}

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
        return float(max(self._stored[groups].sum(), self._rows[groups].sum() * per_row))

    def decode(self, group: int) -> Pieces:
        """A record for each row."""
        file = self.file(group)
        if group in self._damage:  # each of its rows will be tried by itself
            raise DataError(self._damage[group], file.path)
        try:
            with workspace.stage("decode"):
                records = packed(file.read(int(self.number_of[group]), self.schema))
        except Damaged as error:
            self._damage[group] = error.cause
            raise
        self._decoded_bytes += records.nbytes
        self._decoded_rows += int(self._rows[group])
        return records
