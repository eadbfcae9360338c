"""Which Python values become arrays, and of which dtype. Promotion never loses a value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchline.columns import Array, Arrays, Column, Dense, Objects, Ragged
from batchline.errors import UsageError

_PYTHON_DTYPES = {bool: np.bool_, int: np.int64, float: np.float32, complex: np.complex64}
_EXACT_IN_FLOAT32 = 2**24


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


def column_of(name: str, values: Any) -> Column:
    """A column of a user's array, tensor or list. An array is not copied, and a list is."""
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
    try:
        return as_arrays(values) or Objects.of(values)
    except Mismatch:  # a filter or a function may yet mend these rows; if not, collation says so
        return Objects.of(values)


def as_arrays(values: Sequence[Any], *, lists_too: bool = False) -> Arrays | None:
    """The values as a column of arrays, or None if they are not numbers and stay a list."""
    examples = dict(zip(map(type, values), values, strict=True))

    def is_numeric(value: Any) -> bool:
        is_sequence = lists_too and isinstance(value, list | tuple)
        return is_sequence or isinstance(value, int | float | complex) or is_array(value)

    numeric = [is_numeric(example) for example in examples.values()]
    if not any(numeric):
        return None
    if not all(numeric):
        require_alike(values, is_numeric, _described, "Give every row a number, or none.")
    if all(issubclass(kind, int | float | complex | np.generic) for kind in examples):
        return Dense(_scalars(values))
    arrays = [as_numpy(value) if is_array(value) else _nested(value) for value in values]
    require_alike(arrays, np.ndim, lambda a: f"has shape {a.shape}", "Give all rows one rank.")
    # An empty list says nothing about the dtype.
    typed = [a for a, v in zip(arrays, values, strict=True) if a.size or is_array(v)] or arrays
    if any(array.dtype.kind in "OSTU" for array in typed):
        return None
    return Ragged.of(arrays, _common_dtype(arrays, {array.dtype for array in typed}))


def require_alike(
    values: Sequence[Any],
    measure: Callable[[Any], Any],
    describe: Callable[[Any], str],
    remedy: str,
) -> None:
    """Raise a Mismatch unless `measure` is the same for all values. The rarest takes the blame."""
    measures = [measure(value) for value in values]
    if len(kinds := dict.fromkeys(measures)) > 1:
        usual, *_, odd = (
            measures.index(k) for k in sorted(kinds, key=measures.count, reverse=True)
        )
        problem = f"{describe(values[odd])}, but in another row it {describe(values[usual])}"
        raise Mismatch(odd, problem, remedy)


def _described(value: Any) -> str:
    return "is None" if value is None else f"is of type {type(value).__name__}"


def _scalars(values: Sequence[Any]) -> Array:
    kinds = set(map(type, values))
    dtypes = {_scalar_dtype(kind, values) for kind in kinds}
    if kinds == {int, float}:
        largest = max(abs(value) for value in values if type(value) is int)
        dtypes = {np.dtype(np.float32)} if largest <= _EXACT_IN_FLOAT32 else dtypes
    dtype = _common_dtype(values, dtypes)
    try:
        with np.errstate(over="raise"):
            return np.array(values, dtype)
    except (OverflowError, FloatingPointError):
        index = max(
            range(len(values)), key=lambda i: abs(values[i]) if np.isfinite(1.0 * values[i]) else 0
        )
        problem = f"holds {values[index]}, which does not fit {dtype}"
        raise Mismatch(index, problem, "Give it as a NumPy value of a wider dtype.") from None


def _scalar_dtype(kind: type[Any], values: Sequence[Any]) -> np.dtype[Any]:
    if issubclass(kind, np.generic):
        return np.asarray([value for value in values if type(value) is kind]).dtype
    return next(np.dtype(dtype) for base, dtype in _PYTHON_DTYPES.items() if issubclass(kind, base))


def _nested(value: Any) -> Array:
    """Python numbers in lists, with the dtypes that they would have alone."""
    array = np.asarray(value, None if np.size(value) else np.int64)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _common_dtype(values: Sequence[Any], dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    remedy = "Give all rows one dtype."
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        require_alike(
            values, lambda v: np.asarray(v).dtype, lambda v: f"is {np.asarray(v).dtype}", remedy
        )
    common = np.result_type(*dtypes)
    if common.kind in "fc":  # NumPy sends 64-bit integers to float64, which may round them
        for index, array in enumerate(map(np.asarray, values)):
            if (
                array.dtype.kind in "iu"
                and array.size
                and max(int(array.max()), -int(array.min())) > 2**53
            ):
                problem = f"is {array.dtype}, with values that other rows' {common} would round"
                raise Mismatch(index, problem, remedy)
    return common
