"""Digests of data and of code that are the same in every process."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, range, slice, PurePath, np.dtype)


def digest(*values: Any) -> str:
    """Hash values by content, and functions by their code and what it refers to.

    An object that shows no content counts by the name of its type.
    """
    total = hashlib.sha256()
    for chunk in _chunks(values, frozenset()):
        total.update(len(chunk).to_bytes(8, "little"))
        total.update(chunk)
    return total.hexdigest()[:32]


def sampled_rows(length: int, most: int = 256) -> list[int]:
    """Evenly spaced rows that stand for a dataset which is too large to hash whole."""
    count = min(length, most)
    return [i * (length - 1) // max(count - 1, 1) for i in range(count)]


def _chunks(value: Any, enclosing: frozenset[int]) -> Iterator[bytes | memoryview]:
    if isinstance(value, _PLAIN):
        yield ascii(value.item() if isinstance(value, np.generic) else value).encode()
    elif isinstance(value, bytes | bytearray):
        yield memoryview(value)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OT":
        yield f"{value.dtype.str}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif id(value) not in enclosing:
        contents = _contents(value)
        yield f"{type(value).__qualname__}/{len(contents)}".encode()
        enclosing |= {id(value)}
        for part in contents:
            yield from _chunks(part, enclosing)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(digest(item) for item in value)
    if isinstance(value, type | ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, captured]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
    if hasattr(value, "__dlpack__"):
        return [np.asarray(value)]
    return []
