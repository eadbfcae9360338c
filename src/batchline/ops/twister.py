"""What `random.seed` and `np.random.seed` do, for many rows at once.

Both fill a Mersenne Twister in steps that each wait for the last, which takes longer than reading
most rows from memory. Side by side the same steps are ten times as fast, and each state is then
copied into place. Where a generator is not laid out as expected, its own `seed` does the work.
"""

from __future__ import annotations

import ctypes
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from batchline.columns import Array
from batchline.jit import helper, kernel

_WORDS = 624
_STATE_BYTES = 4 * (_WORDS + 1)  # with the count of those that are used up
_TOGETHER = 64  # rows


def seeding_python(generator: random.Random, seeds: Array) -> Iterator[None]:
    """Each step is `generator.seed(seed)`, with the next of the uint64 seeds."""
    if not _is_laid_out_as_expected():
        yield from map(generator.seed, seeds.tolist())
        return
    memory = _python_memory(generator)
    for state in _each(_python_states, seeds):
        memory[:], generator.gauss_next = state, None  # type: ignore[attr-defined]
        yield


def seeding_numpy(seeds: Array) -> Iterator[None]:
    """Each step is `np.random.seed(seed)`, with the next of the seeds, which have 32 bits."""
    source = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if type(source) is not np.random.MT19937 or not _is_laid_out_as_expected():
        yield from map(np.random.seed, seeds.tolist())
        return
    memory = _numpy_memory(source)
    first_word, latest = memory.cast("I"), None
    for seed, state in zip(seeds.tolist(), _each(_numpy_states, seeds), strict=True):
        if first_word[0] == latest:
            memory[:] = state
        else:  # it has been drawn from, and may hold a normal value that only `seed` can clear
            np.random.seed(seed)
        latest = seed
        yield


def _each(states_of: Callable[[Array], Array], seeds: Array) -> Iterator[memoryview]:
    for first in range(0, len(seeds), _TOGETHER):
        states = states_of(seeds[first : first + _TOGETHER].copy()).data.cast("B")
        for at in range(0, len(states), _STATE_BYTES):
            yield states[at : at + _STATE_BYTES]


def _python_memory(generator: random.Random) -> memoryview:
    return _memory_at(id(generator) + object.__basicsize__)


def _numpy_memory(source: np.random.MT19937) -> memoryview:
    return _memory_at(source.ctypes.state_address)


def _memory_at(address: int) -> memoryview:
    return memoryview((ctypes.c_char * _STATE_BYTES).from_address(address)).cast("B")


@functools.cache
def _is_laid_out_as_expected() -> bool:
    seeds, python, numpy = np.array([7], np.uint64), random.Random(7), np.random.MT19937()
    np.random.RandomState(numpy).seed(7)
    return (
        random.Random.__basicsize__ >= object.__basicsize__ + _STATE_BYTES
        and _python_memory(python) == _python_states(seeds).tobytes()
        and _numpy_memory(numpy) == _numpy_states(seeds).tobytes()
    )


@kernel
def _numpy_states(seeds: Array) -> Array:
    return _laid_out(_from_one_word(seeds), 0)


@kernel
def _python_states(seeds: Array) -> Array:
    """The Mersenne Twister's seeding from a key of one or two words."""
    rows = len(seeds)
    words, keys = _from_one_word(np.full_like(seeds, 19650218)), np.empty((2, rows), np.uint32)
    for row in range(rows):
        low, high = np.uint32(seeds[row]), np.uint32(seeds[row] >> np.uint64(32))
        keys[0, row], keys[1, row] = low, high + 1 if high else low
    last = words[0]
    for step in range(2 * _WORDS - 1):
        at, is_keyed = step % (_WORDS - 1) + 1, step < _WORDS
        factor = np.uint32(1664525 if is_keyed else 1566083941)
        for row in range(rows):
            mixed = words[at, row] ^ _spread(last[row], factor)
            added = keys[step % 2, row] if is_keyed else np.uint32(-at)
            words[at, row] = last[row] = np.uint32(mixed + added)
    for row in range(rows):
        words[0, row] = 1 << 31
    return _laid_out(words, 1)


@helper
def _from_one_word(seeds: Array) -> Array:
    """uint32 [words, rows]."""
    words, last = np.empty((_WORDS, len(seeds)), np.uint32), np.empty(len(seeds), np.uint32)
    for row in range(len(seeds)):
        words[0, row] = last[row] = np.uint32(seeds[row])
    for at in range(1, _WORDS):
        for row in range(len(seeds)):
            words[at, row] = last[row] = np.uint32(_spread(last[row], np.uint32(1812433253)) + at)
    return words


@helper
def _spread(word: Any, factor: Any) -> Any:
    return np.uint32(np.uint32(word ^ (word >> 30)) * factor)


@helper
def _laid_out(words: Array, first: int) -> Array:
    """A state for each row, with its words from `first` on, and the count before or after them."""
    states = np.empty((words.shape[1], _WORDS + 1), np.uint32)
    for row in range(len(states)):
        states[row, 0] = states[row, _WORDS] = _WORDS
        for at in range(_WORDS):
            states[row, np.uint64(first + at)] = words[at, row]
    return states
