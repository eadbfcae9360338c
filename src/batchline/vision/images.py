"""The image column: pictures and a plan for each. Pixels are made only when they are written."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from batchline import workspace
from batchline.collation import as_numpy, is_array
from batchline.columns import Array, Arrays, Column, Dense, Ragged, object_array
from batchline.errors import DataError, UsageError
from batchline.rng import Rows
from batchline.vision import pillow, viewing
from batchline.vision import plan as p
from batchline.vision.pictures import Encoded, Picture, load, sizes_of
from batchline.vision.render import Format, render

_EXACT_IN_FLOAT32 = 2**24  # the kernel reads all but uint8 as float32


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
        return p.unchanged(sizes_of(pictures))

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

    def thumbnail(self, row: int, side: int) -> bytes:
        format = replace(self.format, mean=None, std=None, dtype=self.format.stored, layout="HWC")
        return viewing.thumbnail(replace(self, format=format).value(row), side)

    @classmethod
    def join(cls, parts: Sequence[Images]) -> Images | None:
        if len({part.format for part in parts}) > 1:
            return None
        is_edited = any(part.edited_plan is not None for part in parts)
        plan = np.concatenate([part.plan for part in parts]) if is_edited else None
        return Images(np.concatenate([part.pictures for part in parts]), parts[0].format, plan)

    def planned(self, plan: Rows) -> Images:
        return replace(self, edited_plan=plan)

    def pixels(self, rows: Rows | None = None) -> Array | list[Array]:
        """Some or all rows' pixels, which the caller owns: levels, or float32 once normalised.

        They are one [n, H, W, C] array where sizes agree, and else a list of [H, W, C] arrays.
        """
        chosen = self if rows is None else self.take(rows)
        chosen = replace(chosen, format=replace(self.format, layout="HWC", dtype=self._pixel_dtype))
        shapes = chosen.shapes()
        if not len(shapes) or (shapes != shapes[0]).any():
            return chosen.values()
        chosen.write(out := workspace.empty((len(shapes), *shapes[0].tolist()), chosen.dtype))
        return out

    def with_pictures(self, rows: Rows, pixels: Array | Sequence[Array]) -> Images:
        """The same images, but for some rows that become these pixels, as `pixels` gives them."""
        pictures, plan, format = self.pictures.copy(), self.plan.copy(), self.format
        if format.mean:  # a column holds one kind of picture, so the others become floats too
            others = np.setdiff1d(np.arange(len(self)), rows)
            pixels, rows = [*pixels, *self.pixels(others)], np.concatenate([rows, others])
            format = replace(format, stored=self._pixel_dtype, mean=None, std=None)
        pictures[rows] = object_array(pixels)
        plan[rows] = p.unchanged(sizes_of(pictures[rows].tolist()))
        return Images(pictures, format, plan)

    def rendered(self, where: Array | None = None) -> Images:
        """The same images, with the plans of some or all carried out."""
        rows = np.arange(len(self)) if where is None else np.flatnonzero(where)
        return self.with_pictures(rows, self.pixels(rows))

    @property
    def _pixel_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.format.mean else self.format.stored


class Overlay(Arrays):
    """Lazy images with something painted over them as they are written."""

    @abstractmethod
    def flattened(self) -> Images:
        """The images with the paint applied, for an op that comes later."""

    def thumbnail(self, row: int, side: int) -> bytes:
        return self.take(slice(row, row + 1)).flattened().thumbnail(0, side)


def as_images(column: Column, field: Any) -> Images:
    """A column of arrays or of Pillow images as an image column."""
    if isinstance(column, Images):
        return column
    if isinstance(column, Overlay):
        return column.flattened()
    if isinstance(column, Dense):
        _as_pixels(column.value(0), field)
        return _of_arrays(list(column.array), field)
    if isinstance(column, Ragged):
        values = [array.astype(column.dtype, copy=False) for array in column.arrays]
    else:
        values = column.values()
    return _of_arrays([_as_pixels(value, field) for value in values], field)


def _of_arrays(arrays: list[Array], field: Any) -> Images:
    """An image column of [H, W, C] arrays, or of [H, W] arrays, which stay so."""
    if len(kinds := {(array.dtype, array.shape[2:]) for array in arrays}) > 1:
        found = " and ".join(sorted(f"{dtype} {[..., *channels]}" for dtype, channels in kinds))
        raise DataError(
            f"field {field!r} holds unlike images, {found.replace('Ellipsis', 'H, W')}",
            remedy="Convert them to one kind, with a function before this op.",
        )
    if arrays[0].dtype.kind in "iu" and arrays[0].itemsize > 2:
        largest = max(max(int(array.max()), -int(array.min())) for array in arrays)
        if largest > _EXACT_IN_FLOAT32:
            cause = f"field {field!r} holds {largest}, and vision ops are exact only up to 2**24"
            raise DataError(cause, remedy="Number the ids from 0.")
    if arrays[0].ndim == 3:
        return Images.of(arrays)
    images = Images.of([array[..., None] for array in arrays])
    return replace(images, format=replace(images.format, layout="HW"))


def _as_pixels(value: Any, field: Any) -> Array:
    if hasattr(value, "getbands"):  # a Pillow image
        return pillow.converted(value, "L" if value.mode == "L" else "RGB")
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
