"""Columns: one field of many rows.

Columns never change, and may refer to memory that users own. So `value` and `write` copy.
"""

from __future__ import annotations

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.rng import Rows
from batchline.tree import ABSENT

C = TypeVar("C", bound="Column")
Array = NDArray[Any]

_COMPILED_FROM = 256 << 10  # bytes; smaller batches are not worth loading a kernel for


class Column(ABC):
    """One field of many rows."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self: C, rows: Rows | slice) -> C:
        """Those rows, without touching their contents."""

    @abstractmethod
    def value(self, row: int) -> Any:
        """One row's value, which the caller may change."""

    def values(self) -> list[Any]:
        return [self.value(row) for row in range(len(self))]

    def thumbnail(self, row: int, side: int) -> bytes | None:
        """One row as a PNG of at most `side` pixels each way, if this column holds images."""
        return None

    @classmethod
    def join(cls: type[C], parts: Sequence[C]) -> C | None:
        """The parts end to end, or None if one column of this kind cannot hold them."""
        return None


class Arrays(Column):
    """A column of arrays with one dtype and one rank, which can be written into a batch."""

    is_costly: ClassVar[bool] = False  # writing computes, so even a small batch is worth sharing

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def shapes(self) -> Rows:
        """int64 [rows, rank]."""

    @abstractmethod
    def write(self, out: Array, fill: Any = 0) -> None:
        """Put each row at the start of `out[row]`, and `fill` wherever it does not reach."""

    def value(self, row: int) -> Any:
        one = self.take(slice(row, row + 1))
        out = np.empty((1, *one.shapes()[0]), self.dtype)
        one.write(out)
        return out[0]


@dataclass(frozen=True, eq=False)
class Dense(Arrays):
    """Arrays of one shape: `base[rows]`. The gather waits, to go straight to the batch."""

    base: Array
    rows: Rows | None = None

    def __len__(self) -> int:
        return len(self.base if self.rows is None else self.rows)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.base.dtype.newbyteorder("=")

    @property
    def array(self) -> Array:
        """[rows, ...], to read and not to change."""
        return self.base if self.rows is None else self.base[self.rows]

    def take(self, rows: Rows | slice) -> Dense:
        if self.rows is not None:
            return Dense(self.base, self.rows[rows])
        return Dense(self.base[rows]) if isinstance(rows, slice) else Dense(self.base, rows)

    def value(self, row: int) -> Any:
        value = self.base[row if self.rows is None else self.rows.item(row)]
        is_scalar = self.base.ndim == 1 and self.base.dtype.kind != "V"
        return value if is_scalar else value.astype(self.dtype)

    def shapes(self) -> Rows:
        return np.full((len(self), self.base.ndim - 1), self.base.shape[1:], np.int64)

    def write(self, out: Array, fill: Any = 0) -> None:
        base, flags = self.base, self.base.flags
        fits = out.shape[1:] == base.shape[1:] and out.dtype == base.dtype
        # `take` would first copy the whole of any other base, and buffers `out` unless it clips.
        if self.rows is not None and fits and flags.c_contiguous and flags.aligned:
            base.take(self.rows, axis=0, out=out, mode="clip")
        else:
            _place(self.array, out, fill)

    @classmethod
    def join(cls, parts: Sequence[Dense]) -> Dense | None:
        rows = [part.rows for part in parts if part.base is parts[0].base and part.rows is not None]
        if len(rows) == len(parts):
            return Dense(parts[0].base, np.concatenate(rows))
        if len({(part.dtype, part.base.shape[1:]) for part in parts}) == 1:
            return Dense(np.concatenate([part.array for part in parts]))
        return None


@dataclass(frozen=True, eq=False)
class Ragged(Arrays):
    """Arrays of one rank whose shapes may differ."""

    arrays: Array  # of objects
    _dtype: np.dtype[Any]
    _shapes: Rows

    @classmethod
    def of(cls, arrays: Sequence[Array], dtype: np.dtype[Any] | None = None) -> Ragged:
        """Hold one or more arrays, which `write` casts to `dtype` (by default the first's)."""
        shapes = np.array([array.shape for array in arrays], np.int64)
        dtype = arrays[0].dtype if dtype is None else dtype
        return cls(object_array(arrays), dtype.newbyteorder("="), shapes)

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def take(self, rows: Rows | slice) -> Ragged:
        return Ragged(self.arrays[rows], self._dtype, self._shapes[rows])

    def value(self, row: int) -> Any:
        return self.arrays[row].astype(self._dtype)

    def shapes(self) -> Rows:
        return self._shapes

    def write(self, out: Array, fill: Any = 0) -> None:
        arrays, dtype = self.arrays.tolist(), out.dtype
        is_large = out.nbytes >= _COMPILED_FROM and out.ndim > 1 and len(arrays) > 1
        if is_large and all(a.dtype == dtype and a.flags.c_contiguous for a in [*arrays, out]):
            from batchline.copying import stack_padded

            stack_padded(self.arrays, self._shapes, out, fill)
        else:
            for row, array in enumerate(arrays):
                _place(array, out[row, ...], fill)

    @classmethod
    def join(cls, parts: Sequence[Ragged]) -> Ragged | None:
        if len({(part.dtype, part._shapes.shape[1]) for part in parts}) > 1:
            return None
        arrays = np.concatenate([part.arrays for part in parts])
        return Ragged(arrays, parts[0].dtype, np.concatenate([part._shapes for part in parts]))


@dataclass(frozen=True, eq=False)
class Objects(Column):
    """Python values as they were given. Only collation decides what they become."""

    items: Array  # of objects or of strings

    @classmethod
    def of(cls, values: Iterable[Any]) -> Objects:
        return cls(object_array(values))

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Rows | slice) -> Objects:
        return Objects(self.items[rows])

    def value(self, row: int) -> Any:
        return _own(self.items.item(row))

    def values(self) -> list[Any]:
        return [_own(item) for item in self.items.tolist()]

    @classmethod
    def join(cls, parts: Sequence[Objects]) -> Objects:
        return Objects.of(itertools.chain.from_iterable(part.items.tolist() for part in parts))


@dataclass(frozen=True, eq=False)
class Chain(Column):
    """Columns of different kinds as one. Each row stays as lazy as it was."""

    parts: Sequence[Column]
    part_of: Rows
    row_in_part: Rows

    def __len__(self) -> int:
        return len(self.part_of)

    def take(self, rows: Rows | slice) -> Chain:
        return Chain(self.parts, self.part_of[rows], self.row_in_part[rows])

    def value(self, row: int) -> Any:
        return self.parts[self.part_of[row]].value(int(self.row_in_part[row]))

    def thumbnail(self, row: int, side: int) -> bytes | None:
        return self.parts[self.part_of[row]].thumbnail(int(self.row_in_part[row]), side)

    def groups(self) -> list[tuple[Rows, Column]]:
        """Each part's place among these rows, and its rows."""
        places = {part: np.flatnonzero(self.part_of == part) for part in np.unique(self.part_of)}
        return [(at, self.parts[part].take(self.row_in_part[at])) for part, at in places.items()]


def concat(parts: Sequence[Column]) -> Column:
    """One or more columns end to end."""
    if len(parts) == 1:
        return parts[0]
    kind = type(parts[0])
    if all(type(part) is kind for part in parts) and (joined := kind.join(parts)) is not None:
        return joined
    lengths = [len(part) for part in parts]
    part_of = np.repeat(np.arange(len(parts)), lengths)
    return Chain(parts, part_of, np.concatenate([np.arange(length) for length in lengths]))


def interleave(groups: Sequence[tuple[Rows, Column]]) -> Column:
    """One column from columns that each come with the places of their rows."""
    order = np.argsort(np.concatenate([places for places, _ in groups]))
    return concat([column for _, column in groups]).take(order)


def absent(column: Column) -> list[int]:
    """The rows that lack this field, which only some rows have."""
    if isinstance(column, Objects) and column.items.dtype == object:
        return [row for row, item in enumerate(column.items.tolist()) if item is ABSENT]
    if isinstance(column, Chain):
        return [at[row] for at, part in column.groups() for row in absent(part)]
    return []


def object_array(values: Iterable[Any]) -> Array:
    return np.fromiter(values, object)


def _place(array: Array, out: Array, fill: Any) -> None:
    """Copy `array` to the start of `out` and fill the rest."""
    if array.shape != out.shape:
        if fill == 0 and out.flags.c_contiguous:
            out.reshape(-1).view(np.uint8).fill(0)  # memset, three times faster than other fills
        else:
            out[...] = fill
    out[tuple(map(slice, array.shape))] = array


_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})


def _own(value: Any) -> Any:
    """A copy deep enough that the usual edits in place do not reach the source."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {key: _own(item) for key, item in value.items()}
    if kind is tuple:
        return tuple(map(_own, value))
    if kind is list and value and type(value[0]) not in _IMMUTABLE:
        return list(map(_own, value))
    if isinstance(value, list | set | np.ndarray):
        return copy.copy(value)
    return value.clone() if hasattr(value, "__dlpack__") and hasattr(value, "clone") else value
