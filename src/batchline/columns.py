"""Columns: one field of many rows.

Columns never change, and may refer to memory that users own. So `value` and `write` copy.
"""

from __future__ import annotations

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.rng import Rows
from batchline.tree import ABSENT, Marker

C = TypeVar("C", bound="Column")
Array = NDArray[Any]

_COMPILED_FROM_BYTES, _COMPILED_FROM_ROWS = 256 << 10, 64  # less is not worth loading a kernel for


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

    def reader(self) -> Callable[[int], Any]:
        """`value`, for reading most rows once each. Cheap values are all made at once."""
        return self.value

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

    def write_each(self, outs: Sequence[Array], fill: Any = 0) -> None:
        """Write to several batches, which take the rows in turn."""
        bounds = itertools.pairwise(itertools.accumulate(map(len, outs), initial=0))
        for out, (start, stop) in zip(outs, bounds, strict=True):
            self.take(slice(start, stop)).write(out, fill)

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
        return _native(self.base.dtype)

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
        return value if self._holds_scalars else value.astype(self.dtype)

    def values(self) -> list[Any]:
        return list(self.array) if self._holds_scalars else super().values()

    def reader(self) -> Callable[[int], Any]:
        return self.values().__getitem__ if self._holds_scalars else self.value

    @property
    def _holds_scalars(self) -> bool:
        return self.base.ndim == 1 and self.base.dtype.kind != "V"

    def shapes(self) -> Rows:
        return np.array([self.base.shape[1:]], np.int64).repeat(len(self), axis=0)

    def write(self, out: Array, fill: Any = 0) -> None:
        base, flags = self.base, self.base.flags
        fits = out.shape[1:] == base.shape[1:] and out.dtype == base.dtype
        # `take` would first copy the whole of any other base, and buffers `out` unless it clips.
        if self.rows is None or not (fits and flags.c_contiguous and flags.aligned):
            _place(self.array, out, fill)
        elif out.nbytes >= _COMPILED_FROM_BYTES and out.flags.c_contiguous:
            from batchline.copying import take_rows

            take_rows(base, self.rows, out)
        else:
            base.take(self.rows, axis=0, out=out, mode="clip")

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
    _is_plain: bool = True  # all are C-contiguous and of that dtype, so a kernel can copy them

    @classmethod
    def of(cls, arrays: Sequence[Array], dtype: np.dtype[Any] | None = None) -> Ragged:
        """Hold one or more arrays, which `write` casts to `dtype` (by default the first's)."""
        listed, rank = list(map(attrgetter("shape"), arrays)), arrays[0].ndim
        if listed.count(listed[0]) == len(listed):
            shapes = np.array(listed[:1], np.int64).repeat(len(listed), axis=0)
        else:
            shapes = np.fromiter(itertools.chain.from_iterable(listed), np.int64).reshape(-1, rank)
        dtype = _native(arrays[0].dtype if dtype is None else dtype)
        is_plain = all(map(attrgetter("flags.c_contiguous"), arrays))
        is_plain = is_plain and [array.dtype for array in arrays].count(dtype) == len(arrays)
        return cls(object_array(arrays), dtype, shapes, is_plain)

    @classmethod
    def cut(cls, items: Array, starts: Rows, stops: Rows) -> Ragged:
        """Stretches of one array, along its first axis."""
        shapes = np.array([items.shape], np.int64).repeat(len(starts), axis=0)
        shapes[:, 0] = stops - starts
        arrays = [items[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        is_plain = items.flags.c_contiguous and items.dtype.isnative
        return cls(object_array(arrays), _native(items.dtype), shapes, is_plain)

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def take(self, rows: Rows | slice) -> Ragged:
        return Ragged(self.arrays[rows], self._dtype, self._shapes[rows], self._is_plain)

    def value(self, row: int) -> Any:
        return self.arrays[row].astype(self._dtype)

    def shapes(self) -> Rows:
        return self._shapes

    def write(self, out: Array, fill: Any = 0) -> None:
        self.write_each([out], fill)

    def write_each(self, outs: Sequence[Array], fill: Any = 0) -> None:
        size, rank = sum(out.nbytes for out in outs), self._shapes.shape[1]
        is_large = len(self) >= (2 if size >= _COMPILED_FROM_BYTES else _COMPILED_FROM_ROWS)
        fit = (out.dtype == self._dtype and out.flags.c_contiguous for out in outs)
        if is_large and rank and self._is_plain and all(fit):
            from batchline.copying import stack_padded

            stack_padded(self.arrays, self._shapes, outs, fill)
        elif len(outs) > 1:
            super().write_each(outs, fill)
        elif (self._shapes == (out := outs[0]).shape[1:]).all():
            out[: len(self)] = self.arrays.tolist()
        elif rank == 1:
            out[...] = fill
            for row, array in enumerate(self.arrays.tolist()):
                out[row, : len(array)] = array
        else:
            for row, array in enumerate(self.arrays.tolist()):
                _place(array, out[row], fill)

    @classmethod
    def join(cls, parts: Sequence[Ragged]) -> Ragged | None:
        if len({(part.dtype, part._shapes.shape[1]) for part in parts}) > 1:
            return None
        arrays = np.concatenate([part.arrays for part in parts])
        shapes = np.concatenate([part._shapes for part in parts])
        return Ragged(arrays, parts[0].dtype, shapes, all(part._is_plain for part in parts))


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
        items = self.items.tolist()
        return items if _are_immutable(items) else list(map(_own, items))

    def reader(self) -> Callable[[int], Any]:
        return items.__getitem__ if _are_immutable(items := self.items.tolist()) else self.value

    @classmethod
    def join(cls, parts: Sequence[Objects]) -> Objects:
        return cls.of(itertools.chain.from_iterable(part.items.tolist() for part in parts))


class Fresh(Objects):
    """Values that were made for this read alone, so a batch can have them without a copy."""

    def take(self, rows: Rows | slice) -> Objects:  # type: ignore[override]
        # Rows that are taken by number may repeat, and then need copies.
        return Fresh(self.items[rows]) if isinstance(rows, slice) else super().take(rows)

    def values(self) -> list[Any]:
        return self.items.tolist()


@dataclass(frozen=True, eq=False)
class Lists(Column):
    """Python lists of integers, none of them empty. Those that are padded are never made."""

    arrays: Ragged

    def __len__(self) -> int:
        return len(self.arrays)

    def take(self, rows: Rows | slice) -> Lists:
        return Lists(self.arrays.take(rows))

    def value(self, row: int) -> Any:
        return self.arrays.arrays[row].tolist()

    def values(self) -> list[Any]:
        return list(map(np.ndarray.tolist, self.arrays.arrays))

    @classmethod
    def join(cls, parts: Sequence[Lists]) -> Lists | None:
        arrays = Ragged.join([part.arrays for part in parts])
        return None if arrays is None else Lists(arrays)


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
        items = column.items.tolist()
        is_any = Marker in set(map(type, items))
        return [row for row, item in enumerate(items) if item is ABSENT] if is_any else []
    if isinstance(column, Chain):
        return [at[row] for at, part in column.groups() for row in absent(part)]
    return []


def object_array(values: Iterable[Any]) -> Array:
    return np.fromiter(values, object)


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy compares and casts fastest where dtypes are one object, so none is made in vain."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _place(array: Array, out: Array, fill: Any) -> None:
    """Copy `array` to the start of `out` and fill the rest."""
    if array.shape != out.shape:
        if fill == 0 and out.flags.c_contiguous:
            out.reshape(-1).view(np.uint8).fill(0)  # memset, three times faster than other fills
        else:
            out[...] = fill
    out[tuple(map(slice, array.shape))] = array


_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})


def _are_immutable(values: list[Any]) -> bool:
    return _IMMUTABLE.issuperset(map(type, values))


def _own(value: Any) -> Any:
    """A copy deep enough that the usual edits in place do not reach the source."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is np.ndarray:
        return value.copy("K")
    if kind is dict:
        return {key: _own(item) for key, item in value.items()}
    if kind is tuple:
        return tuple(map(_own, value))
    if kind is list and value and type(value[0]) not in _IMMUTABLE:
        return list(map(_own, value))
    if isinstance(value, list | set | np.ndarray):
        return copy.copy(value)
    return value.clone() if hasattr(value, "__dlpack__") and hasattr(value, "clone") else value
