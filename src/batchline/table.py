"""Tables: many rows, held as a column per field."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Protocol

import numpy as np

from batchline import checks, columns, tree
from batchline.columns import Array, Column, Objects
from batchline.errors import UsageError
from batchline.rng import Rows
from batchline.tree import ABSENT, BARE, Form, Key


class Declaration(Protocol):
    """A fact about a field, which may name other fields."""

    def renamed(self, names: Mapping[Key, Key]) -> Declaration:
        """The same fact, given the new name of each field that remains."""


class Stacking(ABC):
    """A declaration of how a field's rows become a batch, where the user gives no Pad."""

    @abstractmethod
    def stacked(self, column: Column) -> Array:
        """One batch of these rows."""

    def renamed(self, names: Mapping[Key, Key]) -> Declaration:
        return self


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in columns.

    Attributes:
        columns: The top-level fields. What is nested deeper lies in the values of an `Objects`.
        slots: For each row, its place among the rows that were asked for. Slots rise, and have
            gaps where rows were dropped.
        form: What a row is: a dict, a tuple (the keys count from 0) or a bare value.
        declared: What ops have said about fields for later ops, such as that they hold boxes.
    """

    columns: Mapping[Key, Column]
    slots: Rows
    form: Form = dict
    declared: Mapping[Key, Declaration] = field(default_factory=dict)

    @classmethod
    def of(cls, fields: Mapping[Any, Column]) -> Table:
        """Dict rows, none of them dropped."""
        return cls(fields, np.arange(len(next(iter(fields.values())))))

    @classmethod
    def from_rows(
        cls, rows: Sequence[Any], slots: Rows | None = None, kind: type[Objects] = Objects
    ) -> Table:
        form, fields = tree.split(rows)
        slots = np.arange(len(rows)) if slots is None else slots
        return cls({key: kind.of(values) for key, values in fields.items()}, slots, form)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, field: Key) -> Column:
        checks.field(field, self.columns)
        return self.columns[field]

    def with_columns(self, changed: Mapping[Any, Column]) -> Table:
        """Add or replace fields. A tuple or a bare row gets new ones at its end."""
        if self.form is dict or changed.keys() <= self.columns.keys():
            return replace(self, columns={**self.columns, **changed})
        if self.form is None and any(map(tree.form_of, _kinds(self.columns[BARE]))):
            rows = self.rows()  # they are unlike, so each is extended as it would be on its own
            for key, column in changed.items():
                rows = list(map(tree.extended, rows, itertools.repeat(key), column.values()))
            return Table.from_rows(rows, self.slots)
        merged = {**self.columns, **changed}.values()
        return replace(self, columns=dict(enumerate(merged)), form=tuple)

    def chosen(self, sources: Mapping[Key, Key], form: Form) -> Table:
        """Only some fields, given as the old name of each new one."""
        taken = {new: self[old] for new, old in sources.items()}
        if self.declared is _DISPUTED:
            return Table(taken, self.slots, form, _DISPUTED)
        names = {old: new for new, old in sources.items()}
        declared = {
            new: self.declared[old].renamed(names)
            for new, old in sources.items()
            if old in self.declared
        }
        return Table(taken, self.slots, form, declared)

    def ordered(self, fields: Sequence[Key]) -> Table:
        """With these fields first."""
        first = {field: self.columns[field] for field in fields if field in self.columns}
        return replace(self, columns={**first, **self.columns})

    def stacking(self, field: Key) -> Stacking | None:
        declared = None if self.declared is _DISPUTED else self.declared.get(field)
        return declared if isinstance(declared, Stacking) else None

    def require(self, field: Key) -> None:
        """Refuse a field that any row lacks, in the words that the row would get on its own."""
        if lacking := columns.absent(self[field]):
            checks.field(field, self.row(lacking[0]))

    def take(self, rows: Rows | slice) -> Table:
        taken = {key: column.take(rows) for key, column in self.columns.items()}
        return Table(taken, self.slots[rows], self.form, self.declared)

    def row(self, row: int) -> Any:
        return tree.build(self.form, {key: c.value(row) for key, c in self.columns.items()})

    def rows(self) -> list[Any]:
        if not self.columns:
            return [self.row(row) for row in range(len(self))]
        rows = zip(*(column.values() for column in self.columns.values()), strict=True)
        if self.form is tuple:
            return list(rows)
        if self.form is dict and not any(map(columns.absent, self.columns.values())):
            return list(map(dict, map(zip, itertools.repeat(self.columns), rows)))
        return [tree.build(self.form, dict(zip(self.columns, row, strict=True))) for row in rows]


def _kinds(column: Column) -> set[type]:
    return set(map(type, column.items.tolist())) if isinstance(column, Objects) else set()


class _Disputed(Mapping[Key, Declaration]):
    """Stands for the declarations of rows that disagree, which is harmless until an op asks."""

    def _refuse(self, *_: object) -> NoReturn:
        raise UsageError(
            "The parts of a concat declare different boxes or masks. Declare the same in each "
            "part, or declare them after the concat."
        )

    __getitem__ = __iter__ = __len__ = _refuse


_DISPUTED = _Disputed()


def merge(tables: Sequence[Table]) -> Table:
    """One table from tables that hold different slots of one request."""
    tables = [table for table in tables if len(table)] or tables[:1]
    first = tables[0]
    if len(tables) == 1:
        return first
    slots = np.concatenate([table.slots for table in tables])
    if len({(t.form, t.form is dict or len(t.columns)) for t in tables}) > 1:
        rows = Objects.of(row for table in tables for row in table.rows())
        return Table({BARE: rows}, slots, None).take(np.argsort(slots))

    def joined(key: Key) -> Column:
        return columns.concat([t.columns.get(key) or Objects.of([ABSENT] * len(t)) for t in tables])

    keys = dict.fromkeys(key for table in tables for key in table.columns)
    merged = Table({key: joined(key) for key in keys}, slots, first.form, _agreed(tables))
    return merged if (slots[1:] > slots[:-1]).all() else merged.take(np.argsort(slots))


def _agreed(tables: Sequence[Table]) -> Mapping[Key, Declaration]:
    first, *others = (table.declared for table in tables)
    is_agreed = first is not _DISPUTED and all(o is not _DISPUTED and o == first for o in others)
    return first if is_agreed else _DISPUTED
