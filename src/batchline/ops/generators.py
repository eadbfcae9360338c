"""The random generators that users' code draws from: the global ones, and those that it holds."""

from __future__ import annotations

import functools
import itertools
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from batchline.columns import Array
from batchline.digest import inputs_of, is_generator, library_of

_MOST_ITEMS = 256  # of one list or dict; a longer one holds rows, and not transforms
_MOST_OBJECTS = 50_000
_COMPILED_FROM = 256  # rows; a task has so many only where they are quick to read
_LEAVES = (str, bytes, int, float, type(None), np.ndarray, np.generic, ModuleType)


class Generator(NamedTuple):
    """Any library's generator."""

    state: Callable[[], Any]
    restore: Callable[[Any], Any]
    seeding: Callable[[Array], Iterator[Any]]  # each step seeds it with the next 64 random bits


def global_generators() -> list[Generator]:
    """Those of `random`, of NumPy and, once it is imported, of torch."""
    (python, _), torch = _behind_the_modules(), torchs_default()
    return [_python(python), _legacy(np.random), *([_torch(torch)] if torch else [])]


def _behind_the_modules() -> list[Any]:
    """The generators whose methods are the functions of `random` and of `np.random`."""
    methods: Any = random.getstate, np.random.rand
    return [method.__self__ for method in methods]


def torchs_default() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def held_by(root: Any) -> list[Generator]:
    """The generators among an object's attributes, at any depth, and the variables of its code.

    Copies of an object give theirs in the same order.
    """
    # Libraries hold the global ones as their default. Holding an object keeps its id its own.
    seen = {id(each): each for each in [torchs_default(), *_behind_the_modules()]}
    found, unvisited = [], deque([root])
    while unvisited and len(seen) < _MOST_OBJECTS:
        value = unvisited.popleft()
        if id(value) in seen or issubclass(type(value), _LEAVES):
            continue
        seen[id(value)] = value
        if is_generator(value):
            found.append(_wrapped(value))
        else:
            unvisited += _parts(value)
    return found


def _parts(value: Any) -> Iterable[Any]:
    """What an object refers to. None of its own code runs, so nothing is opened or loaded."""
    kind: Any = type(value)
    if kind is FunctionType:
        return [value.__defaults__, value.__kwdefaults__, *inputs_of(value)]
    if kind is BuiltinMethodType:
        return [value.__self__]
    if issubclass(kind, type):
        is_users = not library_of(value.__module__)
        return [*value.__bases__, *(m for m in _members(value) if is_users or is_generator(m))]
    parts: list[Any] = [kind]
    for base, items in (dict, dict.values), (list, list.__iter__), (tuple, tuple.__iter__):
        if issubclass(kind, base):
            parts += itertools.islice(items(value), _MOST_ITEMS)
    for slot in _slots(kind):
        with suppress(AttributeError):
            parts.append(slot.__get__(value))
    with suppress(AttributeError):
        parts += object.__getattribute__(value, "__dict__").values()
    return parts


def _members(kind: type[Any]) -> list[Any]:
    """By name, since a class that is pickled by value comes back in another order."""
    return [vars(kind)[name] for name in sorted(vars(kind), key=str)]


@functools.lru_cache(maxsize=256)
def _slots(kind: type[Any]) -> list[Any]:
    """They also hold what a method, a property or a partial is made of."""
    return [m for base in kind.__mro__ for m in _members(base) if type(m) is MemberDescriptorType]


def _wrapped(generator: Any) -> Generator:
    if isinstance(generator, random.Random):
        return _python(generator)
    if isinstance(generator, np.random.RandomState):
        return _legacy(generator)
    return _numpy(generator) if isinstance(generator, np.random.Generator) else _torch(generator)


# These three are Mersenne Twisters, so equal seeds would give them equal draws.
def _python(generator: Any) -> Generator:
    def seeding(bits: Array) -> Iterator[Any]:
        if len(bits) < _COMPILED_FROM or type(generator) is not random.Random:
            return map(generator.seed, bits.tolist())
        from batchline.ops import twister

        return twister.seeding_python(generator, bits)

    return Generator(generator.getstate, generator.setstate, seeding)


def _legacy(generator: Any) -> Generator:
    def seeding(bits: Array) -> Iterator[Any]:
        is_global, seeds = generator is np.random, bits >> 32
        kind = type(generator.get_bit_generator() if is_global else generator._bit_generator)
        if kind is not np.random.MT19937:  # `seed` would refuse it, or leave a normal value behind
            states = (kind(seed).state for seed in seeds.tolist())
            return (generator.set_state({**state, "has_gauss": 0}) for state in states)
        if len(bits) < _COMPILED_FROM or not is_global:
            return map(generator.seed, seeds.tolist())
        from batchline.ops import twister

        return twister.seeding_numpy(seeds)

    return Generator(lambda: generator.get_state(False), generator.set_state, seeding)


def _torch(generator: Any) -> Generator:
    def seeding(bits: Array) -> Iterator[Any]:
        return map(generator.manual_seed, (bits & 0xFFFFFFFF).tolist())

    return Generator(generator.get_state, generator.set_state, seeding)


def _numpy(generator: np.random.Generator) -> Generator:
    source: Any = generator.bit_generator

    def restore(state: Any) -> None:
        source.state = state

    def seeding(bits: Array) -> Iterator[Any]:
        return map(restore, (type(source)(seed).state for seed in bits.tolist()))

    return Generator(lambda: source.state, restore, seeding)
