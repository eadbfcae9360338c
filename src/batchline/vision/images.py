"""The image column: pictures and a plan for each. Pixels are made only when they are written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from batchline import workspace
from batchline.collation import as_numpy, is_array
from batchline.columns import Array, Arrays, Column, Dense, object_array
from batchline.errors import DataError, UsageError
from batchline.rng import Rows
from batchline.vision import pillow
from batchline.vision import plan as p
from batchline.vision.pictures import Encoded, Picture, load
from batchline.vision.render import Format, render


@dataclass(frozen=True, eq=False)
class Images(Arrays):
    """Lazy images. No file is read until a size is needed, and none decoded until it is written."""

    pictures: Array  # of Pictures
    format: Format
    edited_plan: Rows | None = None

    is_costly: ClassVar[bool] = True

    @classmethod
    def of(cls, pictures: Sequence[Picture]) -> Images:
        """Hold one or more pictures with the same channels and dtype."""
        first = pictures[0]
        if isinstance(first, Encoded):
            channels, dtype = first.decoding.channels, first.decoding.dtype
        else:
            channels, dtype = first.shape[2], first.dtype.newbyteorder("=")
        return cls(object_array(pictures), Format(channels, dtype, dtype))

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.dtype

    @cached_property
    def plan(self) -> Rows:
        if self.edited_plan is not None:
            return self.edited_plan
        load(pictures := self.pictures.tolist())
        sizes = np.array([picture.shape for picture in pictures], np.int64).reshape(-1, 3)
        return p.unchanged(sizes[:, :2])

    @property
    def sizes(self) -> Rows:
        """int64 [rows, 2]: each image's height and width."""
        return self.plan[..., p.SIZE]

    def take(self, rows: Rows | slice) -> Images:
        plan = None if self.edited_plan is None else self.edited_plan[rows]
        return Images(self.pictures[rows], self.format, plan)

    def shapes(self) -> Rows:
        return self.format.shapes(self.sizes)

    def write(self, out: Array, fill: Any = 0) -> None:
        render(self.pictures.tolist(), self.plan, self.format, out, fill)

    def value(self, row: int) -> Any:
        if self.edited_plan is not None or self.format.mean or self.format.layout != "HWC":
            return super().value(row)
        load([picture := self.pictures[row]])
        if not isinstance(picture, Encoded):
            return picture.astype(self.dtype, order="C")
        with workspace.stage("decode"):
            return np.require(picture.pixels(), self.dtype, ["C", "W"])

    @classmethod
    def join(cls, parts: Sequence[Images]) -> Images | None:
        if len({part.format for part in parts}) > 1:
            return None
        is_edited = any(part.edited_plan is not None for part in parts)
        plan = np.concatenate([part.plan for part in parts]) if is_edited else None
        return Images(np.concatenate([part.pictures for part in parts]), parts[0].format, plan)

    def planned(self, plan: Rows) -> Images:
        return replace(self, edited_plan=plan)

    def rendered(self, where: Array | None = None) -> Images:
        """The same images, with the plans of some or all carried out.

        Normalised images all become floats at once, since a column holds one kind of picture.
        """
        is_normalized = self.format.mean is not None
        rows = np.arange(len(self)) if where is None or is_normalized else np.flatnonzero(where)
        stored = np.dtype(np.float32) if is_normalized else self.format.stored
        chosen = replace(self.take(rows), format=replace(self.format, layout="HWC", dtype=stored))
        if len(shapes := np.unique(chosen.shapes(), axis=0)) == 1:
            chosen.write(pixels := workspace.empty((len(rows), *shapes[0].tolist()), stored))
        else:
            pixels = object_array(chosen.values())
        format = replace(self.format, stored=stored, mean=None, std=None)
        return replace(self, format=format).with_pictures(rows, list(pixels))

    def with_pictures(self, rows: Rows, pixels: Sequence[Array]) -> Images:
        """The same images, but for some rows that become these [H, W, C] arrays."""
        pictures, plan = self.pictures.copy(), self.plan.copy()
        pictures[rows] = object_array(pixels)
        plan[rows] = p.unchanged(np.array([a.shape[:2] for a in pixels], np.int64).reshape(-1, 2))
        return Images(pictures, self.format, plan)


def as_images(column: Column, field: Any) -> Images:
    """A column of arrays or of Pillow images as an image column."""
    if isinstance(column, Images):
        return column
    values = list(column.array) if isinstance(column, Dense) else column.values()
    arrays = [_as_pixels(value, field) for value in values]
    if len(kinds := {(array.dtype.name, array.shape[2:]) for array in arrays}) > 1:
        raise DataError(
            f"field {field!r} holds images with different dtypes or channels, {sorted(kinds)}",
            remedy="Convert them to one kind, with a function before this op.",
        )
    images = Images.of([np.atleast_3d(array) for array in arrays])
    return (
        images
        if arrays[0].ndim == 3
        else replace(images, format=replace(images.format, layout="HW"))
    )


def _as_pixels(value: Any, field: Any) -> Array:
    if hasattr(value, "getbands"):  # a Pillow image
        return pillow.converted(value, "RGB")
    if isinstance(value, bytes | str):
        op = "Decode" if isinstance(value, bytes) else "Load"
        raise UsageError(
            f"Field {field!r} holds {type(value).__name__}. Map vision.{op}({field!r}) first."
        )
    pixels = as_numpy(value) if is_array(value) else None
    if pixels is None or pixels.ndim not in (2, 3) or not pixels.size:
        found = repr(value)[:40] if pixels is None else f"an array of shape {pixels.shape}"
        raise DataError(f"field {field!r} holds {found}, not an [H, W, C] or [H, W] image")
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        raise UsageError(
            f"Field {field!r} has shape {pixels.shape}, which looks like [C, H, W]. Vision ops "
            "take [H, W, C]: transpose it, or put Normalize and Layout last."
        )
    return pixels
