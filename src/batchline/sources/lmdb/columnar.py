"""Databases that hold columns: `<column>_<row>_data` for each row, and `<column>_shape`."""

from __future__ import annotations

import itertools
import math
import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from batchline import checks, workspace
from batchline.columns import Array, Arrays, Column, Dense, Objects
from batchline.digest import digest, sampled_rows
from batchline.errors import DataError, Place, UsageError
from batchline.nodes import Node
from batchline.rng import Draws, Rows
from batchline.sources.lmdb.database import Database
from batchline.storage.spans import KERNEL_FROM
from batchline.table import Table

_SAMPLED_ROWS = 16
_GATHERED_FROM = 8192  # bytes in a row; py-lmdb's smaller values are copied faster than located


def shape_key(column: str) -> bytes:
    return f"{column}_shape".encode()


def row_keys(column: str, rows: Sequence[int]) -> list[bytes]:
    prefix = column.encode()
    return [b"%b_%d_data" % (prefix, row) for row in rows]


@dataclass(frozen=True)
class Numbers:
    """The dtypes of a column of arrays: in the database, and in batches."""

    stored: np.dtype[Any]
    delivered: np.dtype[Any]


Kind = Numbers | type[str] | type[bytes]


def declared(columns: Mapping[str, Any], cast: Mapping[str, Any]) -> dict[str, Kind]:
    """Check what the user says of the columns."""
    is_named = isinstance(columns, Mapping) and all(isinstance(name, str) for name in columns)
    if not is_named or not columns or not isinstance(cast, Mapping):
        raise UsageError(
            'columns and cast must give a dtype for each name, as in {"latents": "float16", '
            f'"prompts": str}}, since the database stores none. Got {columns!r} and {cast!r}.'
        )
    kinds = {name: _kind(name, dtype) for name, dtype in columns.items()}
    for name, dtype in cast.items():
        checks.field(name, kinds)
        old, new = kinds[name], _kind(name, dtype)
        is_numeric = isinstance(old, Numbers) and isinstance(new, Numbers)
        if not is_numeric or not np.can_cast(old.stored, new.delivered):  # type: ignore[union-attr]
            raise UsageError(f"cast only widens numbers, not {columns[name]!r} to {dtype!r}.")
        kinds[name] = Numbers(old.stored, new.delivered)  # type: ignore[union-attr]
    return kinds


def _kind(name: str, given: Any) -> Kind:
    try:
        dtype = np.dtype(object if given is None else given)
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "biufcSU":
        raise UsageError(f"{name!r} must be str, bytes or a dtype of numbers, not {given!r}.")
    if dtype.kind in "SU":
        return str if dtype.kind == "U" else bytes
    stored = dtype if dtype.byteorder == ">" else dtype.newbyteorder("<")
    return Numbers(stored, dtype.newbyteorder("="))


class Columnar(Node):
    def __init__(self, database: Database, kinds: Mapping[str, Kind]) -> None:
        self._database = database
        self._kinds = kinds
        self.fields = tuple(kinds)
        with database.transaction(hold=False) as transaction:
            self._shapes = {name: self._shape(transaction, name) for name in kinds}
            if len({shape[0] for shape in self._shapes.values()}) > 1:
                counts = (f"{name}_shape says {shape[0]}" for name, shape in self._shapes.items())
                cause = f"its columns differ in length: {', '.join(counts)}"
                raise DataError(cause, database.path, remedy="Write the database again.")
            for name in kinds:
                self._check_kind(transaction, name)

    def __len__(self) -> int:
        return next(iter(self._shapes.values()))[0]

    def read(self, rows: Rows, draws: Draws) -> Table:
        return Table.of({name: self._column(name, rows) for name in self._kinds})

    def locate(self, row: int) -> Place:
        return Place(self._database.path, row)

    def identity(self) -> str:
        rows = sampled_rows(len(self), _SAMPLED_ROWS)
        samples = [self._database.sample(row_keys(name, rows)) for name in sorted(self._kinds)]
        return digest(len(self), samples)

    def fingerprint(self) -> str:
        return digest(self._kinds, self._database.fingerprint())

    def _column(self, name: str, rows: Rows) -> Column:
        kind = self._kinds[name]
        if isinstance(kind, Numbers):
            return Unread(self._database, name, kind, self._shapes[name][1:], rows)
        with self._database.transaction() as transaction:
            if found := _found(self._database, transaction, name, rows):
                bounds = found.starts.tolist(), (found.starts + found.sizes).tolist()
                values = list(map(found.file.__getitem__, map(slice, *bounds)))
            else:
                values = _values(self._database, transaction, row_keys(name, rows.tolist()))
        if kind is bytes:
            return Objects.of(values)
        try:
            return Objects.of(map(bytes.decode, values))
        except UnicodeDecodeError as error:
            [key] = row_keys(name, [rows[values.index(error.object)]])
            cause = f"{key.decode()!r} is not UTF-8 text ({error})"
            raise DataError(cause, self._database.path) from None

    def _shape(self, transaction: Any, name: str) -> tuple[int, ...]:
        key = shape_key(name)
        if (value := transaction.get(key)) is None:
            was_begun = transaction.get(row_keys(name, [0])[0]) is not None
            remedy = (
                "It is written last, so the write was probably interrupted. Write it again."
                if was_begun
                else "Check the column's name. Without columns=, read_lmdb shows every key."
            )
            cause = f"the key {key.decode()!r} is missing"
            raise DataError(cause, self._database.path, remedy=remedy)
        sizes = value.split()
        if not sizes or not all(size.isdigit() and len(size) < 19 for size in sizes):
            cause = f"{key.decode()!r} must hold sizes such as '3 4 64 64', not {value[:40]!r}"
            raise DataError(cause, self._database.path)
        if int(sizes[0]) > (entries := transaction.stat()["entries"]) * 2:
            cause = (
                f"{key.decode()!r} counts {int(sizes[0]):,} rows, but there are {entries:,} keys"
            )
            raise DataError(cause, self._database.path)
        return tuple(map(int, sizes))

    def _check_kind(self, transaction: Any, name: str) -> None:
        """Refuse a dtype that fits none of a few rows. One odd row is reported in its turn."""
        kind, (_, *shape) = self._kinds[name], self._shapes[name]
        remedy = "Give the column's stored dtype in columns=."
        if isinstance(kind, Numbers):
            keys = row_keys(name, sampled_rows(len(self), 3))
            sizes = {key: len(v) for key in keys if (v := transaction.get(key)) is not None}
            if sizes and _row_bytes(kind, shape) not in sizes.values():
                cause = _misfit(*next(iter(sizes.items())), kind, shape)
                raise DataError(cause, self._database.path, remedy=remedy)
        elif shape and kind is str:
            cause = f"'{name}_shape' gives rows the shape {tuple(shape)}, so they are not text"
            raise DataError(cause, self._database.path, remedy=remedy)


@dataclass(frozen=True, eq=False)
class Unread(Arrays):
    """Arrays that are still in the database, and go from its pages straight into the batch."""

    database: Database
    name: str
    kind: Numbers
    shape: tuple[int, ...]
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.kind.delivered

    def take(self, rows: Rows | slice) -> Unread:
        return replace(self, rows=self.rows[rows])

    def shapes(self) -> Rows:
        return np.array([self.shape], np.int64).repeat(len(self), axis=0)

    @classmethod
    def join(cls, parts: Sequence[Unread]) -> Unread | None:
        if len({(part.database, part.name, part.kind) for part in parts}) > 1:
            return None
        return replace(parts[0], rows=np.concatenate([part.rows for part in parts]))

    def write(self, out: Array, fill: Any = 0) -> None:
        size, shape = _row_bytes(self.kind, self.shape), (len(self), *self.shape)
        is_same = out.shape == shape and out.dtype == self.kind.stored and out.flags.c_contiguous
        with workspace.stage("read"), self.database.transaction(views=True) as transaction:
            if out.shape == shape and self._gathered(transaction, size, out):
                return
            keys = row_keys(self.name, self.rows.tolist())
            stored = out if is_same else np.empty(shape, self.kind.stored)
            view = stored.reshape(-1).view(np.uint8).data
            try:
                # One at a time: thousands of views alive at once would bring on full collections.
                for start, value in zip(itertools.count(0, size), map(transaction.get, keys)):
                    view[start : start + size] = value
            except (TypeError, ValueError):  # it is missing, or of another size
                self._checked(transaction, keys, size)
                raise
        if not is_same:
            Dense(stored).write(out, fill)

    def _gathered(self, transaction: Any, size: int, out: Array) -> bool:
        """Whether a kernel has filled `out`."""
        found = _found(self.database, transaction, self.name, self.rows)
        if found and found.sizes.tolist().count(size) == len(self):
            addresses = found.starts + _address(found.file)
        elif size >= _GATHERED_FROM:
            values = self._checked(transaction, row_keys(self.name, self.rows.tolist()), size)
            addresses = np.array(list(map(_address, values)))
        else:
            return False
        from batchline.sources.lmdb.gather import gather

        return gather(addresses, self.kind.stored, out)

    def _checked(self, transaction: Any, keys: list[bytes], size: int) -> list[Any]:
        values = _values(self.database, transaction, keys)
        for key, value in zip(keys, values, strict=True):
            if len(value) != size:
                cause = _misfit(key, len(value), self.kind, self.shape)
                raise DataError(cause, self.database.path) from None
        return values


class _Found(NamedTuple):
    file: mmap.mmap
    starts: Rows
    sizes: Rows


def _found(database: Database, transaction: Any, name: str, rows: Rows) -> _Found | None:
    """Where the rows' values lie, unless they are few or anything is unusual."""
    if len(rows) < KERNEL_FROM or (file := database.mapped()) is None:
        return None
    from batchline.sources.lmdb.tree import find

    prefix = np.frombuffer(f"{name}_".encode(), np.uint8)
    arguments = np.frombuffer(file, np.uint8), transaction.id(), prefix, np.array(rows, np.int64)
    is_found, starts, sizes = find(*arguments)
    return _Found(file, starts, sizes) if is_found else None


def _address(buffer: Any) -> int:
    return np.frombuffer(buffer, np.uint8).ctypes.data


def _values(database: Database, transaction: Any, keys: list[bytes]) -> list[Any]:
    values = list(map(transaction.get, keys))
    for key, value in zip(keys, values, strict=True):
        if value is None:
            raise DataError(f"the key {key.decode()!r} is missing", database.path) from None
    return values


def _row_bytes(kind: Numbers, shape: Sequence[int]) -> int:
    return math.prod(shape) * kind.stored.itemsize


def _misfit(key: bytes, size: int, kind: Numbers, shape: Sequence[int]) -> str:
    return (
        f"{key.decode()!r} holds {size:,} bytes, but {kind.stored.name} of shape {tuple(shape)} "
        f"takes {_row_bytes(kind, shape):,}"
    )
