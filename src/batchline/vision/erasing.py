"""Erasing a random rectangle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from batchline import checks
from batchline.columns import Array
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.base import ImageOp, interval
from batchline.vision.editing import Fill, check_fill, edited, fill_pixel
from batchline.vision.images import Images, Overlay

_ATTEMPTS = 10


@dataclass(frozen=True)
class RandomErasing(ImageOp):
    """With probability `p`, paint over a rectangle. Boxes and masks stay as they are.

    Args:
        scale: The (lowest, highest) share of the area.
        ratio: The (lowest, highest) height over width.
        value: A value, or one for each channel: in levels before `Normalize`, and in its units
            after it. "random" is standard normal noise, or in levels uniform noise.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Fill | Literal["random"] = 0

    def __post_init__(self) -> None:
        checks.number("p", self.p, 0, 1)
        checks.number("The highest scale", interval("scale", self.scale)[1], 0, 1)
        interval("ratio", self.ratio, low=1e-6)
        if isinstance(self.value, str):
            checks.one_of("value, if it is text,", self.value, ("random",))
        else:
            check_fill("value", self.value)

    @property
    def is_random(self) -> bool:
        return True

    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        # Each field gets the same draws, so those of one size lose the same rectangle.
        return table.with_columns({k: self._erased(c, draws.fork(0)) for k, c in images.items()})

    def _erased(self, images: Images, draws: Draws) -> Erased:
        sizes, (least, most), (widest, tallest) = images.sizes, self.scale, self.ratio
        areas = sizes.prod(axis=1, keepdims=True) * draws.uniform(least, most, _ATTEMPTS)
        ratios = np.exp(draws.uniform(math.log(widest), math.log(tallest), _ATTEMPTS))
        attempts = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2)))
        fits = (attempts < sizes[:, None]).all(axis=2)
        is_erased = fits.any(axis=1) & (draws.uniform() < self.p)
        first_fit = attempts[np.arange(len(sizes)), fits.argmax(axis=1)].astype(np.int64)
        extents = first_fit * is_erased[:, None]
        starts = draws.below(sizes - extents + 1, count=2)
        pixel = None
        if not isinstance(self.value, str):
            pixel = fill_pixel("value", self.value, images.format.channels, images.dtype)
        return Erased(images, np.concatenate([starts, extents], axis=1), draws.bits(), pixel)


@dataclass(frozen=True, eq=False)
class Erased(Overlay):
    """Images whose rectangles are painted in the batch itself, so that they stay lazy until then.

    Attributes:
        rectangles: int64 [rows, 4]: top, left, height and width, which may be 0.
        seeds: For each row's noise.
        pixel: [C], what to paint with. None for noise.
    """

    images: Images
    rectangles: Rows
    seeds: Array
    pixel: Array | None

    is_costly: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.images)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.images.dtype

    def shapes(self) -> Rows:
        return self.images.shapes()

    def take(self, rows: Rows | slice) -> Erased:
        return Erased(self.images.take(rows), self.rectangles[rows], self.seeds[rows], self.pixel)

    @classmethod
    def join(cls, parts: Sequence[Erased]) -> Erased | None:
        images = Images.join([part.images for part in parts])
        if images is None or len({repr(np.asarray(part.pixel).tolist()) for part in parts}) > 1:
            return None
        rectangles = np.concatenate([part.rectangles for part in parts])
        seeds = np.concatenate([part.seeds for part in parts])
        return replace(parts[0], images=images, rectangles=rectangles, seeds=seeds)

    def write(self, out: Array, fill: Any = 0) -> None:
        self.images.write(out, fill)
        layout = self.images.format.layout
        pixels = out[..., None] if layout == "HW" else np.moveaxis(out, layout.index("C") + 1, -1)
        rows = np.flatnonzero(self._is_erased())
        for row in rows.tolist():
            self._paint(pixels[row], row)

    def flattened(self) -> Images:
        def edit(pixels: Array, rows: Rows) -> Array:
            for picture, row in zip(pixels, rows.tolist(), strict=True):
                self._paint(picture, row)
            return pixels

        return edited(self.images, self._is_erased(), edit)

    def _is_erased(self) -> Array:
        return np.asarray(self.rectangles[:, 2:].all(axis=1))

    def _paint(self, picture: Array, row: int) -> None:
        top, left, height, width = self.rectangles[row].tolist()
        patch = picture[top : top + height, left : left + width, : self.images.format.channels]
        if self.pixel is not None:
            patch[...] = np.tile(self.pixel, (width, 1))  # whole rows copy faster than pixels
            return
        rng = np.random.default_rng(self.seeds[row])
        if self.dtype.kind in "iu":
            patch[...] = rng.integers(0, np.iinfo(self.dtype).max, patch.shape, self.dtype, True)
        else:
            patch[...] = rng.standard_normal(patch.shape, np.float32)
