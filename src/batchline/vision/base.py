"""What vision ops share: finding their fields, and moving everything that follows the geometry."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import checks
from batchline.columns import Chain
from batchline.errors import DataError, UsageError
from batchline.ops import Fields, Op
from batchline.rng import Draws, Rows
from batchline.table import Table, merge
from batchline.tree import Key
from batchline.vision.followers import MaskOf, followers
from batchline.vision.images import Images, as_images
from batchline.vision.moves import Move


@dataclass(frozen=True)
class ImageOp(Op):
    """An op on the field `image`, on `field=`, or on a tuple of fields that share each draw."""

    field: Key | tuple[Key, ...] = dataclasses.field(default="image", kw_only=True)

    @abstractmethod
    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        """The table after this op, given its fields as image columns."""

    @property
    def fields(self) -> tuple[Key, ...]:
        return (
            tuple(self.field)
            if isinstance(self.field, tuple | list) and self.field
            else (self.field,)
        )

    def fields_after(self, fields: Fields) -> Fields:
        for field in self.fields:
            checks.field(field, fields)
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        for field in self.fields:
            if isinstance(column := table[field], Chain):  # each part stays as lazy as it is
                parts = [
                    (table.take(at).with_columns({field: part}), at) for at, part in column.groups()
                ]
                return merge([self.apply(part, draws.take(at)) for part, at in parts])
        return self.edit(
            table, {field: as_images(table[field], field) for field in self.fields}, draws
        )


@dataclass(frozen=True)
class GeometricOp(ImageOp):
    """An op that moves pixels. It only says how; the moves themselves do the rest."""

    @abstractmethod
    def moves(self, sizes: Rows, draws: Draws) -> Iterable[Move]:
        """What to do to images of these sizes: int64 [rows, 2], height then width."""

    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        # A mask that is also named in `field` is moved once, as a mask.
        images = {f: c for f, c in images.items() if f not in table.declared} or images
        following = {f: by for f, by in followers(table, list(images)).items() if f not in images}
        sizes = _common_sizes(images)
        for move in self.moves(sizes, draws):
            images = {field: _moved(table, field, column, move) for field, column in images.items()}
            before, sizes = sizes, next(iter(images.values())).sizes
            for field, follower in following.items():
                table = follower.moved(table, field, move, before, sizes)
        return table.with_columns(images)


def _moved(table: Table, field: Key, column: Images, move: Move) -> Images:
    declared = table.declared.get(field)
    return (
        move.masks(column, declared.fill) if isinstance(declared, MaskOf) else move.images(column)
    )


def _common_sizes(images: dict[Key, Images]) -> Rows:
    (first, sizes), *others = ((field, column.sizes) for field, column in images.items())
    for field, other in others:
        for row in np.flatnonzero((other != sizes).any(axis=1))[:1]:
            raise DataError(
                f"{first!r} is {sizes[row].tolist()} but {field!r} is {other[row].tolist()}",
                remedy="Fields that move together need one size. Resize each by itself first.",
            )
    return sizes


def pair(name: str, value: Any) -> tuple[int, int]:
    """A checked (height, width), from a pair or from one size for both."""
    values = list(value) if isinstance(value, Sequence | np.ndarray) else [value]
    if len(values) not in (1, 2):
        raise UsageError(f"{name} must be an integer or (height, width), not {value!r}.")
    return checks.integer(name, values[0], 1), checks.integer(name, values[-1], 1)


def interval(name: str, value: Any, low: float = 0.0) -> tuple[float, float]:
    """A checked (lowest, highest)."""
    if not isinstance(value, Sequence) or len(value) != 2:
        raise UsageError(f"{name} must be (lowest, highest), not {value!r}.")
    lowest = checks.number(f"The lowest {name}", value[0], low)
    return lowest, checks.number(f"The highest {name}", value[1], lowest)
