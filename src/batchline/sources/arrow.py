"""Arrow arrays as columns. Importing this imports pyarrow, so do that on first use only."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from batchline.columns import Array, Column, Dense, Ragged, interleave
from batchline.rng import Rows

_NUMBERS = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
_DTYPES = {pa.from_numpy_dtype(name).id: np.dtype(name) for name in _NUMBERS}


@dataclass(frozen=True, eq=False)
class Values(Column):
    """`array[rows]`, which become Python values only when they are asked for."""

    array: pa.Array
    rows: Rows | None = None

    def __len__(self) -> int:
        return len(self.array if self.rows is None else self.rows)

    def take(self, rows: Rows | slice) -> Values:
        if self.rows is not None:
            return Values(self.array, self.rows[rows])
        return Values(self.array[rows]) if isinstance(rows, slice) else Values(self.array, rows)

    def value(self, row: int) -> Any:
        return self.array[row if self.rows is None else self.rows.item(row)].as_py()

    def values(self) -> list[Any]:
        return self._taken().to_pylist()

    def reader(self) -> Callable[[int], Any]:
        return self.values().__getitem__

    def _taken(self) -> pa.Array:
        return self.array if self.rows is None else self.array.take(from_numpy(self.rows))

    @classmethod
    def join(cls, parts: Sequence[Values]) -> Values | None:
        if any(part.array.type != parts[0].array.type for part in parts):
            return None
        return cls(pa.concat_arrays([part._taken() for part in parts]))


def as_column(array: pa.Array | Array) -> Column:
    """Numbers and lists of numbers as NumPy arrays. All else, and a row with a null, is Python."""
    if isinstance(array, np.ndarray):
        return Dense(array)
    kind = array.type.value_type if is_list(array.type) else array.type
    while pa.types.is_fixed_size_list(kind):
        kind = kind.value_type
    if kind.id in _DTYPES:
        return apart(array, _has_null(array), _arrays, Values)
    return Values(array)


def apart(
    array: pa.Array,
    is_odd: Array,
    usual: Callable[[pa.Array], Column],
    odd: Callable[[pa.Array], Column],
) -> Column:
    """A column in which the odd rows are made in another way, and change nothing for the rest."""
    if not is_odd.any():
        return usual(array)
    groups = (np.flatnonzero(~is_odd), usual), (np.flatnonzero(is_odd), odd)
    return interleave([(at, make(array.take(from_numpy(at)))) for at, make in groups if at.size])


def numpy_dtype(kind: pa.DataType) -> np.dtype[Any] | None:
    """The dtype of a type of numbers or of bools."""
    return _DTYPES.get(kind.id)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def nulls(array: pa.Array) -> Array:
    return to_numpy(array.is_null()) if array.null_count else np.zeros(len(array), bool)


def offsets(array: pa.Array) -> Rows:
    """Where each row of a list or a string starts and the last ends. Its offsets are 64-bit."""
    if pa.types.is_fixed_size_list(array.type):
        return (array.offset + np.arange(len(array) + 1)) * array.type.list_size
    if not len(array):
        return np.zeros(1, np.int64)
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)


def contents(array: pa.Array, buffer: int) -> Array:
    """One of an array's buffers, as uint8."""
    return np.frombuffer(array.buffers()[buffer] or b"", np.uint8)


# pyarrow's own conversions import pandas where it is installed, which takes a third of a second.
def to_numpy(numbers: pa.Array) -> Array:
    if pa.types.is_boolean(kind := numbers.type):
        bits = np.unpackbits(contents(numbers, 1), bitorder="little")
        return bits[numbers.offset :][: len(numbers)].view(bool)
    start, width = numbers.offset, kind.byte_width
    data = contents(numbers, 1)[start * width : (start + len(numbers)) * width]
    return np.require(data.view(_DTYPES[kind.id]), requirements="A")


def from_numpy(rows: Rows) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, data])


def _has_null(array: pa.Array) -> Array:
    """For each row, whether it is null or holds a null at any depth."""
    found = nulls(array)
    if is_list(array.type) and (inner := np.flatnonzero(_has_null(array.values))).size:
        found |= np.diff(inner.searchsorted(offsets(array))) > 0
    return found


def _stacked(array: pa.Array) -> Array:
    if not pa.types.is_fixed_size_list(array.type):
        return to_numpy(array)
    items = _stacked(array.flatten())
    return items.reshape(len(array), array.type.list_size, *items.shape[1:])


def _arrays(array: pa.Array) -> Column:
    if not pa.types.is_large_list(array.type):
        return Dense(_stacked(array))
    items, bounds = _stacked(array.values), offsets(array)
    if (lengths := np.diff(bounds)).min() == lengths.max():
        return Dense(
            items[bounds[0] : bounds[-1]].reshape(len(array), lengths[0], *items.shape[1:])
        )
    return Ragged.cut(items, bounds[:-1], bounds[1:])
