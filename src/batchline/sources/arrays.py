"""Arrays and lists in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchline.collation import column_of
from batchline.columns import Column, Dense
from batchline.dataset import Dataset
from batchline.digest import code_digest, digest, sampled_rows
from batchline.errors import UsageError
from batchline.nodes import Node
from batchline.rng import Draws, Rows
from batchline.table import Table

_HASHED_BYTES = 16 << 20


def from_arrays(**columns: Any) -> Dataset:
    """A field for each array, memmap, CPU tensor or list. Arrays are used in place.

    A list may hold numbers, strings, arrays of unequal shapes, or any other objects.
    """
    if not columns:
        raise UsageError("from_arrays needs at least one column, as in from_arrays(x=x, y=y).")
    made = {name: column_of(name, values) for name, values in columns.items()}
    if len(set(map(len, made.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in made.items())
        raise UsageError(f"Columns must have equally many rows, but {lengths}.")
    return Dataset(InMemory(made))


class InMemory(Node):
    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = columns
        self._length = len(next(iter(columns.values())))
        self.fields = tuple(columns)

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Rows, draws: Draws) -> Table:
        return Table.of({name: column.take(rows) for name, column in self._columns.items()})

    def identity(self) -> str:
        return digest(len(self), sorted((k, _sample(c)) for k, c in self._columns.items()))

    def fingerprint(self) -> str:
        return code_digest(self._columns)


def _sample(column: Column) -> str:
    """A digest of the whole of a small column, and of rows from all over a large one."""
    if not isinstance(column, Dense):
        return digest([digest(column.value(row)) for row in sampled_rows(len(column))])
    if column.base.nbytes <= _HASHED_BYTES:
        return digest(column.base)
    count = min(_HASHED_BYTES // column.base[0].nbytes + 2, 256)
    return digest(column.base[sampled_rows(len(column), count)])
