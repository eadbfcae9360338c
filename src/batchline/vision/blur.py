"""Gaussian blur."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchline.columns import Array
from batchline.errors import UsageError
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.base import ImageOp, interval, pair
from batchline.vision.editing import edited, through_floats
from batchline.vision.images import Images


@dataclass(frozen=True)
class GaussianBlur(ImageOp):
    """Blur with a uniformly random sigma. The image is reflected at its edges.

    Args:
        kernel_size: An odd number of pixels, or (width, height), in torchvision's order.
        sigma: The (lowest, highest) standard deviation in pixels, or a fixed one.
    """

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        if not all(size % 2 for size in pair("kernel_size", self.kernel_size)):
            raise UsageError(f"kernel_size must be odd, not {self.kernel_size!r}.")
        self._sigmas()

    @property
    def is_random(self) -> bool:
        lowest, highest = self._sigmas()
        return lowest < highest

    def _sigmas(self) -> tuple[float, float]:
        given = self.sigma if isinstance(self.sigma, Sequence) else [self.sigma]
        return interval("sigma", [*given, *given] if len(given) == 1 else given, low=1e-6)

    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        from batchline.vision.blur_kernel import blur

        sigmas, sizes = draws.uniform(*self._sigmas()), pair("kernel_size", self.kernel_size)

        def edit(pixels: Array, rows: Rows) -> Array:
            def blurred(values: Array) -> Array:
                blur(values, sigmas[rows], *sizes, values.dtype == np.uint8)
                return values

            return through_floats(blurred, pixels)

        every = np.ones(len(table), bool)
        return table.with_columns({key: edited(c, every, edit) for key, c in images.items()})
