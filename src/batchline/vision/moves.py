"""Moves: the few things that geometric ops do, each to images, to masks and to boxes.

Sizes and offsets are int64 [rows, 2], y then x.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from batchline import workspace
from batchline.columns import Array
from batchline.rng import Rows
from batchline.vision import plan as p
from batchline.vision.editing import fill_pixel
from batchline.vision.images import Images

XYXY = [p.X, p.Y, p.X, p.Y]  # spreads a size or an offset over a box's corners


class Move(ABC):
    clips: ClassVar[bool] = False  # afterwards, boxes are clipped and empty ones removed

    @abstractmethod
    def images(self, images: Images) -> Images: ...

    def masks(self, masks: Images, fill: Any) -> Images:
        """Like `images`, but without making up any id besides `fill`."""
        return self.images(masks)

    @abstractmethod
    def corners(self, corners: Array, rows: Rows, sizes: Rows) -> Array:
        """Move float64 [boxes, 4] xyxy pixels, given each box's row and the images' old sizes."""


@dataclass(frozen=True, eq=False)
class Cut(Move):
    """Keep a window that lies inside the image."""

    starts: Rows
    sizes: Rows

    clips: ClassVar[bool] = True

    def images(self, images: Images) -> Images:
        return images.planned(p.cropped(images.plan, self.starts, self.sizes))

    def corners(self, corners: Array, rows: Rows, sizes: Rows) -> Array:
        return corners - self.starts[:, XYXY][rows]


@dataclass(frozen=True, eq=False)
class Scale(Move):
    sizes: Rows
    filter: int

    def images(self, images: Images) -> Images:
        must_render = p.is_resized(images.plan)
        if self.filter == p.NEAREST:  # it breaks ties to one side, so a flip cannot wait
            must_render |= images.plan[..., p.FLIPPED].any(axis=1)
        if images.format.mean or must_render.any():
            images = images.rendered(must_render)
        return images.planned(p.resized(images.plan, self.sizes, self.filter))

    def masks(self, masks: Images, fill: Any) -> Images:
        return replace(self, filter=p.NEAREST).images(masks)

    def corners(self, corners: Array, rows: Rows, sizes: Rows) -> Array:
        return corners * (self.sizes / sizes)[:, XYXY][rows]


@dataclass(frozen=True, eq=False)
class Mirror(Move):
    axis: int
    where: Array

    def images(self, images: Images) -> Images:
        return images.planned(p.mirrored(images.plan, self.axis, self.where))

    def corners(self, corners: Array, rows: Rows, sizes: Rows) -> Array:
        is_moved = self.where[rows, None] & np.equal(XYXY, self.axis)
        return np.where(is_moved, sizes[:, XYXY][rows] - corners[:, [2, 3, 0, 1]], corners)


@dataclass(frozen=True, eq=False)
class Border(Move):
    """Add pixels around the image, in one of NumPy's padding modes."""

    before: Rows
    after: Rows
    fill: Any = 0
    mode: Any = "constant"

    def images(self, images: Images) -> Images:
        rows = np.flatnonzero((self.before + self.after).any(axis=1))
        if not rows.size:
            return images
        fill = fill_pixel("fill", self.fill, images.format.channels, images.dtype)
        pixels, sides = images.pixels(rows), np.stack([self.before[rows], self.after[rows]], axis=2)
        if isinstance(pixels, np.ndarray) and (sides == sides[0]).all():
            return images.with_pictures(rows, self._padded(pixels, sides[0].tolist(), fill))
        each = zip(pixels, sides.tolist(), strict=True)
        return images.with_pictures(rows, [self._padded(x[None], s, fill)[0] for x, s in each])

    def masks(self, masks: Images, fill: Any) -> Images:
        return replace(self, fill=fill).images(masks)

    def corners(self, corners: Array, rows: Rows, sizes: Rows) -> Array:
        return corners + self.before[:, XYXY][rows]

    def _padded(self, pixels: Array, sides: list[list[int]], fill: Array) -> Array:
        """Pad [n, H, W, C] by [[top, bottom], [left, right]]."""
        if self.mode != "constant":
            return np.pad(pixels, [[0, 0], *sides, [0, 0]], self.mode)
        ((top, bottom), (left, right)), (count, height, width, channels) = sides, pixels.shape
        shape = (count, top + height + bottom, left + width + right, channels)
        padded = workspace.empty(shape, pixels.dtype)
        padded[...] = np.tile(fill, (shape[2], 1))  # whole rows: broadcasting a pixel is slow
        padded[:, top : top + height, left : left + width] = pixels
        return padded
