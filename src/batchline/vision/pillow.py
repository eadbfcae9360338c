"""Decoding with Pillow: every format but ordinary JPEG."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from batchline.columns import Array
from batchline.errors import DataError, UsageError
from batchline.storage.limits import PIXELS
from batchline.vision import jpeg, png

if TYPE_CHECKING:
    from PIL.Image import Image

# Not all that Pillow knows: for some formats it would run another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIF", "JXL")


def header(data: bytes, path: str | None) -> tuple[int, int, int]:
    """The height, the width and the EXIF orientation."""
    if data.startswith(png.SIGNATURE) and (size := png.checked_size(data, path)):
        return *size, 1
    with _opened(data, path) as image:
        exif = image.getexif()
        is_upright = image.format == "TIFF"  # Pillow turns these itself
        return image.height, image.width, 1 if is_upright else exif.get(jpeg.ORIENTATION_TAG, 1)


def decode(data: bytes, path: str | None, mode: str | None, shrink: int) -> Array:
    """[H, W] or [H, W, C] as stored, reduced by a factor. The caller applies the orientation."""
    with _opened(data, path) as image:
        if image.format in ("JPEG", "MPO") and data.rfind(b"\xff\xd9") < data.find(b"\xff\xda"):
            raise DataError("the JPEG is cut: it has no end marker")
        return converted(image if shrink == 1 else image.reduce(shrink), mode)


def converted(image: Image, mode: str | None) -> Array:
    """A Pillow image's pixels in one of our modes, or for None its stored values."""
    from PIL.Image import fromarray

    if mode is None:
        return (
            np.asarray(image).astype(np.uint8, copy=False)
            if image.mode == "1"
            else np.asarray(image)
        )
    is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if (is_16_bit and mode in ("I;16", "F")) or (image.mode in ("I", "F") and mode == "F"):
        return np.asarray(image)
    if is_16_bit:
        image = fromarray((np.asarray(image) >> 8).astype(np.uint8))  # `convert` would clip
    elif image.mode in ("I", "F"):
        remedy = 'Pass mode="F" to get its values as they are.'
        raise DataError("the image has 32-bit samples, whose range is unknown", remedy=remedy)
    elif image.mode == "LAB" or (image.mode == "P" and "transparency" in image.info):
        image = image.convert("RGBA")
    if mode == "I;16":
        return np.asarray(np.asarray(image.convert("L")) * np.uint16(257))
    return np.asarray(image if image.mode == mode else image.convert(mode))


@contextmanager
def _opened(data: bytes, path: str | None) -> Iterator[Image]:
    from PIL.Image import DecompressionBombError, DecompressionBombWarning

    try:
        with _identified(data) as image:
            if image.height * image.width > PIXELS.value:  # before metadata, which may decode it
                raise PIXELS.refusal(f"the image is {image.height} by {image.width}")
            yield image
    except UsageError:
        raise
    except DataError as error:
        raise DataError(error.cause, path, remedy=error.remedy) from error.__cause__
    except (DecompressionBombError, DecompressionBombWarning) as error:
        remedy = f"If the data is right, raise {PIXELS.variable} and PIL.Image.MAX_IMAGE_PIXELS."
        raise DataError(f"the image is too large ({error})", path, remedy=remedy) from error
    except Exception as error:  # Pillow's plugins raise many kinds
        raise DataError(f"the image is cut or damaged ({error})", path) from error


def _identified(data: bytes) -> Image:
    """Like `Image.open`, but without its limit on pixels."""
    import PIL.Image

    PIL.Image.init()
    for name in filter(PIL.Image.OPEN.__contains__, _FORMATS):
        plugin, accepts = PIL.Image.OPEN[name]
        verdict = accepts is None or accepts(data[:16])
        if isinstance(verdict, str):  # why this build of Pillow cannot read the format
            raise DataError(verdict)
        if verdict:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # "not my format"
                return plugin(io.BytesIO(data), "")
    cause = f"not an image, or its header is damaged: it starts with {data[:12]!r}"
    raise DataError(cause if data else "not an image: it is empty")
