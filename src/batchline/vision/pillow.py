"""Decoding with Pillow: every format but ordinary JPEG."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from batchline.columns import Array
from batchline.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

# Not all that Pillow knows: for some formats it would run another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIF", "JXL")
_ORIENTATION_TAG = 0x112


def header(data: bytes) -> tuple[int, int, int, str]:
    """The height, width, orientation and mode."""
    from PIL.Image import Image

    with _opened(data) as image:
        # A PNG's own getexif decodes every pixel, in case the metadata comes after them.
        is_plain_png = image.format == "PNG" and b"eXIf" not in data
        exif = Image.getexif(image) if is_plain_png else image.getexif()
        orientation = exif.get(_ORIENTATION_TAG, 1) if image.format != "TIFF" else 1  # Pillow's job
        return image.height, image.width, orientation, image.mode


def decode(data: bytes, mode: str) -> Array:
    """[H, W] or [H, W, C], as stored: the caller applies the orientation."""
    with _opened(data) as image:
        if image.format == "PNG":
            with _opened(data) as again:
                again.verify()  # decoding alone does not check the pixels' checksums
        elif image.format in ("JPEG", "MPO") and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
            raise DataError("the JPEG is cut: it has no end marker")
        image.load()
        return converted(image, mode)


def converted(image: Image, mode: str) -> Array:
    """A Pillow image's pixels in one of our modes. "raw" keeps stored values, such as palette ids."""
    from PIL.Image import fromarray

    is_wide = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if (
        mode == "raw"
        or (mode == "F" and image.mode in ("F", "I"))
        or (is_wide and mode in ("I;16", "F"))
    ):
        return np.asarray(image)
    if is_wide:
        image = fromarray((np.asarray(image) >> 8).astype(np.uint8))  # `convert` would clip
    elif image.mode in ("I", "F"):
        remedy = 'Pass mode="F" to get its values as they are.'
        raise DataError("the image has 32-bit samples, whose range is unknown", remedy=remedy)
    elif image.mode == "LAB" or (image.mode == "P" and "transparency" in image.info):
        image = image.convert("RGBA")
    if mode == "I;16":
        return np.asarray(image.convert("L")) * np.uint16(257)
    return np.asarray(image if image.mode == mode else image.convert(mode))


@contextmanager
def _opened(data: bytes) -> Iterator[Image]:
    from PIL import Image as pil

    pil.init()
    try:
        with pil.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in pil.OPEN]) as image:
            yield image
    except pil.UnidentifiedImageError:
        start = f"it starts with {data[:12]!r}" if data else "it is empty"
        raise DataError(
            f"not an image of a known format, or its header is damaged: {start}"
        ) from None
    except DataError:
        raise
    except Exception as error:  # Pillow's plugins raise many kinds
        raise DataError(f"the image is cut or damaged ({error})") from error
