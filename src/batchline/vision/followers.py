"""Followers: boxes and masks, which go wherever their image goes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchline.collation import as_numpy, is_array
from batchline.columns import Array, Column, Objects, Ragged
from batchline.errors import DataError, UsageError
from batchline.rng import Rows
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.images import Images, as_images
from batchline.vision.moves import XYXY, Move
from batchline.vision.pictures import Encoded, load

# For each format, the matrix that takes its rows to xyxy.
BOX_FORMATS = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}


@dataclass(frozen=True)
class Follower(ABC):
    """A table's declaration that a field follows an image: by default `image`, or its only one."""

    image: Key | None

    @abstractmethod
    def moved(self, table: Table, field: Key, move: Move, before: Rows, after: Rows) -> Table:
        """The table with this field moved as images were, from one size to another."""

    def renamed(self, names: Mapping[Key, Key]) -> Follower:
        image = "image" if self.image is None and "image" in names else self.image
        return replace(self, image=names.get(image, image))

    def leader(self, table: Table, field: Key, moving: Sequence[Key] = ()) -> Key:
        """The image field that is followed, given those that an op is moving."""
        if self.image is not None or "image" in table.columns:
            return "image" if self.image is None else self.image
        images = [key for key, column in table.columns.items() if isinstance(column, Images)]
        others = [key for key in images if key not in table.declared and key not in moving]
        if len(candidates := [*moving[:1], *others]) != 1:
            raise UsageError(f"Say which image {field!r} follows, by declaring it with image=.")
        return candidates[0]


@dataclass(frozen=True)
class MaskOf(Follower):
    fill: Any

    def moved(self, table: Table, field: Key, move: Move, before: Rows, after: Rows) -> Table:
        masks = as_images(table[field], field)
        for row in np.flatnonzero((masks.sizes != before).any(axis=1))[:1]:
            cause = (
                f"{field!r} is {masks.sizes[row].tolist()}, and its image {before[row].tolist()}"
            )
            raise DataError(cause, remedy="Declare the mask before the ops that move its image.")
        return table.with_columns({field: move.masks(masks, self.fill)})


@dataclass(frozen=True)
class BoxesOf(Follower):
    format: str
    normalized: bool
    aligned: tuple[Key, ...]

    def renamed(self, names: Mapping[Key, Key]) -> Follower:
        aligned = tuple(names[field] for field in self.aligned if field in names)
        return replace(self, image=super().renamed(names).image, aligned=aligned)

    def moved(self, table: Table, field: Key, move: Move, before: Rows, after: Rows) -> Table:
        corners, rows = self.corners(self.checked(table, field), before)
        corners = move.corners(corners, rows, before)
        if move.clips:
            corners = corners.clip(0, after[:, XYXY][rows])
            is_kept = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
            if not is_kept.all():
                kept = _by_row(is_kept, rows, len(table))
                table = table.with_columns(
                    {f: _thinned(table[f], kept) for f in self._aligned(table)}
                )
                corners, rows = corners[is_kept], rows[is_kept]
        return table.with_columns({field: self.column(corners, rows, after)})

    def checked(self, table: Table, field: Key) -> Ragged:
        """The boxes as float32 [n, 4] arrays, with as many values in each aligned field."""
        values = table[field].values()
        boxes = [as_numpy(box) if is_array(box) else np.array(box, np.float32) for box in values]
        for array in boxes:
            if array.size and (array.shape[-1:] != (4,) or array.ndim > 2):
                raise DataError(f"field {field!r} has shape {array.shape}, and boxes are [n, 4]")
        boxes = [array.reshape(-1, 4) for array in boxes]
        for name in self._aligned(table):
            for array, items in zip(boxes, table[name].values(), strict=True):
                if (count := len(items) if hasattr(items, "__len__") else "no list of") != len(
                    array
                ):
                    raise DataError(
                        f"{field!r} has {len(array)} boxes, but {name!r} {count} values"
                    )
        return Ragged.of(boxes, np.dtype(np.float32))

    def corners(self, boxes: Ragged, sizes: Rows) -> tuple[Array, Rows]:
        """All rows' boxes as float64 xyxy pixels, and the row of each."""
        rows = np.repeat(np.arange(len(boxes)), boxes.shapes()[:, 0])
        corners = _transformed(np.concatenate(boxes.arrays.tolist()), BOX_FORMATS[self.format])
        return corners * sizes[:, XYXY][rows] if self.normalized else corners, rows

    def column(self, corners: Array, rows: Rows, sizes: Rows) -> Ragged:
        """The inverse of `corners`."""
        corners = corners / sizes[:, XYXY][rows] if self.normalized else corners
        boxes = _transformed(corners, np.linalg.inv(BOX_FORMATS[self.format])).astype(np.float32)
        return Ragged.of(_by_row(boxes, rows, len(sizes)))

    def _aligned(self, table: Table) -> list[Key]:
        return [field for field in self.aligned if field in table.columns]


def followers(table: Table, moving: Sequence[Key]) -> dict[Key, Follower]:
    """The fields that follow one of these image fields."""
    return {
        field: declared
        for field, declared in table.declared.items()
        if isinstance(declared, Follower) and field in table.columns
        if declared.leader(table, field, moving) in moving
    }


def require_known_orientation(table: Table) -> Table:
    """Refuse an image that EXIF turns, if it has followers and nobody said which way they are."""
    for column in table.columns.values() if table.declared else ():
        pictures = column.pictures.tolist() if isinstance(column, Images) else []
        load(open_ := [p for p in pictures if isinstance(p, Encoded) and p.decoding.exif is None])
        for picture in open_:
            if picture.facts.turn:
                raise DataError(
                    "EXIF turns this image, and its boxes or masks may have been drawn either way",
                    picture.path,
                    remedy="Pass exif=True if they fit the upright image, or exif=False if they "
                    "fit the stored pixels.",
                )
    return table


def _transformed(boxes: Array, matrix: Array) -> Array:
    return (boxes[:, :, None] * matrix).sum(axis=1)  # BLAS would round differently by row count


def _by_row(values: Array, rows: Rows, count: int) -> list[Array]:
    return np.split(values, np.searchsorted(rows, np.arange(1, count)))


def _thinned(column: Column, kept: list[Array]) -> Column:
    def thinned(items: Any, keep: Array) -> Any:
        if is_array(items) or isinstance(items, np.ndarray):
            return as_numpy(items)[keep]
        return [item for item, is_kept in zip(items, keep, strict=True) if is_kept]

    return Objects.of(map(thinned, column.values(), kept))
