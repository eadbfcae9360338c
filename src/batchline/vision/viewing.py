"""From pixels of any dtype to what a screen shows."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from batchline.columns import Array

if TYPE_CHECKING:
    from PIL.Image import Image


def viewable(pixels: Array) -> Image:
    """[H, W] or [H, W, C] as RGB. All but uint8 is stretched from its least value to its most."""
    from PIL import Image

    pixels = np.atleast_3d(pixels)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(pixels))


def thumbnail(pixels: Array, side: int) -> bytes:
    (image := viewable(pixels)).thumbnail((side, side))
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
