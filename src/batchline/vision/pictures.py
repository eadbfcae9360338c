"""Pictures: single images as they are stored, either encoded or as pixels."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import checks, workspace
from batchline.buffers import Bytes
from batchline.columns import Array
from batchline.errors import DataError
from batchline.storage.files import read_files
from batchline.vision import jpeg, pillow

EXTENSIONS = frozenset(
    ["apng", "avif", "bmp", "gif", "heic", "heif", "jfif", "jp2", "jpe", "jpeg", "jpg", "jxl", "mpo", "pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp"]
)
MAX_PIXELS = 1 << 27

_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL
)
_MODES = {  # channels and dtype
    "RGB": (3, np.dtype(np.uint8)),
    "RGBA": (4, np.dtype(np.uint8)),
    "L": (1, np.dtype(np.uint8)),
    "I;16": (1, np.dtype(np.uint16)),
    "F": (1, np.dtype(np.float32)),
}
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

    @property
    def channels(self) -> int:
        return _MODES[self.mode][0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return _MODES[self.mode][1]


class Encoded:
    """An image file or its bytes. It is read and measured by `load`, and decoded anew each time."""

    __slots__ = ("_data", "_jpeg", "_turn", "decoding", "path", "shape")

    def __init__(
        self, decoding: Decoding, path: str | None = None, data: jpeg.Data | None = None
    ) -> None:
        self.decoding = decoding
        self.path = path
        self.shape: tuple[int, ...] = ()  # [H, W, C] when upright, once loaded
        self._data = data

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.decoding.dtype

    def measure(self) -> None:
        assert self._data is not None
        try:
            self._jpeg = header = jpeg.header(self._data)
            if header:
                height, width, _, orientation, _ = header
            else:
                height, width, orientation, _ = pillow.header(bytes(self._data))
            if height * width > MAX_PIXELS:
                raise DataError(f"the image is {height} by {width}, over {MAX_PIXELS:,} pixels")
        except DataError as error:
            error.file = self.path
            raise
        self._turn = turn = _UPRIGHT.get(orientation) if self.decoding.exif else None
        channels = self.decoding.channels
        self.shape = (width, height, channels) if turn and turn[0] else (height, width, channels)

    def decode(self, out: Bytes, rows: int, shrink: int = 1) -> int:
        """Put at least the top `rows` rows at the start of `out`, as uint8 or else as float32.

        Returns the factor, at most `shrink`, by which they were reduced.
        """
        if self._turn is None and self._decode_jpeg(out, rows, shrink):
            return shrink
        put(self.pixels(), out)
        return 1

    def pixels(self) -> Array:
        """[H, W, C], upright. It may be a read-only view."""
        assert self._data is not None
        header, decoding = self._jpeg, self.decoding
        shape = (header.height, header.width, decoding.channels) if header else (0, 0, 0)
        pixels: Array = np.empty(shape, np.uint8)
        if not self._decode_jpeg(pixels.reshape(-1), shape[0], 1):
            try:
                pixels = np.atleast_3d(pillow.decode(bytes(self._data), decoding.mode))
            except DataError as error:
                error.file = self.path
                raise
        if self._turn:
            is_transposed, down, across = self._turn
            pixels = (pixels.swapaxes(0, 1) if is_transposed else pixels)[::down, ::across]
        return pixels

    def _decode_jpeg(self, out: Bytes, rows: int, shrink: int) -> bool:
        header = self._jpeg
        colorspace = header and _COLORSPACES.get((self.decoding.mode, header.components))
        try:
            return bool(colorspace) and jpeg.decode(
                self._data, header, colorspace, out, rows, shrink
            )  # type: ignore[arg-type]
        except DataError as error:
            error.file = self.path
            raise


Picture = Encoded | Array  # an array is [H, W, C]


def load(pictures: Sequence[Picture]) -> None:
    """Read and measure the encoded pictures that are still unmeasured."""
    pending = [p for p in pictures if type(p) is Encoded and not p.shape]
    if unread := [picture for picture in pending if picture._data is None]:
        for picture, data in zip(unread, read_files([p.path or "" for p in unread]), strict=True):
            picture._data = data
    with workspace.stage("decode"):
        for picture in pending:
            picture.measure()


def put(pixels: Array, out: Bytes) -> None:
    """Copy pixels to the start of `out`, as uint8 if they are that and else as float32."""
    np.ndarray(pixels.shape, np.uint8 if pixels.dtype == np.uint8 else np.float32, out)[...] = (
        pixels
    )


def looks_like_an_image(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would block
            with open(path, "rb") as file:
                return _SIGNATURES.match(file.read(16)) is not None
    return False
