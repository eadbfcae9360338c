"""The schedule: which positions of an epoch each step holds, and which of them are this rank's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from batchline.errors import UsageError

LAST = ("short", "drop", "pad")


@dataclass(frozen=True)
class Schedule:
    """A step depends only on how many rows remain, so a position is all that a resume needs."""

    length: int
    batch_size: int
    last: str
    rank: int = 0
    world_size: int = 1

    @cached_property
    def global_size(self) -> int:
        return self.batch_size * self.world_size

    def steps(self, position: int = 0) -> int:
        """How many steps remain."""
        remaining = self.length - position
        full = remaining // self.global_size
        return full + (self.last != "drop" and remaining % self.global_size > 0)

    def check(self, position: int) -> None:
        """Refuse an epoch in which some rank would be left without a row."""
        remaining, steps = self.length - position, self.steps(position)
        if self.last == "short" and remaining < steps * self.world_size:
            raise UsageError(
                f"{remaining} rows at batch_size={self.batch_size} cannot give each of "
                f'{self.world_size} ranks a row at every step. Pass last="pad" or last="drop".'
            )

    def after(self, position: int) -> int:
        """Where the next step starts. After the last step that is `length`."""
        if position + 2 * self.global_size <= self.length:  # as at all steps but the last two
            return position + self.global_size
        position += self._size(position)
        return position if self.steps(position) > 0 else self.length

    def spans_onward(self, position: int) -> Iterator[range]:
        """The spans of this epoch and of all later ones, whose positions count on from its end."""
        yield from self.spans(position)
        for offset in itertools.count(self.length, self.length) if self.steps() else ():
            yield from self.spans(0, offset)

    def spans(self, position: int, offset: int = 0) -> Iterator[range]:
        """This rank's positions at each remaining step, plus `offset`."""
        first = offset + position + self.rank * self.batch_size
        usual = max(self.steps(position) - 2, 0)  # only the last two steps can be short
        for start in range(first, first + usual * self.global_size, self.global_size):
            yield range(start, start + self.batch_size)
        position += usual * self.global_size
        for _ in range(self.steps(position)):
            size = self._size(position)
            if self.last == "pad":  # as if the global batch were padded and then cut up
                start, stop = self.rank * self.batch_size, (self.rank + 1) * self.batch_size
            else:
                start, stop = (-(-size * r // self.world_size) for r in (self.rank, self.rank + 1))
            yield range(offset + position + min(start, size), offset + position + min(stop, size))
            position += size

    def _size(self, position: int) -> int:
        remaining = self.length - position
        if self.last == "short" and 0 < remaining - self.global_size < self.world_size:
            return -(-remaining // 2)  # leave the last step a row for each rank
        return min(remaining, self.global_size)
