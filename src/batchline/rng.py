"""Keyed randomness: every draw is a hash of where it is used, so no generator has state to save.

What these functions return is part of a saved run. Changing them changes users' batches.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Keys = int | NDArray[np.uint64]  # one for all rows, or a column with one for each

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15
_SORTED_UP_TO = 4096  # below this, a Feistel network has too few cells to be uniform
_ROUND_PAIRS = 3


def _mix(bits: Any) -> Any:
    """SplitMix64's finaliser, for an int or a uint64 array."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB & _MASK
    return bits ^ (bits >> 31)


@functools.lru_cache(maxsize=256)  # the same few are asked for by every task
def derive(*parts: int | str) -> int:
    """A 64-bit key that depends on every part and on their order."""
    key = 0
    for part in parts:
        word = int.from_bytes(part.encode(), "little") if isinstance(part, str) else int(part)
        key = _mix(((key ^ word) + _GOLDEN) & _MASK)
        if word > _MASK:
            key = derive(key, word >> 64)
    return key


def hashed(key: Keys, counters: NDArray[Any]) -> NDArray[np.uint64]:
    """Independent random bits for each counter."""
    return _mix(counters.astype(np.uint64) * _GOLDEN + key)


class Draws:
    """Random numbers for some rows, each row's decided by the key and its position alone.

    Successive calls give independent values.
    """

    def __init__(self, key: Keys, positions: Rows) -> None:
        self._key = key
        self._positions = positions
        self._used = 0

    def take(self, rows: Rows | slice) -> Draws:
        """The rest of this stream, for some of its rows."""
        key = self._key[rows] if isinstance(self._key, np.ndarray) else self._key
        taken = Draws(key, self._positions[rows])
        taken._used = self._used
        return taken

    def fork(self, label: int | str) -> Draws:
        """An independent stream for the same rows."""
        if not isinstance(self._key, np.ndarray):
            return Draws(derive(self._key, label), self._positions)
        keys, key_of = np.unique(self._key, return_inverse=True)
        forked = np.array([derive(key, label) for key in keys.tolist()], np.uint64)
        return Draws(forked[key_of].reshape(-1, 1), self._positions)

    def bits(self, count: int | None = None) -> NDArray[np.uint64]:
        """uint64 [rows], or [rows, count]."""
        streams = np.arange(self._used, self._used + (1 if count is None else count))
        self._used += len(streams)
        bits = hashed(hashed(self._key, streams), self._positions[:, None])
        return bits[:, 0] if count is None else bits

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, count: int | None = None
    ) -> NDArray[np.float64]:
        """float64 in [low, high), shaped like `bits(count)`."""
        values: NDArray[np.float64] = low + (self.bits(count) >> 11) * (2.0**-53 * (high - low))
        return values

    def below(self, bound: Any, count: int | None = None) -> Rows:
        """int64 in [0, bound). `bound` may differ from row to row."""
        return self.uniform(0, bound, count).astype(np.int64)


def generators(draws: Draws) -> Iterator[np.random.Generator]:
    """A NumPy Generator for each row."""
    np.random.bit_generator.ISpawnableSeedSequence.register(_Seed)
    seeds: Iterator[Any] = map(_Seed, draws.bits(4))
    return map(np.random.Generator, map(np.random.PCG64, seeds))


class _Seed:
    """Hands PCG64 bits that are random already. A SeedSequence takes far longer to mix them."""

    def __init__(self, bits: NDArray[np.uint64]) -> None:
        self._bits = bits

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        is_for_pcg = n_words == len(self._bits) and dtype is np.uint64
        return self._bits if is_for_pcg else self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[np.random.SeedSequence]:
        return self._sequence.spawn(n_children)

    @functools.cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._bits.tolist())


def permute(positions: Rows, length: int, key: int) -> Rows:
    """The values at `positions` of a uniformly random permutation of `range(length)`."""
    if length <= _SORTED_UP_TO:
        return _small_permutation(length, key)[positions]
    rows = _feistel(positions, length, key)
    # The grid has up to sqrt(length) cells too many. Walk on from those until back inside.
    while (outside := np.flatnonzero(rows >= length)).size:
        rows[outside] = _feistel(rows[outside], length, key)
    return rows


@functools.lru_cache(maxsize=16)
def _small_permutation(length: int, key: int) -> Rows:
    return np.argsort(hashed(key, np.arange(length)), kind="stable")


def _feistel(cells: Rows, length: int, key: int) -> Rows:
    """Permute a near-square grid by rotating its columns and its rows in turn, at random."""
    height, width, rotations = _rotations(length, key)
    y, x = np.divmod(cells, width)
    for down, across in rotations:
        y += down[x]
        x += across[y]
    return y % height * width + x % width


@functools.lru_cache(maxsize=8)
def _rotations(length: int, key: int) -> tuple[int, int, list[tuple[Rows, Rows]]]:
    width = math.isqrt(length - 1) + 1
    height = -(-length // width)

    def table(turn: int, size: int, bound: int) -> Rows:
        shifts = hashed(derive(key, turn), np.arange(size)) % bound
        # Repeating the table lets the coordinates grow, and be reduced once at the end.
        return np.tile(shifts.astype(np.int64), turn // 2 + 2)

    turns = range(0, 2 * _ROUND_PAIRS, 2)
    return height, width, [(table(t, width, height), table(t + 1, height, width)) for t in turns]
