"""Ops that declare what follows the geometry, and that read the geometry out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchline import checks
from batchline.columns import Column, Dense, Objects
from batchline.errors import UsageError
from batchline.ops import Fields, Op
from batchline.rng import Draws
from batchline.table import Table
from batchline.tree import Key
from batchline.vision import pillow
from batchline.vision.base import ImageOp
from batchline.vision.followers import (
    BOX_FORMATS,
    BoxesOf,
    Follower,
    MaskOf,
    require_known_orientation,
)
from batchline.vision.images import Images, as_images
from batchline.vision.pictures import Decoding, Encoded, load


@dataclass(frozen=True)
class Boxes(Op):
    """Declare a field of [n, 4] boxes, which become float32 and follow every later geometric op.

    Args:
        format: "xyxy", "yxyx", "xywh" or "cxcywh".
        aligned: Fields with a value for each box. When a crop removes a box, its values go too.
        normalized: Whether the boxes are fractions of the image's size, and not pixels.
        image: The field that they follow, by default `image` or else the only image.
    """

    field: Key
    format: str
    aligned: Sequence[Key] = ()
    normalized: bool = False
    image: Key | None = None

    def __post_init__(self) -> None:
        checks.one_of("format", self.format, BOX_FORMATS)
        if isinstance(self.aligned, str):
            raise UsageError(f"aligned is a list of fields: write [{self.aligned!r}].")

    def fields_after(self, fields: Fields) -> Fields:
        for field in self.field, *self.aligned:
            checks.field(field, fields)
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        self.fields_after(tuple(table.columns))
        boxes = BoxesOf(self.image, self.format, self.normalized, tuple(self.aligned))
        return _declared(table, self.field, boxes.checked(table, self.field), boxes)


@dataclass(frozen=True)
class Mask(Op):
    """Declare a field of class ids, which follows every later geometric op by nearest neighbour.

    It may hold arrays, Pillow images, encoded bytes, or images from `Decode` or `Load`. Files give
    their stored ids, and not their palette's colours. A mask of one channel is [H, W].

    Args:
        fill: The id for new pixels, such as 255 for "ignore".
        image: The field that it follows, by default `image` or else the only image.
    """

    field: Key
    fill: float = 0
    image: Key | None = None

    def __post_init__(self) -> None:
        checks.number("fill", self.fill)

    def fields_after(self, fields: Fields) -> Fields:
        checks.field(self.field, fields)
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        column = table[self.field]
        if isinstance(column, Images) and column.edited_plan is None:
            column = Objects(column.pictures)  # the files, and not their colours
        masks = as_images(Objects.of(map(_ids, column.values())), self.field)
        return _declared(table, self.field, masks, MaskOf(self.image, self.fill))


@dataclass(frozen=True)
class ConvertBoxes(Op):
    """Convert the declared boxes, or those of one `field`, to another format."""

    format: str
    normalized: bool = False
    field: Key | None = None

    def __post_init__(self) -> None:
        checks.one_of("format", self.format, BOX_FORMATS)

    def fields_after(self, fields: Fields) -> Fields:
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        declared = {
            field: old
            for field, old in table.declared.items()
            if isinstance(old, BoxesOf) and field in table.columns and self.field in (None, field)
        }
        if not declared:
            raise UsageError("ConvertBoxes finds no such boxes. Declare them with Boxes first.")
        for field, old in declared.items():
            sizes = np.ones((len(table), 2), np.int64)
            if old.normalized != self.normalized:
                sizes = as_images(table[image := old.leader(table, field)], image).sizes
            new = replace(old, format=self.format, normalized=self.normalized)
            column = new.column(*old.corners(old.checked(table, field), sizes), sizes)
            table = _declared(table, field, column, new)
        return table


@dataclass(frozen=True)
class Size(ImageOp):
    """Add a field with the image's height and width at this point, int64 [2], without decoding."""

    into: str = "size"

    def fields_after(self, fields: Fields) -> Fields:
        super().fields_after(fields)
        is_named = fields is not None and isinstance(self.fields[0], str)
        return tuple(dict.fromkeys([*(fields or ()), self.into])) if is_named else None

    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        return table.with_columns({self.into: Dense(images[self.fields[0]].sizes)})


def _declared(table: Table, field: Key, column: Column, follower: Follower) -> Table:
    declared = {**table.declared, field: follower}
    return require_known_orientation(
        replace(table.with_columns({field: column}), declared=declared)
    )


def _ids(value: Any) -> Any:
    if isinstance(value, bytes):
        value = Encoded(Decoding(), None, value)
    if isinstance(value, Encoded):
        load([value])
        ids = value.ids()
        return ids[..., 0] if ids.shape[2] == 1 else ids
    return pillow.converted(value, None) if hasattr(value, "getbands") else value
