"""Python values as JSON and raw bytes, and back with their types. Nothing is pickled."""

from __future__ import annotations

import dataclasses
import datetime
import sys
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from batchline.collation import as_numpy, is_array
from batchline.columns import Array
from batchline.digest import digest

ALIGNMENT = 16

_PLAIN = frozenset({type(None), bool, int, float, str})
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_BYTES = {"bytes": bytes, "bytearray": bytearray}
_FROM_TEXT = (PurePath, Decimal, Fraction, UUID, complex)


class Unstorable(Exception):
    """A value of a type that has no stored form."""


class UnknownType(Exception):
    """A stored value names a class that the pipeline has not made in this run."""


class Types:
    """The classes that stored values may name: only those that fresh rows have held.

    So a file never chooses what is imported or called.
    """

    def __init__(self) -> None:
        self._by_name: dict[str, type[Any]] = {}

    def name(self, kind: type[Any]) -> str:
        self._by_name[name := f"{kind.__module__}.{kind.__qualname__}"] = kind
        return name

    def __getitem__(self, name: str) -> Any:
        if name not in self._by_name:
            raise UnknownType(name)
        return self._by_name[name]


class Writer:
    """Describes values as JSON, in which an object has one key that says what it stands for.

    Bytes and the contents of arrays are gathered in `blobs`.
    """

    def __init__(self, types: Types) -> None:
        self._types = types
        self._size = 0
        self.blobs: list[bytes] = []

    def blob(self, data: bytes) -> int:
        """Keep some bytes, and say where they start."""
        start, padding = self._size, -len(data) % ALIGNMENT
        self.blobs += data, bytes(padding)
        self._size += len(data) + padding
        return start

    def dtype(self, dtype: np.dtype[Any]) -> str:
        if dtype.kind in "OTV":
            raise Unstorable(f"an array of {dtype}")
        return dtype.str

    def value(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is list:
            return self._each(value)
        if kind is dict:
            return {"dict": [self._each(value), self._each(value.values())]}
        if kind is tuple:
            return {"tuple": self._each(value)}
        if kind in (set, frozenset):  # an order that differs between processes would change keys
            items = value if all(map(_hashes_alike, value)) else sorted(value, key=digest)
            return {kind.__name__: self._each(items)}
        if kind in _BYTES.values():
            return {kind.__name__: [self.blob(bytes(value)), len(value)]}
        if kind.__name__ == "MaskedArray" and value.mask.any():
            raise Unstorable("masked values")
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"objects": [value.shape, self._each(value.ravel().tolist())]}
        if isinstance(value, np.ndarray | np.generic) or is_array(value):
            return self._array(value)
        if hasattr(value, "getbands"):
            return self._pillow(value)
        tag, parts = _parts(value)
        return {tag: [self._types.name(kind), *self._each(parts)]}

    def _each(self, values: Any) -> list[Any]:
        return [value if type(value) in _PLAIN else self.value(value) for value in values]

    def _pillow(self, image: Any) -> Any:
        parts = [image.mode, image.size, image.getpalette(), self.value(image.tobytes())]
        if image.palette and image.palette.mode == "RGBA":
            parts.append(image.getpalette("RGBA"))
        return {"pillow": parts}

    def _array(self, value: Any) -> Any:
        is_torch = isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
        tag = "torch" if is_torch else "scalar" if isinstance(value, np.generic) else "array"
        try:
            array = as_numpy(value)
        except TypeError as error:
            raise Unstorable(f"a tensor that NumPy cannot hold ({error})") from None
        return {tag: [self.dtype(array.dtype), array.shape, self.blob(array.tobytes())]}


def _hashes_alike(value: Any) -> bool:
    """Whether its hash is the same in every process."""
    if isinstance(value, tuple | frozenset):
        return all(map(_hashes_alike, value))
    return isinstance(value, int | float | np.number) and value == value  # NaN's is its address


def _parts(value: Any) -> tuple[str, Any]:
    """How to make an instance of some class again, and from what."""
    if isinstance(value, Enum):
        return "call", [value.value]
    if isinstance(value, _FROM_TEXT):
        return "call", [str(value)]
    if isinstance(value, datetime.date | datetime.time):
        return "iso", [value.isoformat()]
    if type(value) is datetime.timedelta:
        return "call", [value.days, value.seconds, value.microseconds]
    if isinstance(value, tuple):
        return "call", value if hasattr(value, "_fields") else [list(value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return "fields", [(f.name, getattr(value, f.name)) for f in dataclasses.fields(value)]
    if hasattr(value, "items") and hasattr(value, "__setitem__"):
        return "items", value.items()
    raise Unstorable(f"a {type(value).__name__}")


def restored(described: Any, blobs: Array, types: Types) -> Any:
    """The inverse of `Writer.value`. Arrays may be views of `blobs`, which is uint8."""
    if type(described) is list:
        if _PLAIN.issuperset(map(type, described)):
            return described
        return [restored(item, blobs, types) for item in described]
    if type(described) is not dict:
        return described
    [(tag, parts)] = described.items()
    parts = restored(parts, blobs, types)
    if tag == "dict":
        return dict(zip(*parts, strict=True))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](parts)
    if tag in _BYTES:
        return _BYTES[tag](blobs[parts[0] :][: parts[1]].data)
    if tag in ("array", "scalar", "torch"):
        array = array_in(blobs, np.dtype(parts[0]), *parts[1:])
        if tag == "torch":
            import torch

            return torch.from_numpy(array.copy())
        return array[()] if tag == "scalar" else array
    if tag == "objects":
        return np.fromiter(parts[1], object).reshape(parts[0])
    if tag == "pillow":
        return _pillow_image(*parts)
    return _instance(tag, types[parts[0]], parts[1:])


def array_in(blobs: Array, dtype: np.dtype[Any], shape: list[int], start: int) -> Array:
    if dtype.hasobject:  # NumPy would take the file's bytes for pointers
        raise UnknownType(str(dtype))
    return np.ndarray(shape, dtype, blobs, start)


def _instance(tag: str, kind: Any, parts: list[Any]) -> Any:
    if tag == "call":
        return kind(*parts)
    if tag == "iso":
        return kind.fromisoformat(*parts)
    if tag == "items":
        mapping = kind()
        for key, value in parts:  # a Counter's `update` would count the pairs
            mapping[key] = value
        return mapping
    instance = object.__new__(kind)
    for name, value in parts:
        object.__setattr__(instance, name, value)
    return instance


def _pillow_image(mode: str, size: list[int], rgb: Any, data: bytes, rgba: Any = None) -> Any:
    """`rgb` and `rgba` are its palette, if it has one, without and with alpha."""
    from PIL import Image

    image = Image.frombytes(mode, (size[0], size[1]), data)
    if rgb:
        image.putpalette(rgba or rgb, "RGBA" if rgba else "RGB")
    return image
