"""What every framework is, and the care with arrays that they share.

A tensor that shares an array's memory holds a reference to the array. That is all it takes to keep
a pooled buffer from being used again.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchline import checks, tree, workspace
from batchline.collation import as_numpy, is_array
from batchline.columns import Array
from batchline.errors import UsageError
from batchline.loader.ranks import Ranks

_PLAIN = {str, bytes, int, float, bool, type(None)}


class Framework(ABC):
    """Turns the arrays of a batch into one framework's tensors."""

    divides_batches = False  # among devices, so that each must be full

    def __init__(self, device: Any) -> None:
        if device is not None:
            raise UsageError(f'device={device!r} needs to="torch" or to="jax".')

    @abstractmethod
    def tensor(self, array: Any) -> Any:
        """An array of NumPy's, or of any framework's, as this framework's."""

    def convert(self, batch: Any) -> Any:
        return map_arrays(self.tensor, batch)

    def send(self, batch: Any) -> Callable[[], Any]:
        """Start `convert`, and give the function that ends it."""
        converted = self.convert(batch)
        return lambda: converted

    def ranks(self) -> Ranks | None:
        """The ranks that the device implies, if it does."""
        return None

    def check(self, rows: int) -> None:  # noqa: B027 - most devices take any batch
        """Refuse a batch size that the device cannot take."""

    def close(self) -> None:  # noqa: B027 - most frameworks need no thread
        """Stop any thread that `send` started."""


class NumPy(Framework):
    """The batch as it was made, with any tensors that the user's functions put in it."""

    def tensor(self, array: Any) -> Any:
        return array

    def convert(self, batch: Any) -> Any:
        return batch


class DoesNotFit(Exception):
    """An integer that a framework would wrap. `map_arrays` knows which field holds it."""


def map_arrays(function: Callable[[Any], Any], value: Any, name: tree.Key = None) -> Any:
    """Apply `function` to each array of numbers, in dicts, tuples and the lists of a `collate`."""
    if type(value) is not np.ndarray:
        if isinstance(value, list):
            is_plain = _PLAIN.issuperset(map(type, value))
            return value if is_plain else [map_arrays(function, item, name) for item in value]
        if form := tree.form_of(type(value)):
            items = value.items() if form is dict else enumerate(value)
            return tree.build(form, {key: map_arrays(function, item, key) for key, item in items})
    if not is_array(value) or not _holds_numbers(value.dtype):
        return value
    try:
        return function(value)
    except DoesNotFit as error:
        raise UsageError(f"{'The batch' if name is None else f'Field {name!r}'} {error}") from None


def on_host(array: Any) -> Array:
    """Any framework's array as NumPy's, in the machine's byte order. It may share the memory."""
    if type(array) is not np.ndarray:
        torch = sys.modules.get("torch")
        if torch and array.dtype is torch.bfloat16:
            bfloat16 = checks.installed("ml_dtypes", "A bfloat16 tensor").bfloat16
            return as_numpy(array.view(torch.int16)).view(bfloat16)
        array = as_numpy(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def shareable(array: Array, alignment: int = 1) -> Array:
    """The array if a tensor may use its memory, and otherwise a copy that it may."""
    flags = array.flags
    is_aligned = flags.aligned and (alignment == 1 or array.ctypes.data % alignment == 0)
    if is_aligned and flags.c_contiguous and flags.writeable:
        return array
    copy = workspace.empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def narrowed(array: Array, dtype: DTypeLike, remedy: str) -> Array:
    """The same integers in another dtype."""
    narrow = array.astype(dtype)
    if (is_wrapped := narrow != array).any():
        raise DoesNotFit(
            f"holds {array[is_wrapped][0]}, which does not fit {narrow.dtype}. {remedy}"
        )
    return narrow


def is_bfloat16(array: Array) -> bool:
    return array.dtype.kind == "V" and array.dtype.name == "bfloat16"


def _holds_numbers(dtype: Any) -> bool:
    """Dates and records stay with NumPy."""
    return not isinstance(dtype, np.dtype) or (dtype.kind not in "mM" and dtype.type is not np.void)
