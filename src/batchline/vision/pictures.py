"""Pictures: single images as they are stored, either encoded or as pixels."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchline import checks, workspace
from batchline.columns import Array
from batchline.errors import DataError
from batchline.storage.files import read_files
from batchline.vision import jpeg, pillow

EXTENSIONS = frozenset(
    {"apng", "bmp", "gif", "jfif", "jpe", "jpeg", "jpg", "mpo", "png", "tif", "tiff", "webp"}
    | {"avif", "heic", "heif", "jp2", "jxl", "pbm", "pgm", "pnm", "ppm"}  # as far as Pillow can
)
MAX_PIXELS = 1 << 27

_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL
)
_MODES = {  # channels and dtype
    "RGB": (3, "uint8"),
    "RGBA": (4, "uint8"),
    "L": (1, "uint8"),
    "I;16": (1, "uint16"),
    "F": (1, "float32"),
}
# By mode and components, where libjpeg-turbo converts as Pillow would.
_COLORSPACES = {("RGB", 1): "RGB", ("RGB", 3): "RGB", ("RGBA", 3): "RGBA", ("L", 1): "GRAY"}
_UPRIGHT = {  # for each EXIF orientation: whether to transpose, and then the steps along y and x
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass(frozen=True)
class Decoding:
    """How to turn bytes into pixels."""

    mode: str = "RGB"
    exif: bool = True
    draft: bool = False

    def __post_init__(self) -> None:
        checks.one_of("mode", self.mode, _MODES)
        checks.one_of("exif", self.exif, (True, False))
        checks.one_of("draft", self.draft, (True, False))

    @cached_property
    def channels(self) -> int:
        return _MODES[self.mode][0]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_MODES[self.mode][1])


class Encoded:
    """An image file or its bytes. It is read and measured by `load`, and decoded anew each time."""

    __slots__ = ("_colorspace", "_data", "_jpeg", "_turn", "decoding", "is_draft", "path", "shape")

    def __init__(self, decoding: Decoding, path: str | None, data: jpeg.Data = b"") -> None:
        self.decoding = decoding
        self.path = path
        self.shape: tuple[int, ...] = ()  # [H, W, C] when upright, once loaded
        self._data = data

    def measure(self) -> None:
        decoding = self.decoding
        self._jpeg = header = jpeg.header(self._data)
        if header:
            height, width, components, orientation, _ = header
        else:
            height, width, orientation = pillow.header(bytes(self._data), self.path)
            components = 0
        if height * width > MAX_PIXELS:
            cause = f"the image is {height} by {width}, which is over {MAX_PIXELS:,} pixels"
            raise DataError(cause, self.path)
        self._colorspace = _COLORSPACES.get((decoding.mode, components))
        self._turn = turn = _UPRIGHT.get(orientation) if decoding.exif else None
        self.is_draft = decoding.draft and self._colorspace is not None and turn is None
        if turn and turn[0]:
            height, width = width, height
        self.shape = (height, width, decoding.channels)

    def decode(self, out: Array, rows: int, shrink: int) -> None:
        """Put at least the top `rows` rows at the start of `out`, reduced by a factor."""
        if self._turn or not self._decode_jpeg(out, rows, shrink):
            pixels = self.pixels() if self._turn else self._decode_with_pillow(shrink)
            np.ndarray(pixels.shape, out.dtype, out)[...] = pixels

    def pixels(self) -> Array:
        """[H, W, C], upright. It may be a read-only view."""
        is_transposed, down, across = self._turn or (False, 1, 1)
        height, width, channels = self.shape
        stored = (width, height, channels) if is_transposed else self.shape
        pixels: Array = np.empty(stored, np.uint8)
        if not self._decode_jpeg(pixels.reshape(-1), stored[0], 1):
            pixels = self._decode_with_pillow(1)
        return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::down, ::across]

    def _decode_jpeg(self, out: Array, rows: int, shrink: int) -> bool:
        if self._jpeg is None or self._colorspace is None:
            return False
        return jpeg.decode(self._data, self.path, self._jpeg, self._colorspace, out, rows, shrink)

    def _decode_with_pillow(self, shrink: int) -> Array:
        return np.atleast_3d(
            pillow.decode(bytes(self._data), self.path, self.decoding.mode, shrink)
        )


Picture = Encoded | Array  # an array is [H, W, C]


def load(pictures: Sequence[Picture]) -> None:
    """Read and measure the encoded pictures that are still unmeasured."""
    pending = [picture for picture in pictures if type(picture) is Encoded and not picture.shape]
    if unread := {picture: picture.path for picture in pending if picture.path is not None}:
        for picture, data in zip(unread, read_files(list(unread.values())), strict=True):
            picture._data = data
    with workspace.stage("decode"):
        for picture in pending:
            picture.measure()


def staged_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which the kernel reads such pixels."""
    return stored if stored == np.uint8 else np.dtype(np.float32)


def looks_like_an_image(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would block
            with open(path, "rb") as file:
                return _SIGNATURES.match(file.read(16)) is not None
    return False
