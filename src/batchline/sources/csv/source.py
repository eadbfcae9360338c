"""The node behind `read_csv`, and which columns are numbers."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchline.digest import digest
from batchline.errors import DataError, Place
from batchline.progress import tracked
from batchline.rng import Draws, Rows
from batchline.sources.arrays import InMemory
from batchline.sources.arrow import as_column
from batchline.sources.csv.cells import cells
from batchline.sources.headers import common_columns
from batchline.storage.access import open_file
from batchline.table import Table

_MEND = "Look for a delimiter or a line break inside a value, or pass max_errors= to skip the row."
_MISSING = r"^(|NA|N/A|n/a|#N/A|NULL|null|None)$"
# What a number would not give back is text: a leading zero, or a plus before a whole number.
_WHOLE = r"-?(0|[1-9]\d*)"
_REAL = rf"{_WHOLE}|[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)e[-+]?\d+|[-+]?((0|[1-9]\d*)\.\d*|\.\d+)"
_TYPES = (
    (_WHOLE, pa.int64()),
    (rf"{_REAL}|[-+]?(inf|infinity|nan)", pa.float64()),
    ("true|false", pa.bool_()),
)


class Csv(InMemory):
    """The good rows are in memory. A bad one has a number too, and raises when it is read."""

    def __init__(
        self, paths: Sequence[str], chosen: list[str] | None, delimiter: str | None
    ) -> None:
        tables, digests, starts = {}, [], [0]
        self._damage: dict[int, str] = {}
        for path in tracked(paths, "Reading tables"):
            with open_file(path) as file:
                digests.append(digest(data := file.read()))
            tables[path], damage = cells(data, path, delimiter, chosen)
            self._damage.update({starts[-1] + row: cause for row, cause in damage.items()})
            starts.append(starts[-1] + len(tables[path]) + len(damage))
        names = common_columns({path: t.column_names for path, t in tables.items()}, chosen)
        whole = pa.concat_tables(table.select(names) for table in tables.values())
        super().__init__({name: as_column(_typed(name, whole[name])) for name in names})
        self._paths = paths
        self._starts = np.array(starts)
        self._bad_rows = np.array(list(self._damage), np.int64)
        self._contents = digest(digests, delimiter)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Rows, draws: Draws) -> Table:
        if self._damage:
            for row in self._damage.keys() & rows.tolist():
                raise DataError(self._damage[row], *self.locate(row), remedy=_MEND)
            rows = rows - self._bad_rows.searchsorted(rows)
        return super().read(rows, draws)

    def locate(self, row: int) -> Place:
        file = int(self._starts.searchsorted(row, "right")) - 1
        return Place(self._paths[file], row - int(self._starts[file]))

    def identity(self) -> str:
        return self._contents

    def fingerprint(self) -> str:
        return digest(self._contents, self.fields)


def _typed(name: str, column: pa.ChunkedArray) -> pa.Array:
    """Numbers or bools if all the cells that are filled hold them, or else the text."""
    text = column.combine_chunks()
    head = _filled(text[:100])  # most text gives itself away at once
    if _share(head, "|".join(pattern for pattern, _ in _TYPES)) < 0.5:
        return text
    values = _filled(text)
    if values.null_count < len(values):
        for pattern, kind in _TYPES:
            if _share(values, pattern) == 1:
                with suppress(pa.ArrowInvalid):  # ids too long for int64
                    return values.cast(kind)
                return text
        is_odd = pc.invert(_matches(values, rf"{_TYPES[1][0]}|[-+]?\d+"))
        if (row := pc.index(is_odd, True).as_py()) >= 0:
            warnings.warn(
                f"Column {name!r} is read as text, because row {row} holds "
                f"{text[row].as_py()!r:.40}. If it should be numbers, mend or empty such cells.",
                stacklevel=1,
            )
    return text


def _filled(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(text)
    is_missing = pc.match_substring_regex(trimmed, _MISSING)
    return pc.if_else(is_missing, pa.nulls(len(text), text.type), trimmed)


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"(?i)^({pattern})$")


def _share(values: pa.Array, pattern: str) -> float:
    """The share of the values that match, nulls aside. It is 1 if there are none."""
    matches = _matches(values, pattern)
    return 1 - matches.false_count / max(len(matches) - matches.null_count, 1)
