"""Resizing, cropping and flipping, with torchvision's parameters and distributions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from batchline import checks
from batchline.errors import DataError, UsageError
from batchline.rng import Draws, Rows
from batchline.vision import plan
from batchline.vision.base import GeometricOp, interval, pair
from batchline.vision.moves import Border, Cut, Mirror, Move, Scale

Size = int | Sequence[int]

_CROP_ATTEMPTS = 10


@dataclass(frozen=True)
class Resize(GeometricOp):
    """Resize to (height, width), or so that the short side is `size`.

    Args:
        max_size: With a short side, the most that the long side may be.
        filter: "bilinear", "bicubic", "lanczos" or "nearest", as in Pillow.
        antialias: False gives TensorFlow's bilinear pixels, unrounded if `Normalize` follows.
    """

    size: Size
    max_size: int | None = None
    filter: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        short, _ = pair("size", self.size)
        _filter(self.filter, self.antialias)
        if self.max_size is not None:
            if np.size(self.size) == 2:
                raise UsageError(f"max_size needs one size, for the short side, not {self.size}.")
            checks.integer("max_size", self.max_size, short)

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        yield Scale(self._sizes(sizes), _filter(self.filter, self.antialias))

    def _sizes(self, sizes: Rows) -> Rows:
        if not isinstance(self.size, int) and len(np.ravel(self.size)) == 2:
            return _each(sizes, self.size)
        size = pair("size", self.size)[0]
        new = size * sizes // sizes.min(axis=1, keepdims=True)
        if self.max_size is not None:
            long = new.max(axis=1, keepdims=True)
            new = np.where(long > self.max_size, np.maximum(self.max_size * new // long, 1), new)
        return new


@dataclass(frozen=True)
class RandomResize(GeometricOp):
    """DETR's resize: the short side is drawn from `sizes`, and lowered to fit `max_size`.

    Both sides round down, so the long side may fall just short of `max_size`.
    """

    sizes: Sequence[int]
    max_size: int | None = None
    filter: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        if np.ndim(self.sizes) != 1 or not len(self.sizes):
            raise UsageError(f"sizes must be a list of short sides, not {self.sizes!r}.")
        for size in [*self.sizes, 1 if self.max_size is None else self.max_size]:
            checks.integer("A size", size, 1)
        _filter(self.filter, self.antialias)

    @property
    def is_random(self) -> bool:
        return len(self.sizes) > 1

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        side = np.take(self.sizes, draws.below(len(self.sizes)))[:, None]
        short, long = np.sort(sizes).T[:, :, None].astype(np.float32)  # DETR decides in float32
        if self.max_size is not None:
            is_too_long = long / short * side.astype(np.float32) > self.max_size
            side = np.where(is_too_long, (self.max_size * short / long).astype(np.int64), side)
        new = np.maximum(side, 1) * sizes // short.astype(np.int64)
        yield Scale(new.clip(1, self.max_size), _filter(self.filter, self.antialias))


@dataclass(frozen=True)
class Pad(GeometricOp):
    """Add a border. The arguments are `RandomCrop`'s. To pad a batch to one size, see `bl.Pad`."""

    padding: int | Sequence[int]
    fill: float | Sequence[float] = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        sides(self.padding)
        check_border(self.fill, self.padding_mode)

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        before, after = (_each(sizes, side) for side in sides(self.padding))
        yield Border(before, after, self.fill, self.padding_mode)


@dataclass(frozen=True)
class Crop(GeometricOp):
    """Keep one fixed window, which must lie inside the image."""

    top: int
    left: int
    height: int
    width: int

    def __post_init__(self) -> None:
        for name, minimum in ("top", 0), ("left", 0), ("height", 1), ("width", 1):
            checks.integer(name, getattr(self, name), minimum)

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        starts, window = (
            _each(sizes, (self.top, self.left)),
            _each(sizes, (self.height, self.width)),
        )
        _require_room(sizes, starts + window, "Resize it first.")
        yield Cut(starts, window)


@dataclass(frozen=True)
class CenterCrop(GeometricOp):
    """Keep the middle. A smaller image is padded with zeros."""

    size: Size

    def __post_init__(self) -> None:
        pair("size", self.size)

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        window = _each(sizes, pair("size", self.size))
        lack = np.maximum(window - sizes, 0)
        yield Border(lack // 2, lack - lack // 2)
        yield Cut(np.rint((sizes + lack - window) / 2).astype(np.int64), window)


@dataclass(frozen=True)
class RandomCrop(GeometricOp):
    """Keep a window at a uniformly random place.

    Args:
        padding: Pad first: every side, (left and right, top and bottom), or (left, top, right,
            bottom).
        pad_if_needed: Pad an image that is smaller than the window, which is otherwise an error.
        fill: A level, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
    """

    size: Size
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: float | Sequence[float] = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        pair("size", self.size)
        sides(self.padding or 0)
        check_border(self.fill, self.padding_mode)

    @property
    def is_random(self) -> bool:
        return True

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        window = _each(sizes, pair("size", self.size))
        before, after = (_each(sizes, side) for side in sides(self.padding or 0))
        if self.pad_if_needed:
            lack = np.maximum(window - (sizes + before + after), 0)
            before, after = before + lack, after + lack
        padded = sizes + before + after
        _require_room(padded, window, "Resize it first, or pass pad_if_needed=True.")
        yield Border(before, after, self.fill, self.padding_mode)
        yield Cut(draws.below(padded - window + 1, count=2), window)


@dataclass(frozen=True)
class RandomResizedCrop(GeometricOp):
    """Keep a random share of the area at a random aspect ratio, and resize it to `size`."""

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    filter: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        pair("size", self.size)
        interval("scale", self.scale)
        interval("ratio", self.ratio, low=1e-6)
        _filter(self.filter, self.antialias)

    @property
    def is_random(self) -> bool:
        return True

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        (least, most), (tallest, widest) = self.scale, self.ratio
        areas = sizes.prod(axis=1, keepdims=True) * draws.uniform(least, most, _CROP_ATTEMPTS)
        ratios = np.exp(draws.uniform(math.log(tallest), math.log(widest), _CROP_ATTEMPTS))
        attempts = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2))).astype(
            np.int64
        )
        fits = ((attempts > 0) & (attempts <= sizes[:, None])).all(axis=2)
        found = fits.any(axis=1, keepdims=True)
        # Where no attempt fits: the largest central window whose ratio is allowed.
        largest = np.rint(sizes[:, ::-1] * [1 / tallest, widest]).astype(np.int64)
        window = np.where(
            found, attempts[np.arange(len(sizes)), fits.argmax(axis=1)], largest.clip(1, sizes)
        )
        yield Cut(
            np.where(found, draws.below(sizes - window + 1, count=2), (sizes - window) // 2), window
        )
        yield Scale(_each(sizes, pair("size", self.size)), _filter(self.filter, self.antialias))


@dataclass(frozen=True)
class _RandomMirror(GeometricOp):
    p: float = 0.5

    axis: ClassVar[int]

    def __post_init__(self) -> None:
        checks.number("p", self.p, 0, 1)

    @property
    def is_random(self) -> bool:
        return True

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        yield Mirror(self.axis, where=draws.uniform() < self.p)


class RandomFlip(_RandomMirror):
    """Mirror left to right with probability `p`."""

    axis = plan.X


class RandomVerticalFlip(_RandomMirror):
    """Mirror top to bottom with probability `p`."""

    axis = plan.Y


def sides(padding: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    """torchvision's padding as (top, left), (bottom, right)."""
    amounts = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(amounts) not in (1, 2, 4):
        raise UsageError(f"padding must be one, two or four integers, not {padding!r}.")
    left, top, right, bottom = [checks.integer("padding", amount) for amount in (amounts * 4)[:4]]
    return (top, left), (bottom, right)


def check_border(fill: Any, mode: str) -> None:
    for level in fill if isinstance(fill, Sequence) else [fill]:
        checks.number("fill", level)
    checks.one_of("padding_mode", mode, ("constant", "edge", "reflect", "symmetric"))


def _filter(name: str, antialias: bool) -> int:
    chosen = plan.FILTERS[checks.one_of("filter", name, plan.FILTERS)]
    if antialias or chosen == plan.NEAREST:
        return chosen
    if chosen != plan.BILINEAR:
        raise UsageError(f'antialias=False needs filter="bilinear", not {name!r}.')
    return plan.ALIASED


def _each(sizes: Rows, value: Any) -> Rows:
    return np.full(sizes.shape, value, np.int64)


def _require_room(sizes: Rows, needed: Rows, remedy: str) -> None:
    for row in np.flatnonzero((sizes < needed).any(axis=1))[:1]:
        cause = (
            f"the image's size is {sizes[row].tolist()}, but the crop needs {needed[row].tolist()}"
        )
        raise DataError(cause, remedy=remedy)
