"""Checks of arguments, made when an object is built and worded alike everywhere."""

from __future__ import annotations

import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any, TypeVar

from batchline.errors import UnknownKey, UsageError

T = TypeVar("T")


def integer(name: str, value: Any, minimum: int | None = 0) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise UsageError(f"{name} must be an integer{bound}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        bounds = "" if (low, high) == (-math.inf, math.inf) else f" from {low} to {high}"
        raise UsageError(f"{name} must be a finite number{bounds}, not {value!r}.")
    return float(value)


def one_of(name: str, value: T, choices: Collection[T]) -> T:
    if value not in list(choices):
        raise UsageError(f"{name} must be one of {listed(choices)}, not {value!r}.")
    return value


def function(name: str, value: T) -> T:
    if not callable(value):
        raise UsageError(f"{name} must be callable, not {value!r}.")
    return value


def field(name: Any, fields: Collection[Any] | None) -> None:
    """Refuse a field that is not among `fields`. None stands for fields that are not known yet."""
    if fields is not None and name not in fields:
        raise UnknownKey(f"There is no field {name!r}. The fields are {listed(fields)}.")


def installed(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        message = f"{purpose} needs {error.name}. Run `pip install {package or error.name}`."
        raise ModuleNotFoundError(message, name=error.name) from None


def listed(values: Collection[Any], most: int = 12) -> str:
    shown = ", ".join(repr(value) for value in list(values)[:most])
    return shown + (f" and {len(values) - most} more" if len(values) > most else "")
