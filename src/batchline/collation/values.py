"""Which Python values become arrays, and of which dtype. Promotion never loses a value."""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from batchline.columns import Array, Arrays, Column, Dense, Objects, Ragged
from batchline.errors import UsageError

_PYTHON_DTYPES = {bool: np.bool_, int: np.int64, float: np.float32, complex: np.complex64}
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53
_STACKED_UP_TO = 4096  # bytes in a row; smaller ones are worth one copy, to be gathered faster


class Mismatch(Exception):
    """One of some values does not go with the others. The caller knows its field and its row."""

    def __init__(self, index: int, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.index, self.problem, self.remedy = index, problem, remedy


def is_array(value: Any) -> bool:
    """Whether this is an array of numbers, from NumPy or from any framework."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSTU"
    return hasattr(value, "__array__") and hasattr(value, "dtype") and hasattr(value, "shape")


def as_numpy(array: Any) -> Array:
    """The same memory as a NumPy array."""
    if type(array) is np.ndarray:
        return array
    return np.asarray(array.detach() if hasattr(array, "detach") else array)


def with_tuples(rows: Sequence[Any]) -> Sequence[Any]:
    """The rows, with each one like `[image, label]` as the tuple that it stands for."""
    if list not in set(map(type, rows)):
        return rows
    return [tuple(row) if _is_list_of_fields(row) else row for row in rows]


def _is_list_of_fields(row: Any) -> bool:
    return type(row) is list and any(is_array(value) and value.ndim for value in row)


def column_of(name: str, values: Any) -> Column:
    """A column of a user's array, tensor or list. An array is not copied, and a list is."""
    if type(values).__name__ == "MaskedArray" and values.mask.any():
        raise UsageError(f"{name} has masked values, which a batch cannot hold. Use its filled().")
    if hasattr(values, "__array__"):
        try:
            values = as_numpy(values)
        except TypeError as error:
            raise UsageError(f"{name} must be on the CPU, in a dtype of NumPy's: {error}") from None
        if values.ndim == 0:
            raise UsageError(f"{name} must have a value for each row, not be the scalar {values}.")
        if is_array(values):
            return Dense(values)
        if values.ndim == 1 and values.dtype != object:
            return Objects(values)
        values = values.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise UsageError(
            f"{name} must be an array, a tensor or a list, not {type(values).__name__}."
        )
    kinds = set(map(type, values))
    try:
        arrays = as_arrays(values, kinds)
    except Mismatch:  # a filter or a function may yet mend these rows; if not, collation says so
        arrays = None
    if arrays and arrays.dtype == np.float32 and kinds <= {int, float}:
        return Objects.of(map(float, values))  # functions see every digit; only batches are rounded
    if isinstance(arrays, Ragged) and arrays.arrays[0].nbytes <= _STACKED_UP_TO:
        return (
            Dense(np.array(arrays.arrays.tolist(), arrays.dtype))
            if is_uniform(arrays.shapes())
            else arrays
        )
    return arrays or Objects.of(values)


def is_uniform(shapes: Array) -> bool:
    return shapes.size == 0 or shapes[1:].tobytes() == shapes[:-1].tobytes()


def convert_alike(values: Sequence[Any], kinds: set[type], *, lists_too: bool) -> bool:
    """Whether any of these values would get the dtype, or the fields, that all get together."""
    if len(kinds) > 1 or (lists_too and isinstance(values[0], list | tuple)):
        return False
    if isinstance(values[0], Mapping):
        return len(set(map(tuple, values))) == 1
    has_dtypes = isinstance(values[0], np.ndarray | np.generic) or is_array(values[0])
    return not has_dtypes or len(_dtypes(values)) == 1


def _dtypes(arrays: Sequence[Any]) -> set[Any]:
    dtypes = list(map(attrgetter("dtype"), arrays))
    return {dtypes[0]} if dtypes.count(dtypes[0]) == len(dtypes) else set(dtypes)  # hashing is slow


def as_arrays(values: Sequence[Any], kinds: set[type], *, lists_too: bool = False) -> Arrays | None:
    """The values, of those types, as a column of arrays. None if they are not numbers."""
    examples = (
        values[-1:]
        if len(kinds) == 1
        else dict(zip(map(type, values), values, strict=True)).values()
    )

    def is_numeric(value: Any) -> bool:
        is_sequence = lists_too and isinstance(value, list | tuple)
        return is_sequence or isinstance(value, int | float | complex) or is_array(value)

    numeric = [is_numeric(example) for example in examples]
    if not any(numeric):
        return None
    if not all(numeric):
        require_alike(values, is_numeric, _described, "Give every row a number, or none.")
    if all(issubclass(kind, int | float | complex | np.generic) for kind in kinds):
        return Dense(_scalars(values, kinds))
    arrays = values if kinds == {np.ndarray} else _converted(values)
    dtypes = _dtypes(arrays)
    if any(dtype.kind in "OSTU" for dtype in dtypes):
        return None
    dtype = _common_dtype(values, dtypes)
    if len(set(map(attrgetter("ndim"), arrays))) > 1:
        require_alike(arrays, np.ndim, lambda a: f"has shape {a.shape}", "Give all rows one rank.")
    return Ragged.of(arrays, dtype)


def require_alike(
    values: Sequence[Any],
    measure: Callable[[Any], Any],
    describe: Callable[[Any], str],
    remedy: str,
) -> None:
    """Raise a Mismatch unless `measure` is the same for all values. The rarest takes the blame."""
    measures = [measure(value) for value in values]
    if len(kinds := Counter(measures)) > 1:
        (usual, _), *_, (odd, _) = kinds.most_common()
        usual, odd = measures.index(usual), measures.index(odd)
        problem = f"{describe(values[odd])}, but in another row it {describe(values[usual])}"
        raise Mismatch(odd, problem, remedy)


def _described(value: Any) -> str:
    return "is None" if value is None else f"is of type {type(value).__name__}"


def _scalars(values: Sequence[Any], kinds: set[type]) -> Array:
    dtypes = {_scalar_dtype(kind, values) for kind in kinds}
    dtype = _common_dtype(values, dtypes)
    try:
        with np.errstate(over="raise"):
            return np.array(values, dtype)
    except (OverflowError, FloatingPointError):
        sizes = [abs(value) if abs(value) < math.inf else 0 for value in values]
        index = sizes.index(max(sizes))
        problem = f"holds {values[index]}, which does not fit {dtype}"
        raise Mismatch(index, problem, "Give it as a NumPy value of a wider dtype.") from None


def _scalar_dtype(kind: type[Any], values: Sequence[Any]) -> np.dtype[Any]:
    if issubclass(kind, np.datetime64 | np.timedelta64 | np.void):  # the type is not the dtype
        return np.asarray([value for value in values if type(value) is kind]).dtype
    if issubclass(kind, np.generic):
        return np.dtype(kind)
    return next(np.dtype(dtype) for base, dtype in _PYTHON_DTYPES.items() if issubclass(kind, base))


def _converted(values: Sequence[Any]) -> list[Array]:
    """Each value as an array. An empty list takes its dtype and rank from the others."""
    arrays = []
    for index, value in enumerate(values):
        try:
            arrays.append(as_numpy(value) if is_array(value) else _listed(value))
        except Mismatch as mismatch:
            raise Mismatch(index, mismatch.problem, mismatch.remedy) from None
        except (TypeError, ValueError) as error:
            remedy = "Give it as a rectangular array on the CPU, in a dtype of NumPy's."
            raise Mismatch(index, f"cannot be made an array ({error})", remedy) from None
    telling = [array.size > 0 or is_array(v) for array, v in zip(arrays, values, strict=True)]
    if all(telling) or not any(telling):
        return arrays
    model = arrays[telling.index(True)]
    empty = np.empty((0, *model.shape[1:]), model.dtype)
    return [array if tells else empty for array, tells in zip(arrays, telling, strict=True)]


def _listed(value: Any) -> Array:
    """Numbers in lists, with the dtype that they would have as rows."""
    if isinstance(value, list | tuple) and value and type(value[0]) is int:
        with suppress(struct.error):  # several times as fast as NumPy, if all of them fit
            return np.frombuffer(struct.pack(f"{len(value)}q", *value), np.int64)
    array = np.asarray(value)
    if not array.size:
        return array.astype(np.int64)
    if array.dtype.kind in "iOSU":
        return array
    while isinstance(value, list | tuple) and isinstance(value[0], list | tuple):
        value = [item for part in value for item in part]
    flat = value if isinstance(value, list | tuple) else [value]
    return array if np.ndim(flat[0]) else _scalars(flat, set(map(type, flat))).reshape(array.shape)


def _common_dtype(values: Sequence[Any], dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    remedy = "Give all rows one dtype."
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        require_alike(values, _dtype_of, lambda value: f"is {_dtype_of(value)}", remedy)
    common = np.result_type(*dtypes)
    if common.kind not in "fc":
        return common
    sizes = list(map(_largest_integer, values))
    if max(sizes) > _EXACT_IN_FLOAT64:
        problem = f"holds integers that other rows' {common} would round"
        raise Mismatch(sizes.index(max(sizes)), problem, remedy)
    # A whole number among Python floats, as JSON gives them, is no reason for float64.
    if max(sizes) <= _EXACT_IN_FLOAT32 and not any(map(is_array, values)):
        return np.result_type(*(dtype for dtype in dtypes if dtype.kind in "fc"), np.float32)
    return common


def _dtype_of(value: Any) -> np.dtype[Any]:
    return as_numpy(value).dtype


def _largest_integer(value: Any) -> int:
    if isinstance(value, int | float):
        return abs(value) if isinstance(value, int) else 0
    array = as_numpy(value)
    if array.dtype.kind not in "iu" or not array.size:
        return 0
    return max(int(array.max()), -int(array.min()))
