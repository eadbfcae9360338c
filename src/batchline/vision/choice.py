"""Ops that choose, for each row, which other ops it gets."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from batchline import checks
from batchline.errors import UsageError
from batchline.ops import Fields, Op, applied
from batchline.ops.functions import MapRows, as_op
from batchline.rng import Draws
from batchline.table import Table, merge
from batchline.tree import Key
from batchline.vision.base import ImageOp
from batchline.vision.images import Images

Step = Op | Callable[..., Any]
Steps = Step | Sequence[Step]


@dataclass(frozen=True)
class Series(Op):
    """Ops in turn, as one op."""

    ops: tuple[Op, ...]

    @classmethod
    def of(cls, steps: Steps) -> Series:
        """From an op or a function, or from a list of them."""
        listed: Any = steps if isinstance(steps, list | tuple) else [steps]
        return cls(tuple(map(as_op, listed)))

    @property
    def is_random(self) -> bool:
        return any(op.is_random for op in self.ops)

    def fields_after(self, fields: Fields) -> Fields:
        for op in self.ops:
            fields = op.fields_after(fields)
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        slots, table = table.slots, replace(table, slots=np.arange(len(table)))
        for place, op in enumerate(self.ops):
            table = applied(op, table, draws.fork(place))
        return replace(table, slots=slots[table.slots])


@dataclass(frozen=True)
class _Choice(Op):
    """Sends each row down one of several branches. In `map_batch` it sends the whole batch."""

    @abstractmethod
    def branches(self) -> Iterator[tuple[Steps, float]]:
        """Each branch with its weight."""

    @cached_property
    def _series(self) -> list[Series]:
        return [Series.of(steps) for steps, _ in self.branches()]

    @property
    def is_random(self) -> bool:
        return True

    def fields_after(self, fields: Fields) -> Fields:
        first, *others = (series.fields_after(fields) for series in self._series)
        return first if all(other == first for other in others) else None

    def _picks(self, uniform: Any) -> Any:
        bounds = np.cumsum([weight for _, weight in self.branches()], dtype=np.float64)
        return np.searchsorted(bounds / bounds[-1], uniform, side="right")

    def apply(self, table: Table, draws: Draws) -> Table:
        # Otherwise only the rows that meet an image op would be converted, from Pillow's say.
        for field in dict.fromkeys(self._image_fields()):
            table = _AsImages(field=field).apply(table, draws)
        picks, parts = self._picks(draws.uniform()), []
        for pick, series in enumerate(self._series):
            if (rows := np.flatnonzero(picks == pick)).size:
                parts.append(series.apply(table.take(rows), draws.take(rows).fork(pick)))
        return merge(parts)

    def _image_fields(self) -> Iterator[Key]:
        """The fields that some branch starts by treating as images."""
        for first in (series.ops[0] for series in self._series if series.ops):
            if isinstance(first, _Choice):
                yield from first._image_fields()
            elif isinstance(first, ImageOp):
                yield from first.fields

    def __call__(self, batch: Any, rng: np.random.Generator) -> Any:
        for op in (op for series in self._series for op in series.ops):
            if not isinstance(op, MapRows | _Choice):
                raise UsageError(f"{op.name} works on rows. Pass this {self.name} to map.")
        for op in self._series[self._picks(rng.random())].ops:
            function: Any = op.function.function if isinstance(op, MapRows) else op
            batch = function(batch, rng=rng) if op.is_random else function(batch)
        return batch


@dataclass(frozen=True)
class _AsImages(ImageOp):
    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        return table.with_columns(images)


@dataclass(frozen=True)
class RandomApply(_Choice):
    """With probability `p`, apply all of these ops or functions in turn."""

    transforms: Steps
    p: float = 0.5

    def __post_init__(self) -> None:
        checks.number("p", self.p, 0, 1)
        if not self._series[0].ops:
            raise UsageError("RandomApply needs at least one op or function.")

    def branches(self) -> Iterator[tuple[Steps, float]]:
        yield self.transforms, self.p
        yield (), 1 - self.p


@dataclass(frozen=True)
class RandomChoice(_Choice):
    """Apply one of several ops or functions. An entry that is a list is applied in turn.

    Args:
        p: A weight for each entry. They need not add up to 1, and are equal by default.
    """

    transforms: Sequence[Steps]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, list | tuple) or not self.transforms:
            raise UsageError(f"RandomChoice needs a list to choose from, not {self.transforms!r}.")
        if self.p is not None and np.shape(self.p) != (len(self.transforms),):
            raise UsageError(
                f"p needs a weight for each of {len(self.transforms)} choices, not {self.p!r}."
            )
        if not sum(checks.number("p", weight, 0) for _, weight in self.branches()):
            raise UsageError(f"p needs a weight above 0, not {self.p!r}.")
        self.fields_after(None)

    def branches(self) -> Iterator[tuple[Steps, float]]:
        weights = [1.0] * len(self.transforms) if self.p is None else self.p
        return zip(self.transforms, weights, strict=True)
