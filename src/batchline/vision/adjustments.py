"""Colour adjustments. Each op chooses some for each row, and one kernel carries out them all."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np

from batchline.columns import Array
from batchline.errors import UsageError
from batchline.rng import Rows
from batchline.vision.editing import edited
from batchline.vision.images import Images
from batchline.vision.moves import Move


class Kind(IntEnum):
    """An adjustment. Where no comment says what its amount is, it is a factor: 1 does nothing."""

    NONE = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    SHARPNESS = 4
    HUE = 5  # a share of the colour wheel
    POSTERIZE = 6  # the bits to keep
    SOLARIZE = 7  # the lowest level to invert
    AUTOCONTRAST = 8  # no amount
    EQUALIZE = 9  # no amount


@dataclass(frozen=True, eq=False)
class Adjust(Move):
    """Adjustments in turn, as a move that moves nothing, so that policies can mix it with others.

    Attributes:
        op: The name of the op, for errors.
        kinds: int64 [rows, steps].
        amounts: float64 [rows, steps].
    """

    op: str
    kinds: Rows
    amounts: Array

    clips: ClassVar[bool] = False

    def images(self, images: Images) -> Images:
        from batchline.vision.color_kernel import adjust

        self._require_levels(images)

        def edit(pixels: Array, rows: Rows) -> Array:
            adjust(pixels, self.kinds[rows], self.amounts[rows])
            return pixels

        return edited(images, self.kinds.max(axis=1) > Kind.NONE, edit)

    def masks(self, masks: Images, fill: Any) -> Images:
        return masks

    def corners(self, corners: Array, rows: Rows, sizes: Rows) -> Array:
        return corners

    def _require_levels(self, images: Images) -> None:
        if images.dtype != np.uint8:
            raise UsageError(
                f"{self.op} takes uint8 levels, not {images.dtype}. Put it before Normalize, and "
                "keep images in uint8 until then."
            )
        if images.format.channels not in (1, 3):
            raise UsageError(
                f"{self.op} takes grey or RGB images, not {images.format.channels} channels."
            )
