"""Rows as serialized Examples.

On the wire, nearly all of an Example is bytes behind a tag and a length, and joining those costs a
fraction of building protobuf's objects. The lists of integers are protobuf's work.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from batchline.collation import as_numpy, is_array
from batchline.columns import Array
from batchline.errors import DataError
from batchline.storage.examples import example_class
from batchline.writers.fields import flat_fields

# The numbers of fields, as in `storage/examples.py`. That of a repeated field is always 1.
_CONTEXT, _FEATURE_LISTS = 1, 2
_KEY, _VALUE = 1, 2
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_SCALARS = frozenset({int, float, str, bytes})
_INT64, _FLOAT32 = np.dtype("<i8"), np.dtype("<f4")


class Feature(bytes):
    """A value that is serialized already."""


def serialized(row: Any) -> bytes:
    """An Example, or a SequenceExample if the row has feature lists."""
    features, lists = [], []
    for name, value in sorted(flat_fields(row).items()):
        if type(value) is Feature:
            features.append(_entry(name, value))
        elif isinstance(value, list) and _has_steps(value):
            lists.append(_entry(name, _repeated([_feature(name, step) for step in value])))
        elif value is not None:
            features.append(_entry(name, _feature(name, value)))
    context = _field(_CONTEXT, b"".join(features))
    return context + _field(_FEATURE_LISTS, b"".join(lists)) if lists else context


def features_of(rows: Array) -> list[Feature]:
    """A feature for each row of an array of numbers."""
    flat = _numbers("", rows).reshape(len(rows), rows[:1].size)
    return list(map(Feature, map(_number_list, flat)))


def _has_steps(values: list[Any]) -> bool:
    return not _SCALARS.issuperset(map(type, values)) and any(map(_is_step, values))


def _is_step(item: Any) -> bool:
    if isinstance(item, list):
        return any(isinstance(value, str | bytes) for value in item)
    return is_array(item) and len(item.shape) > 0


def _feature(name: str, value: Any) -> bytes:
    if isinstance(value, np.ndarray) and not is_array(value):
        value = value.ravel().tolist()
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, (str, bytes, bytearray)) for item in values):
        return _number_list(_numbers(name, value))
    strings = [item.encode() if isinstance(item, str) else item for item in values]
    return _field(_BYTES_LIST, _repeated(strings)) if strings else b""  # an empty list has no kind


def _numbers(name: str, value: Any) -> Array:
    """The value as flat int64 or float32."""
    try:
        given = (as_numpy(value) if is_array(value) else np.asarray(value)).ravel()
    except ValueError:  # lists of unequal lengths
        given = np.array([None])
    if given.dtype.kind not in "biuf":
        cause = f"field {name!r} holds {value!r:.40}, which is not numbers, text or bytes"
        raise DataError(cause, remedy="Convert the field with map, or select the others.")
    if given.dtype in (_INT64, _FLOAT32):
        return given
    if isinstance(value, list) and given.dtype == np.float64 and given.max(initial=0) >= 2**63:
        largest = np.asarray(value, object).max()
        if isinstance(largest, int):  # NumPy makes floats of integers that no one dtype holds
            raise DataError(f"field {name!r} holds {largest}, which int64 cannot hold")
    is_float = given.dtype.kind == "f"
    with np.errstate(over="ignore"):
        stored = given.astype(_FLOAT32 if is_float else _INT64)
    if (lost := np.isinf(stored) & np.isfinite(given) if is_float else stored != given).any():
        raise DataError(f"field {name!r} holds {given[lost][0]}, which {stored.dtype} cannot hold")
    return stored


def _number_list(numbers: Array) -> bytes:
    if numbers.dtype.kind == "f":  # a list of floats is one string of their bytes
        return _field(_FLOAT_LIST, _field(1, numbers.tobytes()) if numbers.size else b"")
    return _field(_INT64_LIST, _int64_list()(value=numbers.tolist()).SerializeToString())


def _entry(name: str, value: bytes) -> bytes:
    """One of a map from names."""
    return _entry_head(name, len(value)) + value


@functools.lru_cache(4096)
def _entry_head(name: str, length: int) -> bytes:
    start = _field(_KEY, name.encode()) + _head(_VALUE, length)
    return _head(1, len(start) + length) + start


def _repeated(values: list[bytes]) -> bytes:
    return b"".join([_field(1, value) for value in values])


def _field(number: int, contents: bytes) -> bytes:
    return _head(number, len(contents)) + contents


@functools.lru_cache(4096)
def _head(number: int, length: int) -> bytes:
    """A field's tag, and its length in groups of seven bits."""
    head = [number << 3 | 2]
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length])


@functools.cache
def _int64_list() -> Any:
    return type(example_class()().context.feature[""].int64_list)
