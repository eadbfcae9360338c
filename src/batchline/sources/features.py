"""Features of TFRecord examples, and the columns that they become."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from batchline.columns import Array, Column, Dense, Objects, Ragged, object_array
from batchline.errors import DataError, UsageError
from batchline.rng import Rows
from batchline.storage.examples import KINDS

_NAMES = {bytes: "bytes", str: "str", float: "float32", int: "int64", "string": "bytes"}
_MANY = 100  # numbers in a row, from which NumPy takes them from protobuf faster than a list


@dataclass(frozen=True)
class Feature:
    """How to read one feature of a TFRecord example.

    Attributes:
        dtype: `bytes`, `str` (decoded as UTF-8), or a NumPy dtype. Integers and bools come from an
            int64 list and must fit; floats come from a float list.
        shape: The shape of a row's value, in which one size may be -1. For a SequenceExample's
            feature list, the first axis counts the steps. Bytes and text come as nested lists.
        default: The value where the feature is missing or empty; a scalar fills a fixed shape.
            Without it, such a feature is empty if the shape has a -1, and otherwise an error.
    """

    dtype: Any
    shape: tuple[int, ...] = ()
    default: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype))
        shape: Any = (self.shape,) if isinstance(self.shape, Integral) else self.shape
        is_sizes = isinstance(shape, Sequence) and all(
            isinstance(size, Integral) and (int(size) > 0 or size == -1) for size in shape
        )
        if not is_sizes or list(shape).count(-1) > 1:
            raise UsageError(f"shape must hold positive sizes and at most one -1, not {shape!r}.")
        object.__setattr__(self, "shape", tuple(map(int, shape)))
        try:
            self._default_values  # noqa: B018 - check it now
        except (ValueError, TypeError, AttributeError) as error:
            message = f"default {self.default!r} is not {self.dtype} of shape {self.shape}."
            raise UsageError(message) from error

    @cached_property
    def kind(self) -> str:
        """The list of a `tf.train.Feature` that holds such values."""
        if self.dtype in ("bytes", "str"):
            return "bytes_list"
        return "float_list" if np.dtype(self.dtype).kind == "f" else "int64_list"

    @property
    def may_be_empty(self) -> bool:
        """Whether a row that lacks this feature just has no values."""
        return -1 in self.shape and self.default is None

    @cached_property
    def _unit(self) -> int:
        return abs(math.prod(self.shape))

    @cached_property
    def _default_values(self) -> list[Any]:
        if self.default is None:
            return []
        if self.kind == "bytes_list":
            flat = np.array(self.default, object).ravel().tolist()
            values = [value if isinstance(value, bytes) else value.encode() for value in flat]
        else:
            given = np.ravel(self.default)
            values = given.astype(
                KINDS[self.kind], casting="same_kind" if given.size else "unsafe"
            ).tolist()
        values *= self._unit if np.ndim(self.default) == 0 else 1
        self._check_count("", len(values))
        return values

    def column(self, name: str, contexts: list[Any], lists: list[Any]) -> Column:
        """This feature of each example, given their maps of features and of feature lists."""
        kind = self.kind
        rows: list[Any] = [
            getattr(context[name], kind).value if name in context else None for context in contexts
        ]
        for i, row in enumerate(rows):
            if not row:
                rows[i] = self._unusual(name, contexts[i], lists[i])
        counts = np.fromiter(map(len, rows), np.int64)
        if kind == "bytes_list":
            return self.shaped(name, [value for row in rows for value in row], counts)
        if counts.mean() >= _MANY:
            numbers = np.concatenate([np.array(row, KINDS[kind]) for row in rows])
        else:
            numbers = np.array([value for row in rows for value in row[:]], KINDS[kind])
        return self.shaped(name, numbers, counts)

    def shaped(self, name: str, values: Any, counts: Rows) -> Column:
        """A column of all rows' stored values, which lie end to end, `counts` to a row."""
        for count in (distinct := set(counts.tolist())):
            self._check_count(name, count)
        if self.kind == "bytes_list":
            return Objects.of(self._strings(name, values, counts))
        numbers = self._cast(name, values)
        if len(distinct) == 1:
            return Dense(numbers.reshape(len(counts), *self._shape_of(counts[0])))
        if self.shape[0] == -1:
            stops = (counts // self._unit).cumsum()
            return Ragged.cut(numbers.reshape(self.shape), stops - counts // self._unit, stops)
        return Ragged.of([row.reshape(self._shape_of(len(row))) for row in _cut(numbers, counts)])

    def steps(self, name: str, lists: Any) -> list[Any]:
        """The values of each step of a feature list."""
        steps = lists[name].feature if name in lists else ()
        return [self._values(name, step) for step in steps]

    def _unusual(self, name: str, context: Any, lists: Any) -> list[Any]:
        """The values of a feature that is missing, empty, of another kind, or a feature list."""
        is_present = name in context
        values = self._values(name, context[name]) if is_present else []
        if not is_present and (steps := self.steps(name, lists)):
            each = math.prod(self.shape[1:])
            if len(sizes := set(map(len, steps))) > 1 or (each > 0 and sizes != {each}):
                raise DataError(
                    f"feature list {name!r} has steps of {sorted(sizes)} values, which do not "
                    f"make the shape {self.shape}"
                )
            values = [value for step in steps for value in step]
        if not (values or is_present or self.default is not None or -1 in self.shape):
            names = ", ".join(map(repr, sorted([*context, *lists])[:20])) or "none"
            remedy = "Correct its name, or give its Feature a default."
            raise DataError(f"feature {name!r} is missing; the record has {names}", remedy=remedy)
        return values or self._default_values

    def _values(self, name: str, feature: Any) -> list[Any]:
        if (kind := feature.WhichOneof("kind")) not in (self.kind, None):
            cause = f"feature {name!r} holds {KINDS[kind]}, not {KINDS[self.kind]}"
            raise DataError(cause, remedy="Give its Feature the dtype that the file has.")
        return getattr(feature, self.kind).value[:]

    def _check_count(self, name: str, count: int) -> None:
        if count % self._unit if -1 in self.shape else count != self._unit:
            cause = f"feature {name!r} has {count} values, which do not make the shape {self.shape}"
            raise DataError(cause)

    def _shape_of(self, count: int) -> list[int]:
        return [count // self._unit if size == -1 else size for size in self.shape]

    def _cast(self, name: str, numbers: Array) -> Array:
        stored = KINDS[self.kind]
        with np.errstate(over="ignore"):
            cast = numbers.astype(self.dtype, copy=False)
        if cast is not numbers:
            lost = cast != numbers if stored == "int64" else np.isinf(cast) & np.isfinite(numbers)
            if lost.any():
                cause = f"feature {name!r} holds {numbers[lost][0]}, which {self.dtype} cannot hold"
                raise DataError(cause)
        return cast

    def _strings(self, name: str, values: list[Any], counts: Rows) -> list[Any]:
        if self.dtype == "str":
            try:
                values = list(map(bytes.decode, values))
            except UnicodeDecodeError as error:
                cause = f"feature {name!r} is not UTF-8 text"
                raise DataError(cause, remedy="Read it as bytes.") from error
        if len(self.shape) < 2:
            return _cut(values, counts) if self.shape else values
        rows = _cut(values, counts)
        return [object_array(row).reshape(self._shape_of(len(row))).tolist() for row in rows]


def _cut(values: Any, counts: Rows) -> list[Any]:
    bounds = itertools.pairwise(itertools.accumulate(counts.tolist(), initial=0))
    return [values[start:stop] for start, stop in bounds]


def _dtype_name(dtype: Any) -> str:
    name = _NAMES.get(dtype, dtype) if isinstance(dtype, type | str) else dtype
    if isinstance(name, str) and name in ("bytes", "str"):
        return name
    with suppress(TypeError):
        if name is not None and np.dtype(name).kind in "biuf":
            return str(np.dtype(name).name)
    raise UsageError(f'dtype must be bytes, str or a number\'s, such as "int64", not {dtype!r}.')
