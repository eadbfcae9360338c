"""Users' functions as ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from batchline import columns, tree, workspace
from batchline.collation import Collator
from batchline.columns import Column, Objects
from batchline.errors import DataError, UsageError
from batchline.ops.base import Fields, Op
from batchline.rng import Draws
from batchline.table import Table
from batchline.tree import ABSENT, DROP, Key


@dataclass(frozen=True)
class UserFunction:
    """A function of a row or of a batch, which gets a Generator if it has an `rng` parameter."""

    function: Callable[..., Any]

    @cached_property
    def is_random(self) -> bool:
        try:
            parameter = inspect.signature(self.function).parameters.get("rng")
        except (TypeError, ValueError):  # some built-ins have no signature
            return False
        return parameter is not None

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def __call__(self, values: Sequence[Any], draws: Draws) -> list[Any]:
        """The function's result for each value. `draws` has a row for each."""
        seeds = draws.bits().tolist() if self.is_random else None
        results = []
        for index, value in enumerate(values):
            workspace.checkpoint()
            if seeds is None:
                results.append(self.function(value))
            else:
                results.append(self.function(value, rng=np.random.default_rng(seeds[index])))
        return results


class Row(MutableMapping[Any, Any]):
    """A dict row that takes a value from its column, and so decodes an image, only when read."""

    __slots__ = ("_fields", "_read")

    def __init__(self, fields: dict[Key, Any], read: Callable[[Column], Any]) -> None:
        self._fields = fields  # a Column stands for a value that is still unread
        self._read = read

    def __getitem__(self, key: Key) -> Any:
        value = self._fields[key]
        if _is_unread(value):
            value = self._fields[key] = self._read(value)
        return value

    def __setitem__(self, key: Key, value: Any) -> None:
        self._fields[key] = value

    def __delitem__(self, key: Key) -> None:
        del self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[Key]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __or__(self, other: Mapping[Any, Any]) -> Row:
        return Row({**self._fields, **other}, self._read)

    def __ror__(self, other: Mapping[Any, Any]) -> Row:
        return Row({**other, **self._fields}, self._read)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))

    def copy(self) -> Row:
        return self | {}


def _is_unread(value: Any) -> bool:
    return Column in type(value).__mro__  # several times faster than an ABC's isinstance


def _lazy_rows(table: Table) -> list[Any]:
    if table.form is not dict:
        return table.rows()
    rows = [Row(dict(table.columns), lambda c, i=i: c.value(i)) for i in range(len(table))]  # type: ignore[misc]
    for key, column in table.columns.items():
        for index in columns.absent(column):
            del rows[index][key]
    return rows


@dataclass(frozen=True)
class MapRows(Op):
    """Apply a function to each row. Fields that it does not read pass through as they are."""

    function: UserFunction

    @property
    def is_random(self) -> bool:
        return self.function.is_random

    @property
    def name(self) -> str:
        return self.function.name

    def apply(self, table: Table, draws: Draws) -> Table:
        results = self.function(_lazy_rows(table), draws)
        if any(result is None for result in results):
            remedy = "Return the row, or bl.DROP to leave it out."
            raise DataError(f"{self.name} returned None", remedy=remedy)
        kept = np.array([i for i, result in enumerate(results) if result is not DROP], np.int64)
        rows = [results[i] for i in kept.tolist()]
        if not all(isinstance(row, Mapping) for row in rows):
            made_table = Table.from_rows(rows, table.slots[kept])
            is_alike = made_table.form is table.form
            return replace(made_table, declared=table.declared) if is_alike else made_table
        _, fields = tree.split([row._fields if type(row) is Row else row for row in rows])
        made = {key: _column(values, kept) for key, values in fields.items()} if rows else {}
        return replace(table, columns=made, slots=table.slots[kept], form=dict)


def _column(values: Sequence[Any], rows: Any) -> Column:
    """A column of values, of which any may be the column that still holds its row."""
    if not any(Column in kind.__mro__ for kind in set(map(type, values))):
        return Objects.of(values)
    is_unread = np.array([_is_unread(value) for value in values])
    unread, read = np.flatnonzero(is_unread), np.flatnonzero(~is_unread)
    groups = [(unread, values[unread[0]].take(rows[unread]))]
    if read.size:
        groups.append((read, Objects.of(values[i] for i in read.tolist())))
    return columns.interleave(groups)


@dataclass(frozen=True)
class KeepRows(Op):
    """Keep the rows for which a function is true."""

    function: UserFunction
    batched: bool

    def fields_after(self, fields: Fields) -> Fields:
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        if self.batched:
            answers = np.asarray(self.function([_lazy_batch(table)], draws)[0])
            if answers.shape != (len(table),):
                raise UsageError(
                    f"With batched=True, {self.function.name} must return a bool for each of "
                    f"{len(table)} rows, not an array of shape {answers.shape}."
                )
        else:
            answers = np.array([bool(keep) for keep in self.function(_lazy_rows(table), draws)])
        return table.take(np.flatnonzero(answers))


def _lazy_batch(table: Table) -> Any:
    """The rows as one batch, in which values that cannot be stacked stay a list."""

    def stacked(column: Column) -> Any:
        try:
            return Collator()(Table({tree.BARE: column}, table.slots, None), [0, len(table)])[0]
        except DataError:
            return [None if value is ABSENT else value for value in column.values()]

    batch = Row(dict(table.columns), stacked)
    return batch if table.form is dict else tree.build(table.form, batch)
