"""Arrays and lists in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchline.collation import column_of
from batchline.columns import Column
from batchline.dataset import Dataset
from batchline.digest import digest, sampled_rows
from batchline.errors import UsageError
from batchline.nodes import Node
from batchline.rng import Draws, Rows
from batchline.table import Table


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
        taken = {name: column.take(rows) for name, column in self._columns.items()}
        return Table(taken, np.arange(len(rows)))  # type: ignore[arg-type]

    def identity(self) -> str:
        rows = sampled_rows(len(self))
        samples = {
            name: [digest(c.value(row)) for row in rows] for name, c in self._columns.items()
        }
        return digest(len(self), sorted(samples.items()))

    def fingerprint(self) -> str:
        return digest(self._columns)
