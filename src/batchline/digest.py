"""Digests of data and of code that are the same in every process.

A pickle would not do: it depends on the order of sets and on which objects are shared, and it
holds a function's name where we need its code.
"""

from __future__ import annotations

import copyreg
import dataclasses
import dis
import functools
import hashlib
import itertools
import os
import random
import site
import sys
import sysconfig
from collections.abc import Iterator
from datetime import timezone
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_PLAIN = frozenset({type(None), bool, int, float, complex, str, range})
_BLOCK_BYTES = 16 << 20  # an array with gaps is copied this much at a time
_DEEPEST = 200  # well within the interpreter's stack


def digest(*values: Any) -> str:
    """Hash values by content. Functions and classes count by name."""
    return _Data().hash(values).hex()


def code_digest(*values: Any, with_files: bool = False) -> str:
    """Hash values by content, and functions and classes by their code and all that it refers to.

    An installed library's globals count by its version. What code reads from files is not seen,
    except that `with_files` counts the size and time of each file whose path is among the values.
    """
    return (_CodeAndFiles if with_files else _Code)().hash(values).hex()


def is_generator(value: Any) -> bool:
    """Whether this is a random generator that can be seeded: Python's, NumPy's or torch's."""
    torch = getattr(sys.modules.get("torch"), "Generator", random.Random)
    kinds = random.Random, np.random.RandomState, np.random.Generator, torch
    return issubclass(type(value), kinds) and not issubclass(type(value), random.SystemRandom)


def sampled_rows(length: int, most: int = 256) -> list[int]:
    """Evenly spaced rows that stand for a dataset which is too large to hash whole."""
    count = min(length, most)
    return [i * (length - 1) // max(count - 1, 1) for i in range(count)]


class _Data:
    """Hashes an object by its type and the hashes of its parts."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, bytes]] = {}  # holding an object keeps its id its own

    def hash(self, value: Any, depth: int = 0) -> bytes:
        kind = type(value)
        if kind in _PLAIN or (kind in (list, tuple) and _PLAIN.issuperset(map(type, value))):
            return hashlib.sha256(ascii(value).encode()).digest()[:16]
        if depth > _DEEPEST:
            return self._unknown()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"a reference to what encloses it"
            total = hashlib.sha256(kind.__qualname__.encode() + b"\0")
            for chunk in self._chunks(value, depth + 1):
                total.update(chunk)
            self._seen[id(value)] = value, total.digest()[:16]
        return self._seen[id(value)][1]

    def _unknown(self) -> bytes:
        return b""

    def _chunks(self, value: Any, depth: int) -> Iterator[bytes | memoryview]:
        if isinstance(value, bytes | bytearray | memoryview):
            yield bytes(value)
        elif type(value).__name__ == "MaskedArray":
            yield from self._chunks(np.ma.getdata(value), depth)
            if 1 in (mask := np.ma.getmaskarray(value).tobytes()):
                yield mask
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            yield f"{value.dtype}{value.shape}".encode()
            rows = np.atleast_1d(value)
            step = max(_BLOCK_BYTES // (rows[:1].nbytes or 1), 1)
            for start in range(0, len(rows), step):
                yield rows[start : start + step].ravel().view(np.uint8).data
        elif isinstance(value, set | frozenset):
            yield from sorted(self.hash(item, depth) for item in value)
        else:
            for part in self._parts(value):
                yield self.hash(part, depth)

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind is dict:
            return [list(value), list(value.values())]
        if isinstance(value, np.ndarray):
            return [value.shape, value.tolist()]
        if isinstance(value, type | FunctionType | ModuleType):
            return [getattr(value, "__qualname__", value.__name__)]
        if isinstance(value, PurePath):
            return [str(value)]
        if isinstance(value, Enum):  # how these three are pickled depends on Python's version
            return [value.value]
        if isinstance(value, Fraction | timezone):
            return [repr(value)]
        if hasattr(kind, "__dlpack__"):
            return _tensor_parts(value)
        if dataclasses.is_dataclass(value) and _package(kind.__module__) == __package__:
            return [getattr(value, f.name) for f in dataclasses.fields(value) if f.compare]
        return _state(value)


class _Code(_Data):
    """Also follows functions and classes."""

    def _unknown(self) -> bytes:
        return os.urandom(16)  # a stored result is better missed than wrongly used

    def _parts(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return [value.__code__, value.__defaults__, value.__kwdefaults__, inputs_of(value)]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, ModuleType):
            return [value.__name__, library_of(value.__name__)]
        if isinstance(value, type):
            return [value.__qualname__, library_of(value.__module__) or _members(value)]
        if isinstance(value, property):
            return [value.fget]
        if library_of(type(value).__module__) and "__wrapped__" in dir(value):
            return [value.__wrapped__]  # what a cache or a compiler adds is not behaviour
        if type(value) in (list, tuple, dict):
            return super()._parts(value)
        if is_generator(value):  # often seeded from the clock, and no stored row may depend on it
            return []
        return [type(value), *super()._parts(value)]


class _CodeAndFiles(_Code):
    """Also takes each string for the path of a file, if there is one."""

    def hash(self, value: Any, depth: int = 0) -> bytes:
        total = super().hash(value, depth)
        for item in value if type(value) in (list, tuple) else [value]:
            if type(item) is str and "." in item[-12:] and os.path.isfile(item):
                status = os.stat(item)
                total += super().hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return total


def _tensor_parts(tensor: Any) -> list[Any]:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
    try:
        return [np.asarray(tensor)]
    except TypeError:  # a dtype that NumPy lacks
        return [str(tensor.dtype), tensor.tolist()]


def _state(value: Any) -> list[Any]:
    """What pickle would store of an object, or else its attributes."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # a lock, a handle
        return [dict(getattr(value, "__dict__", {}))]
    if isinstance(recipe, str):  # it is pickled by name
        return [recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _members(kind: type[Any]) -> list[Any]:
    members = {
        name: member
        for name, member in vars(kind).items()
        if not name.startswith("__") or isinstance(member, FunctionType)
    }
    return [kind.__bases__, members]


def inputs_of(function: FunctionType) -> list[Any]:
    """The variables that a function reads from outside itself, and from users' modules."""
    code = function.__code__
    version = library_of(function.__globals__.get("__name__"))
    scope = {} if version else dict(function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            scope.pop(name, None)
    inputs: list[Any] = [version]
    for name, *attributes in _reads(code):
        value = scope.get(name)
        while attributes and isinstance(value, ModuleType) and not library_of(value.__name__):
            value = getattr(value, attributes.pop(0), None)
        inputs.append(value)
    return inputs


def _reads(code: CodeType) -> Iterator[list[str]]:
    """Each dotted name that code reads. A log that it appends to is output, and does not count."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"):
            following = itertools.takewhile(
                lambda later: later.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[index + 1 :]
            )
            name = [step.argval, *(later.argval for later in following)]
            if name[1:] != ["append"]:
                yield name
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _reads(constant)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def library_of(module: Any) -> str | None:
    """The version of the installed library that a module belongs to. None for the user's own."""
    name = _package(module)
    found = vars(sys.modules.get(name, ModuleType(name)))
    places = [found["__file__"]] if found.get("__file__") else found.get("__path__", ())
    is_library = name in (__package__, *sys.builtin_module_names) or any(map(_is_installed, places))
    return f"{name} {found.get('__version__')}" if is_library and name != "__main__" else None


@functools.cache
def _is_installed(path: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return any(Path(path).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)
