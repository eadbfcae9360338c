"""Orders: which row stands at each position of an epoch. They are computed, never stored.

What they return is part of a saved run. Changing it changes users' batches.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from batchline import checks
from batchline.collation import as_numpy
from batchline.columns import Array
from batchline.digest import digest
from batchline.errors import UsageError
from batchline.nodes import Concat, Derived, Node, Take
from batchline.rng import Draws, Rows, derive, permute

__all__ = ["Blocks", "ByLength", "Mix", "Order", "Weighted"]


class Order(ABC):
    """A pure function from positions to rows, so ranks and resumes need nothing but a count."""

    @abstractmethod
    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows: ...

    def check(self, node: Node) -> None:  # noqa: B027 - most orders fit any data
        """Refuse data that this order does not fit."""

    def identity(self) -> str:
        """What a saved state must agree on."""
        return repr(self)


@dataclass(frozen=True)
class Sequential(Order):
    """`shuffle=False`."""

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        return positions

    def identity(self) -> str:
        return "sequential"


@dataclass(frozen=True)
class Shuffled(Order):
    """`shuffle=True`: a uniformly random permutation for each seed and epoch."""

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        return permute(positions, len(node), derive(seed, epoch, "order"))

    def identity(self) -> str:
        return "shuffled"


@dataclass(frozen=True)
class Blocks(Order):
    """For slow storage: blocks of neighbouring rows in random order, each shuffled within.

    Where a source is stored in chunks that are read whole, such as row groups, blocks end where
    chunks do, and all blocks of a chunk follow each other. So an epoch reads each chunk once.

    Args:
        size: The rows in a block.
        mix: How many blocks to shuffle together. Raise it where neighbours are alike.
    """

    size: int
    mix: int = 1

    def __post_init__(self) -> None:
        for name in "size", "mix":
            object.__setattr__(self, name, checks.integer(name, getattr(self, name), 1))

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        key, length = derive(seed, epoch, "blocks"), len(node)
        if self.mix > 1:
            positions = _shuffled_within(
                positions, length, self.size * self.mix, derive(key, "mix")
            )
        # A run is the chunks that start within one block's stretch of rows.
        chunks = _chunk_starts(node)
        starts = chunks[np.diff(chunks // self.size, prepend=-1) > 0]
        turns = permute(np.arange(len(starts)), len(starts), key)
        starts, sizes = starts[turns], np.diff(starts, append=length)[turns]
        firsts = sizes.cumsum() - sizes

        def in_run(run: int, at: Rows) -> Rows:
            blocks = self._in_run(at - firsts[run], int(sizes[run]), derive(key, run))
            return starts[run] + blocks

        return _by_group(firsts.searchsorted(positions, "right") - 1, positions, in_run)

    def _in_run(self, positions: Rows, length: int, key: int) -> Rows:
        full, rest = divmod(length, self.size)
        # The short block takes a random turn too, or last="drop" would always cut the same rows.
        short = derive(key, "short") % (full + 1) * self.size
        is_full = (positions < short) | (positions >= short + rest)
        turn, within = np.divmod((positions - rest * (positions >= short))[is_full], self.size)
        rows = positions - short + full * self.size
        rows[is_full] = permute(turn, full, key) * self.size + within
        return _shuffled_within(rows, length, self.size, key)


class ByLength(Order):
    """For little padding: a shuffle in which neighbours have similar lengths.

    The epoch is shuffled and cut into pools, which are sorted upwards and downwards in turn. Any
    stretch of it is then alike, so the order needs no batch size.

    Args:
        lengths: A number for each row.
        pool: The most rows to sort together. Keep it at 30 or more global batches.
    """

    def __init__(self, lengths: Any, pool: int = 4096) -> None:
        self._lengths = _amounts("lengths", lengths)
        self._pool = checks.integer("pool", pool, 1)

    def __repr__(self) -> str:
        return f"ByLength({_summary(self._lengths)}, pool={self._pool})"

    def check(self, node: Node) -> None:
        _require_one_each("ByLength", "length", self._lengths, len(node), "rows")

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        key, length = derive(seed, epoch, "lengths"), len(node)
        # An even number of pools makes a ring without a jump, so an epoch may start anywhere on it.
        pools = 2 * -(-length // (2 * self._pool))
        around = (positions + derive(key, "start") % length) % length

        def in_pool(pool: int, at: Rows) -> Rows:
            start, stop = (-(-length * edge // pools) for edge in (pool, pool + 1))
            rows = permute(np.arange(start, stop), length, key)
            ranking = np.argsort(self._lengths[rows] * (-1) ** pool, kind="stable")
            return rows[ranking[at - start]]

        return _by_group(around * pools // length, around, in_pool)


class Weighted(Order):
    """Independent draws, with replacement, of each row in proportion to its weight."""

    def __init__(self, weights: Any) -> None:
        weights = _weights(weights)
        self._summary = _summary(weights)
        self._ends = np.cumsum(weights / weights.max())
        self._ends /= self._ends[-1]

    def __repr__(self) -> str:
        return f"Weighted({self._summary})"

    def check(self, node: Node) -> None:
        _require_one_each("Weighted", "weight", self._ends, len(node), "rows")

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        draws = Draws(derive(seed, epoch, "weighted"), positions)
        return self._ends.searchsorted(draws.uniform(), "right").astype(np.int64)


class Mix(Order):
    """Gives each part of a `bl.concat` a share of the epoch in proportion to its weight.

    Shares are exact, and a part goes through all its rows, across epochs, before it reuses one.
    """

    def __init__(self, weights: Any) -> None:
        self._weights = _weights(weights)

    def __repr__(self) -> str:
        return f"Mix({self._weights.tolist()})"

    def check(self, node: Node) -> None:
        parts = _concat_beneath(node).parts
        _require_one_each("Mix", "weight", self._weights, len(parts), "parts")
        for index, part in enumerate(parts):
            if self._weights[index] and not len(part):
                raise UsageError(f"Part {index} of the concat is empty. Give it a weight of 0.")

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        concat, length = _concat_beneath(node), len(node)
        before = self._apportioned(epoch * length)
        shares = self._apportioned((epoch + 1) * length) - before
        firsts = shares.cumsum() - shares
        seats = permute(positions, length, derive(seed, epoch, "mix"))

        def in_part(part: int, at: Rows) -> Rows:
            size = len(concat.parts[part])
            turns = (before[part] + at - firsts[part]) % size
            return concat.starts[part] + permute(turns, size, derive(seed, "mix", part))

        return _by_group(firsts.searchsorted(seats, "right") - 1, seats, in_part)

    def _apportioned(self, draws: int) -> Rows:
        """How many of a run's first draws go to each part. No count falls as `draws` rises."""
        weights = [Fraction(weight) for weight in self._weights.tolist()]
        counts, remaining = [], sum(weights)
        for weight in weights:
            counts.append(round(draws * weight / remaining) if weight else 0)
            draws, remaining = draws - counts[-1], remaining - weight
        return np.array(counts, np.int64)


def _by_group(groups: Rows, values: Rows, function: Callable[[int, Rows], Rows]) -> Rows:
    """Replace the values of each group with `function(group, values)`."""
    order = np.argsort(groups, kind="stable")
    results = np.empty(len(values), np.int64)
    for at in np.split(order, np.flatnonzero(np.diff(groups[order], prepend=-1)))[1:]:
        results[at] = function(int(groups[at[0]]), values[at])
    return results


def _shuffled_within(positions: Rows, length: int, size: int, key: int) -> Rows:
    """Permute each stretch of `size` in `range(length)` by itself."""

    def in_stretch(stretch: int, at: Rows) -> Rows:
        start = stretch * size
        return start + permute(at - start, min(size, length - start), derive(key, stretch))

    return positions if size == 1 else _by_group(positions // size, positions, in_stretch)


def _chunk_starts(node: Node) -> Rows:
    """The first row of each chunk, rising from 0."""
    if isinstance(node, Concat):
        parts = zip(node.starts, node.parts, strict=False)
        return np.concatenate([start + _chunk_starts(part) for start, part in parts])
    if isinstance(node, Take):
        rows, starts = node.rows, _chunk_starts(node.parent)
        if isinstance(rows, range) and rows.step > 0:
            return np.clip(-((rows.start - starts) // rows.step), 0, len(rows))
        return np.zeros(1, np.int64)
    if isinstance(node, Derived):
        return _chunk_starts(node.parent)
    return node.chunk_starts


def _concat_beneath(node: Node) -> Concat:
    while isinstance(node, Derived) and not isinstance(node, Take):
        node = node.parent
    if not isinstance(node, Concat):
        raise UsageError(
            "Mix needs a dataset made by bl.concat. Slice, split and filter the parts before they "
            "are joined; maps may come after."
        )
    return node


def _amounts(name: str, values: Any) -> Array:
    """A checked float64 copy."""
    array = as_numpy(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be a list or 1-D array of numbers, not {values!r:.60}.")
    for index in np.flatnonzero(~np.isfinite(array) | (array < 0))[:1]:
        raise UsageError(f"{name}[{index}] is {array[index]}, but must be finite and 0 or more.")
    return array.astype(np.float64)


def _weights(values: Any) -> Array:
    if not (weights := _amounts("weights", values)).any():
        raise UsageError("weights must hold a positive number.")
    return weights


def _summary(values: Array) -> str:
    return f"<{len(values)} values, {digest(values)}>"


def _require_one_each(order: str, what: str, values: Array, count: int, things: str) -> None:
    if len(values) != count:
        raise UsageError(
            f"{order} needs a {what} for each of the dataset's {count} {things}, "
            f"but has {len(values)}."
        )
