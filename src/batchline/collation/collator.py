"""Stacking a table's columns into batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from batchline import checks, tree
from batchline.collation.padding import Pad
from batchline.collation.values import (
    Mismatch,
    as_arrays,
    convert_alike,
    is_uniform,
    require_alike,
    with_tuples,
)
from batchline.collation.writing import written
from batchline.columns import Array, Arrays, Fresh, Lists, Objects
from batchline.errors import DataError, UnknownKey, UsageError
from batchline.storage.limits import NESTING, too_deep
from batchline.table import Table
from batchline.tree import ABSENT, BARE, DROP, Key

Path = tuple[Key, ...]
Padding = Mapping[Any, Pad] | Pad | None
Batches = tuple[list[Any], dict[str, list[Array]]]  # of one field, and of those that padding adds


def collate(rows: Iterable[Any], pad: Padding = None) -> Any:
    """Make a batch of rows as a Loader does, for use with any other loader.

    Arrays are stacked, Python ints give int64 and floats float32, and other values stay lists.
    Rows that are None are left out.
    """
    if isinstance(rows, Mapping | str) or not isinstance(rows, Iterable):
        raise UsageError(f"collate takes a list of rows, not a {type(rows).__name__}.")
    present = {slot: row for slot, row in enumerate(rows) if row is not None and row is not DROP}
    if not present:
        raise UsageError("collate needs at least one row, to know the batch's fields.")
    table = Table.from_rows(with_tuples(list(present.values())), np.array(list(present)))
    return Collator(pad)(table, [0, len(table)])[0]


class Collator:
    """Turns a table into batches. It asks columns for shapes, allocates, and lets them write."""

    def __init__(self, pad: Padding = None) -> None:
        if isinstance(pad, Pad):
            pad = {BARE: pad}
        pads = {} if pad is None else pad
        if not isinstance(pads, Mapping) or not all(isinstance(p, Pad) for p in pads.values()):
            raise UsageError(f'pad must be like {{"x": bl.Pad()}}, not {pad!r}.')
        self._pads = {key if isinstance(key, tuple) else (key,): p for key, p in pads.items()}
        for path, p in self._pads.items():
            if path and path[-1] in (p.lengths, p.mask):
                raise UsageError(f"{p} would overwrite {_name(path)}. Choose another name.")

    def check(self, fields: Sequence[Key] | None, parent: Path = ()) -> None:
        """Refuse a Pad for a field that does not exist."""
        for key in self._padded_fields(parent):
            checks.field(key, fields)
        if parent in self._pads and any(isinstance(field, str) for field in fields or ()):
            example = _key((*parent, next(iter(fields or ()))))
            raise UsageError(f"Say which field to pad, as in pad={{{example!r}: bl.Pad()}}.")

    def __call__(self, table: Table, bounds: Sequence[int]) -> list[Any]:
        """A batch of the rows from each bound to the next. A DataError's `row` is a slot."""
        return self._batches(table, bounds, ())

    def _padded_fields(self, parent: Path) -> list[Key]:
        depth = len(parent)
        return [path[depth] for path in self._pads if len(path) > depth and path[:depth] == parent]

    def _batches(self, table: Table, bounds: Sequence[int], parent: Path) -> list[Any]:
        if table.form is tuple and parent in self._pads:  # sequences, which happen to be as long
            table = Table({BARE: Objects.of(table.rows())}, table.slots, None)
        if table.form is None:
            batches, added = self._field(table, BARE, bounds, parent)
        else:
            self.check(list(table.columns), parent)
            fields, added = {}, {}
            for key in table.columns:
                fields[key], more = self._field(table, key, bounds, (*parent, key))
                added.update(more)
            batches = [
                tree.build(table.form, {key: values[i] for key, values in fields.items()})
                for i in range(len(bounds) - 1)
            ]
        for name, values in added.items():
            batches = [tree.extended(b, name, v) for b, v in zip(batches, values, strict=True)]
        return batches

    def _field(self, table: Table, key: Key, bounds: Sequence[int], path: Path) -> Batches:
        column, parts = table.columns[key], itertools.pairwise(bounds)
        if path not in self._pads and (rule := table.stacking(key)):
            return [rule.stacked(column.take(slice(*part))) for part in parts], {}
        if isinstance(column, Lists) and path in self._pads:
            column = column.arrays
        if not isinstance(column, Arrays | Objects):
            column = Fresh.of(column.values())
        if len(bounds) > 2:
            with suppress(Mismatch):  # rows of different batches need not go together
                if together := self._stacked(column, table.slots, bounds, path):
                    return together
        values: list[Any] = []
        added: dict[str, list[Array]] = {}
        for start, stop in parts:
            part = column if len(bounds) == 2 else column.take(slice(start, stop))
            try:
                made = self._stacked(part, table.slots[start:stop], [0, stop - start], path)
            except Mismatch as mismatch:
                cause = f"{_name(path)} {mismatch.problem}"
                slot = int(table.slots[start + mismatch.index])
                raise DataError(cause, row=slot, remedy=mismatch.remedy) from None
            assert made is not None
            values += made[0]
            for name, arrays in made[1].items():
                added.setdefault(name, []).extend(arrays)
        return values, added

    def _stacked(
        self, column: Arrays | Objects, slots: Array, bounds: Sequence[int], path: Path
    ) -> Batches | None:
        """Batches made together, which shares the fixed costs. None if that could change one."""
        pad = self._pads.get(path)
        if isinstance(column, Objects):
            values, is_padded = column.items.tolist(), pad is not None
            kinds = set(map(type, values))
            if len(bounds) > 2 and not convert_alike(values, kinds, lists_too=is_padded):
                return None
            if _structure(values, kinds, is_padded=is_padded) is not None:
                if len(path) >= NESTING.value:
                    raise too_deep()
                nested = Table.from_rows(values, slots, type(column))
                return self._batches(nested, bounds, path), {}
            if values[0] is ABSENT:  # only rows of other batches have it
                if is_padded:
                    raise UnknownKey(f"There is no {_name(path)} to pad.")
                return [ABSENT] * (len(bounds) - 1), {}
            self._require_leaf(path)
            if (arrays := as_arrays(values, kinds, lists_too=is_padded)) is None:
                if is_padded:
                    raise UsageError(f"Only numbers can be padded, and {_name(path)} holds none.")
                values = values if kinds <= {str, bytes} else column.values()
                return [values[start:stop] for start, stop in itertools.pairwise(bounds)], {}
            column = arrays
        self._require_leaf(path)
        shapes = column.shapes()
        _require_stackable(shapes, pad.axes(shapes.shape[1]) if pad else [], path)
        if pad is None:
            return written(column, bounds, shapes[:1]), {}
        padded = pad.shapes(shapes, bounds)
        batches = written(column, bounds, padded, pad.fill(column.dtype))
        return batches, pad.added_fields(shapes, padded, bounds)

    def _require_leaf(self, path: Path) -> None:
        for key in self._padded_fields(path):
            raise UnknownKey(f"There is no field {key!r} to pad: {_name(path)} is a single value.")


def _structure(values: list[Any], kinds: set[type], *, is_padded: bool) -> tree.Form:
    """The form of values that must all have the same one."""

    def describe(value: Any) -> str:
        if value is ABSENT:
            return "is missing"
        form = tree.form_of(type(value))
        if form is None or (is_padded and form is not dict):
            return "is a single value"
        return "is a dict" if form is dict else f"is a {form.__name__} of {len(value)}"

    form = tree.form_of(type(values[0]))
    is_alike = len(kinds) == 1 and (form in (dict, None) or len(set(map(len, values))) == 1)
    if tree.Marker in kinds or (not is_alike and any(map(tree.form_of, kinds))):
        remedy = "Give all rows the same fields. For values that vary in number, use a list."
        require_alike(values, describe, describe, remedy)
        if not is_padded:  # two classes of named tuple can have one name
            require_alike(values, lambda value: tree.form_of(type(value)), repr, remedy)
    return None if is_padded and form is not dict else form


def _require_stackable(shapes: Array, padded: list[int], path: Path) -> None:
    fixed = [axis for axis in range(shapes.shape[1]) if axis not in padded]
    if fixed and not is_uniform(shapes[:, fixed] if padded else shapes):
        pad = 'bl.Pad(axis="all")'
        example = f"{{{_key(path)!r}: {pad}}}" if path else pad
        require_alike(
            shapes.tolist(),
            lambda shape: tuple(shape[axis] for axis in fixed),
            lambda shape: f"has shape {tuple(shape)}",
            f"Resize the rows to one shape, or pass pad={example}.",
        )


def _key(path: Path) -> Key:
    return path[0] if len(path) == 1 else path


def _name(path: Path) -> str:
    return f"field {_key(path)!r}" if path else "the row"
