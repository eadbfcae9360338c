"""Nodes: the tree behind a Dataset. Sources are its leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from batchline.columns import Column, Dense
from batchline.digest import code_digest, digest
from batchline.errors import Place
from batchline.ops import Fields, Op, applied
from batchline.progress import tracked
from batchline.rng import Draws, Rows
from batchline.storage.files import stamp
from batchline.table import Table, merge

_LISTED_TOGETHER = 4096  # rows


class Node(ABC):
    """Rows that can be read in any order, by many threads at once.

    A node pickles, so it opens its handles on first use in each process.
    """

    fields: Fields = None
    classes: Sequence[str] | None = None
    random_ops = 0  # how many lie between the sources and here
    is_foreign = False  # it runs a user's dataset object, which may hold handles and use globals
    chunk_starts: Rows = np.zeros(1, np.int64)  # a source's first row of each file or row group

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Rows, draws: Draws) -> Table:
        """Read one or more rows, in that order and with any repeats. `draws` has one for each."""

    def locate(self, row: int) -> Place:
        return Place(None, row)

    @abstractmethod
    def identity(self) -> str:
        """A digest of which rows these are, for resuming. Ops and folders do not change it."""

    def fingerprint(self) -> str:
        """A digest of what the rows hold, for stored results. Ops and edits to files change it."""
        return self.identity()


class Derived(Node):
    """A node that is like its parent wherever it does not say otherwise."""

    def __init__(self, parent: Node) -> None:
        self.parent = parent
        self.fields = parent.fields
        self.classes = parent.classes
        self.random_ops = parent.random_ops
        self.is_foreign = parent.is_foreign

    def __len__(self) -> int:
        return len(self.parent)

    def locate(self, row: int) -> Place:
        return self.parent.locate(row)

    def identity(self) -> str:
        return self.parent.identity()

    @abstractmethod
    def fingerprint(self) -> str: ...


class Take(Derived):
    """Some rows of the parent: every slice, subset, split and filter."""

    def __init__(self, parent: Node, rows: range | Rows) -> None:
        super().__init__(parent)
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, rows: Rows, draws: Draws) -> Table:
        if isinstance(self.rows, range):
            return self.parent.read(self.rows.start + self.rows.step * rows, draws)
        return self.parent.read(self.rows[rows], draws)

    def locate(self, row: int) -> Place:
        return self.parent.locate(int(self.rows[row]))

    def identity(self) -> str:
        return digest(self.parent.identity(), self.rows)

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), self.rows)


class Map(Derived):
    """The parent's rows after an op."""

    def __init__(self, parent: Node, op: Op) -> None:
        super().__init__(parent)
        self.op = op
        self.fields = op.fields_after(parent.fields)
        self.random_ops += op.is_random

    def read(self, rows: Rows, draws: Draws) -> Table:
        # Keyed by its place among the random ops, so adding a `select` changes no draw.
        own = draws.fork(self.parent.random_ops) if self.op.is_random else draws
        return applied(self.op, self.parent.read(rows, draws), own)

    def fingerprint(self) -> str:
        own = code_digest(self.parent.fingerprint(), self.op)
        if type(self.op).files is Op.files:
            return own
        starts = tracked(range(0, len(self), _LISTED_TOGETHER), "Checking files")
        parts = (np.arange(first, min(first + _LISTED_TOGETHER, len(self))) for first in starts)
        return digest(own, [digest(np.array(self._stamps(rows), np.int64)) for rows in parts])

    def _stamps(self, rows: Rows) -> list[tuple[int, int, int]]:
        """The stamps of the files that the op opens for these rows, bad rows aside."""
        with suppress(Exception):
            table = self.parent.read(rows, Draws(0, rows))
            return [stamp(path) for path in self.op.files(table)]
        halves = np.array_split(rows, 2) if len(rows) > 1 else []
        return [found for half in halves for found in self._stamps(half)]


class WithColumns(Derived):
    """The parent's rows with more fields. None stands for a column of row numbers."""

    def __init__(self, parent: Node, columns: Mapping[str, Column | None]) -> None:
        super().__init__(parent)
        self.columns = columns
        self.fields = None
        if parent.fields and all(isinstance(field, str) for field in parent.fields):
            self.fields = tuple(dict.fromkeys([*parent.fields, *columns]))

    def read(self, rows: Rows, draws: Draws) -> Table:
        table = self.parent.read(rows, draws)
        kept = rows[table.slots]
        added = {k: Dense(kept) if c is None else c.take(kept) for k, c in self.columns.items()}
        return table.with_columns(added)

    def fingerprint(self) -> str:
        return code_digest(self.parent.fingerprint(), self.columns)


class Concat(Node):
    """The rows of several nodes, one node after the other."""

    def __init__(self, parts: Sequence[Node], order: Fields = None) -> None:
        self.parts = parts
        self._order = order or ()  # of the fields, which the parts may each list differently
        self.starts = np.cumsum([0, *map(len, parts)])
        self.fields = parts[0].fields
        self.classes = next((part.classes for part in parts if part.classes), None)
        self.random_ops = max(part.random_ops for part in parts)
        self.is_foreign = any(part.is_foreign for part in parts)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, rows: Rows, draws: Draws) -> Table:
        part_of = np.searchsorted(self.starts, rows, side="right") - 1
        tables = []
        for part in np.unique(part_of):
            slots = np.flatnonzero(part_of == part)
            table = self.parts[part].read(rows[slots] - self.starts[part], draws.take(slots))
            tables.append(replace(table, slots=slots[table.slots]))
        return merge(tables).ordered(self._order)

    def locate(self, row: int) -> Place:
        part = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self.parts[part].locate(row - int(self.starts[part]))

    def identity(self) -> str:
        return digest([part.identity() for part in self.parts])

    def fingerprint(self) -> str:
        return digest([part.fingerprint() for part in self.parts])
