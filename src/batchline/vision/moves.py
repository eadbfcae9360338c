"""Moves: the few things that geometric ops do. Sizes are int64 [rows, 2], height then width."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline.columns import Array
from batchline.rng import Rows
from batchline.vision import plan as p
from batchline.vision.images import Images


class Move(ABC):
    @abstractmethod
    def images(self, images: Images) -> Images: ...


@dataclass(frozen=True, eq=False)
class Cut(Move):
    """Keep a window that lies inside the image."""

    starts: Rows
    sizes: Rows

    def images(self, images: Images) -> Images:
        return images.planned(p.cropped(images.plan, self.starts, self.sizes))


@dataclass(frozen=True, eq=False)
class Scale(Move):
    sizes: Rows
    filter: int

    def images(self, images: Images) -> Images:
        must_render = p.is_resized(images.plan)
        if (
            self.filter == p.NEAREST
        ):  # it breaks ties to one side, so it does not commute with flips
            must_render |= images.plan[..., p.FLIPPED].any(axis=1)
        if images.format.mean or must_render.any():
            images = images.rendered(must_render)
        return images.planned(p.resized(images.plan, self.sizes, self.filter))


@dataclass(frozen=True, eq=False)
class Mirror(Move):
    axis: int
    where: Array

    def images(self, images: Images) -> Images:
        return images.planned(p.mirrored(images.plan, self.axis, self.where))


@dataclass(frozen=True, eq=False)
class Border(Move):
    """Add pixels around the image, in one of NumPy's padding modes."""

    before: Rows
    after: Rows
    fill: Any = 0
    mode: str = "constant"

    def images(self, images: Images) -> Images:
        is_padded = (self.before + self.after).max(axis=1) > 0
        if not is_padded.any():
            return images
        images, rows = images.rendered(is_padded), np.flatnonzero(is_padded)
        borders = zip(
            images.pictures[rows],
            self.before[rows].tolist(),
            self.after[rows].tolist(),
            strict=True,
        )
        return images.with_pictures(rows, [self._padded(*border) for border in borders])

    def _padded(self, pixels: Array, before: list[int], after: list[int]) -> Array:
        (top, left), (bottom, right), (height, width, channels) = before, after, pixels.shape
        if self.mode != "constant":
            return np.pad(pixels, [(top, bottom), (left, right), (0, 0)], self.mode)  # type: ignore[call-overload,no-any-return]
        padded = np.full(
            (top + height + bottom, left + width + right, channels), self.fill, pixels.dtype
        )
        padded[top : top + height, left : left + width] = pixels
        return padded
