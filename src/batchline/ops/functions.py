"""Users' functions as ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import methodcaller
from typing import Any

import numpy as np

from batchline import checks, columns, tree, workspace
from batchline.collation import Collator, with_tuples
from batchline.columns import Column, Objects
from batchline.errors import DataError, UsageError
from batchline.ops.base import Op
from batchline.rng import Draws, Rows, generators
from batchline.table import Table
from batchline.tree import ABSENT, DROP, Key


@dataclass(frozen=True)
class UserFunction:
    """A function of a row or of a batch, which gets a Generator if it has an `rng` parameter."""

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        signature = _signature(self.function, follow_wrapped=False)
        try:
            signature.bind(None, **({"rng": None} if self.is_random else {}))
        except TypeError as error:
            raise UsageError(
                f"{self.name}{signature} must take one argument, and may take rng: {error}. "
                "Fix other arguments with functools.partial."
            ) from None

    @cached_property
    def is_random(self) -> bool:
        return "rng" in _signature(self.function, follow_wrapped=True).parameters

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def __call__(self, values: Sequence[Any], draws: Draws) -> list[Any]:
        """The function's result for each value. `draws` has a row for each."""
        function, results = self.function, []
        rngs = generators(draws) if self.is_random else None
        try:
            for value in values:
                workspace.checkpoint()
                results.append(function(value, rng=next(rngs)) if rngs else function(value))
        except StopIteration as error:  # it would end the user's loop as if the epoch were over
            raise RuntimeError(f"{self.name} raised StopIteration") from error
        return results


def _signature(function: Callable[..., Any], *, follow_wrapped: bool) -> inspect.Signature:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # some built-ins have none
        return inspect.signature(lambda *args, **kwargs: None)


def as_op(op: Op | Callable[..., Any]) -> Op:
    """A built-in op as it is, or a user's function of a row as an op."""
    if isinstance(op, Op):
        return op
    if inspect.isclass(op) and issubclass(op, Op):
        raise UsageError(f"{op.__name__} is a class. Make an op of it, as in {op.__name__}(...).")
    return MapRows(UserFunction(checks.function("An op", op)))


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
    fields = dict(table.columns)
    rows = [Row(fields.copy(), methodcaller("value", row)) for row in range(len(table))]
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
        kinds = set(map(type, results))
        if type(None) in kinds:
            remedy = "Return the row, or bl.DROP to leave it out."
            raise DataError(f"{self.name} returned None", remedy=remedy)
        kept = np.arange(len(results))
        if tree.Marker in kinds:
            kept = np.flatnonzero([result is not DROP for result in results])
            results = [results[index] for index in kept.tolist()]
        if all(issubclass(kind, Mapping) for kind in kinds - {tree.Marker}) and results:
            _, fields = tree.split([row._fields if type(row) is Row else row for row in results])
            made = {key: _column(values, kept) for key, values in fields.items()}
            after = Table(made, table.slots[kept])
        else:
            after = Table.from_rows(with_tuples(results), table.slots[kept])
        return replace(after, declared=table.declared) if after.form is table.form else after


def _column(values: Sequence[Any], rows: Rows) -> Column:
    """A column of values, of which any may be the column that still holds its row."""
    kinds = set(map(type, values))
    if not any(Column in kind.__mro__ for kind in kinds):
        return Objects.of(values)
    if len(kinds) == 1:
        return values[0].take(rows)
    is_unread = np.array([_is_unread(value) for value in values])
    unread, read = np.flatnonzero(is_unread), np.flatnonzero(~is_unread)
    passed = values[unread[0]].take(rows[unread])
    made = Objects.of(values[index] for index in read.tolist())
    return columns.interleave([(unread, passed), (read, made)])


@dataclass(frozen=True)
class KeepRows(Op):
    """Keep the rows for which a function is true, but none of their fields."""

    function: UserFunction
    batched: bool

    def apply(self, table: Table, draws: Draws) -> Table:
        if self.batched:
            answers = np.asarray(self.function([_lazy_batch(table)], draws)[0])
            if answers.shape != (len(table),):
                raise UsageError(
                    f"With batched=True, {self.function.name} must return a bool for each row of "
                    f"its batch, not an array of shape {answers.shape}."
                )
        else:
            answers = np.array([bool(keep) for keep in self.function(_lazy_rows(table), draws)])
        return Table({}, table.slots[np.flatnonzero(answers)])


def _lazy_batch(table: Table) -> Any:
    """The rows as one batch, in which values that cannot be stacked stay a list."""

    def stacked(column: Column) -> Any:
        try:
            return Collator()(Table({tree.BARE: column}, table.slots, None), [0, len(table)])[0]
        except DataError:
            return [None if value is ABSENT else value for value in column.values()]

    batch = Row(dict(table.columns), stacked)
    return batch if table.form is dict else tree.build(table.form, batch)
