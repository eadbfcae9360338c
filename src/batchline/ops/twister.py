"""What `random.seed` does, for many rows at once.

It takes 2,000 steps that each wait for the last, which is longer than most rows in memory take to
read. Side by side the same steps are ten times as fast, and each state is then copied into place.
"""

from __future__ import annotations

import ctypes
import functools
import random
from collections.abc import Iterator

import numpy as np

from batchline.columns import Array
from batchline.jit import kernel

_WORDS = 624
_TOGETHER = 64  # rows


def seeding(generator: random.Random, seeds: Array) -> Iterator[None]:
    """Each step is `generator.seed(seed)`, with the next of the uint64 seeds."""
    if not _is_laid_out_as_expected():
        yield from map(generator.seed, seeds.tolist())
        return
    memory = _memory_of(generator)
    for first in range(0, len(seeds), _TOGETHER):
        for state in _states(seeds[first : first + _TOGETHER].copy()):
            memory[:], generator.gauss_next = state, None  # type: ignore[attr-defined]
            yield


def _memory_of(generator: random.Random) -> Array:
    """CPython's fields: how many of the words are used up, and the words."""
    address = id(generator) + object.__basicsize__
    return np.asarray((ctypes.c_uint32 * (1 + _WORDS)).from_address(address))


@functools.cache
def _is_laid_out_as_expected() -> bool:
    [state], example = _states(np.array([2**40], np.uint64)), random.Random(2**40)
    has_room = random.Random.__basicsize__ >= object.__basicsize__ + state.nbytes
    return has_room and np.array_equal(_memory_of(example), state)


@kernel
def _states(seeds: Array) -> Array:
    """The Mersenne Twister's seeding from a key of one or two words."""
    rows = len(seeds)
    keys, last = np.empty((2, rows), np.uint32), np.empty(rows, np.uint32)
    for row in range(rows):
        low, high = np.uint32(seeds[row]), np.uint32(seeds[row] >> np.uint64(32))
        keys[0, row], keys[1, row], last[row] = low, high + 1 if high else low, 19650218

    words, word = np.empty((_WORDS, rows), np.uint32), np.uint32(19650218)
    for at in range(1, _WORDS):
        word = np.uint32(1812433253 * (word ^ word >> 30) + at)
        for row in range(rows):
            words[at, row] = word
    for step in range(2 * _WORDS - 1):
        at, is_keyed = step % (_WORDS - 1) + 1, step < _WORDS
        factor = np.uint32(1664525 if is_keyed else 1566083941)
        for row in range(rows):
            mixed = words[at, row] ^ np.uint32(np.uint32(last[row] ^ last[row] >> 30) * factor)
            added = keys[step % 2, row] if is_keyed else np.uint32(-at)
            words[at, row] = last[row] = np.uint32(mixed + added)

    states = np.empty((rows, 1 + _WORDS), np.uint32)
    for row in range(rows):
        states[row, 0], states[row, 1] = _WORDS, 1 << 31
        for at in range(1, _WORDS):
            states[row, 1 + at] = words[at, row]
    return states
