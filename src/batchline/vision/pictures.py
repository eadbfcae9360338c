"""Pictures: single images as they are stored, either encoded or as pixels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchline import checks, workspace
from batchline.columns import Array
from batchline.errors import DataError
from batchline.rng import Rows
from batchline.storage.files import read_files
from batchline.storage.limits import PIXELS
from batchline.vision import jpeg, pillow

_MODES = {  # channels and dtype
    "RGB": (3, "uint8"),
    "RGBA": (4, "uint8"),
    "L": (1, "uint8"),
    "I;16": (1, "uint16"),
    "F": (1, "float32"),
}
_LIBJPEG_CONVERTS = {("RGB", 1), ("RGB", 3), ("RGBA", 3), ("L", 1)}  # as Pillow does, by components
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
    exif: bool | None = True  # None: the user has not said, which is as True until boxes come in
    draft: bool = False

    def __post_init__(self) -> None:
        checks.one_of("mode", self.mode, _MODES)
        checks.one_of("exif", self.exif, (True, False, None))
        checks.one_of("draft", self.draft, (True, False))

    @cached_property
    def channels(self) -> int:
        return _MODES[self.mode][0]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_MODES[self.mode][1])


class Facts(NamedTuple):
    """What a file's header says about decoding it."""

    shape: tuple[int, int, int]  # [H, W, C] when upright
    turn: tuple[bool, int, int] | None
    jpeg: jpeg.Header | None
    is_for_libjpeg: bool  # else only Pillow can decode it
    is_draft: bool


class Encoded:
    """An image file or its bytes. It is read and measured by `load`, and decoded anew each time."""

    __slots__ = ("data", "decoding", "facts", "path", "shape")
    facts: Facts

    def __init__(self, decoding: Decoding, path: str | None, data: jpeg.Data = b"") -> None:
        self.decoding = decoding
        self.path = path
        self.data = data
        self.shape: tuple[int, ...] = ()  # until loaded

    def measured(self) -> Facts:
        decoding, components = self.decoding, 0
        if header := jpeg.header(self.data):
            height, width, components, orientation, _ = header
        else:
            height, width, orientation = pillow.header(bytes(self.data), self.path)
        if height * width > PIXELS.value:
            raise PIXELS.refusal(f"the image is {height} by {width}", self.path)
        if jpeg.is_too_short(self.data, height * width):
            cause = f"{len(self.data):,} bytes cannot hold {height} by {width} pixels"
            raise DataError(f"the JPEG is cut or damaged ({cause})", self.path)
        is_for_libjpeg = (decoding.mode, components) in _LIBJPEG_CONVERTS
        turn = None if decoding.exif is False else _UPRIGHT.get(orientation)
        if turn and turn[0]:
            height, width = width, height
        # A reduced image ends in a partial pixel, which must not be turned to the front.
        is_draft = decoding.draft and is_for_libjpeg and not (turn and (height % 8 or width % 8))
        return Facts((height, width, decoding.channels), turn, header, is_for_libjpeg, is_draft)

    def pixels(self, shrink: int = 1) -> Array:
        """[H, W, C], upright and reduced by a factor. It may be read-only."""
        if not (self.facts.jpeg and self.facts.is_for_libjpeg):
            return self._upright(self._with_pillow(self.decoding.mode, shrink))
        size = [-(-side // shrink) for side in self.facts.jpeg[:2]]
        out = workspace.empty((*size, self.decoding.channels), np.uint8)
        request = np.array([[0, shrink, *out.shape, 0, 0, *size]])
        _jpeg_decoder([self], [self.data], request, out.reshape(-1))(0, 1)
        return self._upright(out)

    def ids(self) -> Array:
        """Like `pixels`, but the values as stored: a palette's ids, and not its colours."""
        return self._upright(self._with_pillow(None, 1))

    def _with_pillow(self, mode: str | None, shrink: int) -> Array:
        return np.atleast_3d(pillow.decode(bytes(self.data), self.path, mode, shrink))

    def _upright(self, pixels: Array) -> Array:
        if self.facts.turn is None:
            return pixels
        from batchline.vision.turn_kernel import turn

        is_transposed, down, across = self.facts.turn
        stored = np.require(pixels, requirements=["C", "W"])
        view = (stored.swapaxes(0, 1) if is_transposed else stored)[::down, ::across]
        out, first = workspace.empty(view.shape, view.dtype), view.ctypes.data - stored.ctypes.data
        down, across, _ = view.strides
        turn(stored.reshape(-1).view(np.uint8), first, down, across, out.view(np.uint8))
        return out


Picture = Encoded | Array  # an array is [H, W, C]


def load(pictures: Sequence[Picture]) -> None:
    """Read and measure the encoded pictures that are still unmeasured."""
    pending = [picture for picture in pictures if type(picture) is Encoded and not picture.shape]
    if unread := {picture: picture.path for picture in pending if picture.path is not None}:
        for picture, data in zip(unread, read_files(list(unread.values())), strict=True):
            picture.data = data
    with workspace.stage("decode"):
        decoding, header = None, b""
        for picture in pending:
            # Files of one size from one encoder have one header, which is parsed only once.
            if picture.decoding is not decoding or bytes(picture.data[: len(header)]) != header:
                facts = picture.measured()
                decoding = picture.decoding if facts.jpeg else None
                header = bytes(picture.data[: facts.jpeg.length if facts.jpeg else 0])
            picture.facts, picture.shape = facts, facts.shape


def decoder(pictures: Sequence[Picture], requests: Rows, out: Array) -> Callable[[int, int], None]:
    """The function that puts loaded pictures from a start to a stop in the flat `out`.

    Each is there at least within its window, as with `libjpeg.Decoder`.
    """
    files = [
        p.data if type(p) is Encoded and p.facts.is_for_libjpeg and not p.facts.turn else b""
        for p in pictures
    ]
    decode_jpegs = _jpeg_decoder(pictures, files, requests, out) if any(files) else None

    def decode(start: int, stop: int) -> None:
        for index in range(start, stop):
            if not files[index]:
                picture, shrink = pictures[index], requests.item(index, 1)
                pixels = picture.pixels(shrink) if isinstance(picture, Encoded) else picture
                _put(pixels, requests[index], out)
        if decode_jpegs:
            decode_jpegs(start, stop)

    return decode_jpegs if decode_jpegs and all(files) else decode


def _jpeg_decoder(
    pictures: Sequence[Any], files: list[jpeg.Data], requests: Rows, out: Array
) -> Callable[[int, int], None]:
    from batchline.vision.libjpeg import Decoder

    with_libjpeg = Decoder(files, requests, out)

    def decode(start: int, stop: int) -> None:
        for index, complaint in with_libjpeg(start, stop).items():
            picture, request = pictures[index], requests[index]
            if jpeg.is_damage(complaint):
                raise DataError(f"the JPEG is cut or damaged ({complaint})", picture.path)
            _put(picture._with_pillow(picture.decoding.mode, int(request[1])), request, out)

    return decode


def _put(pixels: Array, request: Rows, out: Array) -> None:
    start, _, height, width, channels, top, left, bottom, right = request.tolist()
    if pixels.shape != (height, width, channels):
        raise DataError(f"the image is damaged: it has {pixels.shape} pixels, unlike its header")
    place = out[start : start + pixels.size].reshape(pixels.shape)
    place[top:bottom, left:right] = pixels[top:bottom, left:right]


def sizes_of(pictures: Sequence[Picture]) -> Rows:
    """int64 [pictures, 2]: the height and width of loaded pictures."""
    shapes = itertools.chain.from_iterable([picture.shape for picture in pictures])
    return np.fromiter(shapes, np.int64).reshape(-1, 3)[:, :2]


def staged_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which the kernel reads such pixels."""
    return stored if stored == np.uint8 else np.dtype(np.float32)
