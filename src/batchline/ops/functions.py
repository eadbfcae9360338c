"""Users' functions as ops."""

from __future__ import annotations

import inspect
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    Sequence,
)
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, repeat
from operator import is_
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

_UNREAD = object()  # in a Row, a value that is still in its column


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

    @cached_property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def __call__(self, values: Iterable[Any], draws: Draws | None) -> Iterator[Any]:
        """The function's result for each value. If it is random, `draws` has a row for each."""
        function, cancelled = self.function, workspace.cancellation()
        rngs = generators(draws) if draws and self.is_random else None
        try:
            for value in values:
                if cancelled():
                    raise workspace.Cancelled
                yield function(value, rng=next(rngs)) if rngs else function(value)
        except StopIteration as error:  # it would end the user's loop as if the epoch were over
            raise RuntimeError(f"{self.name} raised StopIteration") from error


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


class _Readers(dict[Key, Callable[[int], Any]]):
    """For each field, the function from a row's number to its value, made when first needed."""

    def __init__(self, make: Callable[[Key], Callable[[int], Any]]) -> None:
        self._make = make

    def __missing__(self, key: Key) -> Callable[[int], Any]:
        self[key] = reader = self._make(key)
        return reader


class Row(MutableMapping[Any, Any]):
    """A dict row that takes a value from its column, and so decodes an image, only when read."""

    __slots__ = ("_fields", "_number", "_readers")

    def __init__(self, fields: dict[Key, Any], readers: _Readers, number: int) -> None:
        self._fields = fields
        self._readers = readers
        self._number = number

    def __getitem__(self, key: Key) -> Any:
        if (value := self._fields[key]) is _UNREAD:
            value = self._fields[key] = self._readers[key](self._number)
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
        return Row({**self._fields, **other}, self._readers, self._number)

    def __ror__(self, other: Mapping[Any, Any]) -> Row:
        return Row({**other, **self._fields}, self._readers, self._number)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))

    def keys(self) -> KeysView[Key]:
        return self._fields.keys()

    def copy(self) -> Row:
        return self | {}


def _lazy_rows(table: Table) -> Iterable[Any]:
    """The rows, each made in its turn. Thousands alive at once would bring on full collections."""
    if table.form is not dict:
        return table.rows()
    fields: Iterable[dict[Key, Any]]
    fields = map(dict.copy, repeat(dict.fromkeys(table.columns, _UNREAD), len(table)))
    for key, column in table.columns.items():
        if lacking := columns.absent(column):
            fields = list(fields)
            for index in lacking:
                del fields[index][key]
    return map(Row, fields, repeat(_Readers(lambda key: table.columns[key].reader())), count())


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
        returned = self.function(_lazy_rows(table), draws)
        results = [row._fields if type(row) is Row else row for row in returned]
        kinds = set(map(type, results))
        if type(None) in kinds:
            remedy = "Return the row, or bl.DROP to leave it out."
            raise DataError(f"{self.name} returned None", remedy=remedy)
        kept = np.arange(len(results))
        if tree.Marker in kinds:
            kept = np.flatnonzero([result is not DROP for result in results])
            results = [results[index] for index in kept.tolist()]
        if results and all(issubclass(kind, Mapping) for kind in kinds - {tree.Marker}):
            _, fields = tree.split(results)
            made = {key: _column(values, table, key, kept) for key, values in fields.items()}
            after = Table(made, table.slots[kept])
        else:
            rows = (
                [_filled_in(row, table, n) for row, n in zip(results, kept.tolist(), strict=True)]
                if dict in kinds
                else results
            )
            after = Table.from_rows(with_tuples(rows), table.slots[kept])
        return replace(after, declared=table.declared) if after.form is table.form else after


def _filled_in(row: Any, table: Table, number: int) -> Any:
    if type(row) is not dict:
        return row
    return {k: table.columns[k].value(number) if v is _UNREAD else v for k, v in row.items()}


def _column(values: Sequence[Any], table: Table, key: Key, rows: Rows) -> Column:
    """A column of one field's values, of which any may still be in those rows of the table."""
    if not any(map(is_, values, repeat(_UNREAD))):
        return Objects.of(values)
    is_unread = np.fromiter(map(is_, values, repeat(_UNREAD)), bool)
    unread, read = np.flatnonzero(is_unread), np.flatnonzero(~is_unread)
    passed = table.columns[key].take(rows[unread])
    if not read.size:
        return passed
    made = Objects.of(values[index] for index in read.tolist())
    return columns.interleave([(unread, passed), (read, made)])


@dataclass(frozen=True)
class KeepRows(Op):
    """Keep the rows for which a function is true, but none of their fields."""

    function: UserFunction
    batched: bool

    def apply(self, table: Table, draws: Draws) -> Table:
        if self.batched:
            answers = np.asarray(*self.function([_lazy_batch(table)], draws))
            if answers.shape != (len(table),):
                raise UsageError(
                    f"With batched=True, {self.function.name} must return a bool for each row of "
                    f"its batch, not an array of shape {answers.shape}."
                )
        else:
            answers = np.fromiter(map(bool, self.function(_lazy_rows(table), draws)), bool)
        return Table({}, table.slots[np.flatnonzero(answers)])


def _lazy_batch(table: Table) -> Any:
    """The rows as one batch, in which values that cannot be stacked stay a list."""

    def stacked(column: Column) -> Any:
        try:
            return Collator()(Table({tree.BARE: column}, table.slots, None), [0, len(table)])[0]
        except DataError:
            return [None if value is ABSENT else value for value in column.values()]

    readers = _Readers(lambda key: lambda _: stacked(table.columns[key]))
    batch = Row(dict.fromkeys(table.columns, _UNREAD), readers, 0)
    return batch if table.form is dict else tree.build(table.form, batch)
