"""Rotation and other affine warps, with torchvision's parameters and distributions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from batchline import checks, workspace
from batchline.columns import Array
from batchline.errors import UsageError
from batchline.rng import Draws, Rows
from batchline.vision.base import GeometricOp, interval
from batchline.vision.editing import Fill, check_fill, edited, fill_pixel, through_floats
from batchline.vision.images import Images
from batchline.vision.moves import Move

Angles = float | Sequence[float]


@dataclass(frozen=True, eq=False)
class Warp(Move):
    """An affine map for each row. Rows that it would leave as they are stay lazy.

    Attributes:
        matrices: float64 [rows, 3, 3], from (x, y, 1) before the move to after it.
        sizes: The sizes after the move.
    """

    matrices: Array
    sizes: Rows
    interpolation: str
    fill: Fill | None

    clips: ClassVar[bool] = True

    def images(self, images: Images) -> Images:
        is_moved = (self.matrices != np.eye(3)).any(axis=(1, 2))
        return edited(images, is_moved | (self.sizes != images.sizes).any(axis=1), self._edit)

    def masks(self, masks: Images, fill: Any) -> Images:
        return replace(self, interpolation="nearest", fill=fill).images(masks)

    def corners(self, corners: Array, rows: Rows, sizes: Rows) -> Array:
        from_x, from_y, shifts = np.split(self.matrices[rows, :2], 3, axis=2)
        xs, ys = corners[:, None, [0, 2, 2, 0]], corners[:, None, [1, 1, 3, 3]]
        moved = from_x * xs + from_y * ys + shifts  # [boxes, x and y, 4 corners]
        return np.concatenate([moved.min(axis=2), moved.max(axis=2)], axis=1)

    def _edit(self, pixels: Array, rows: Rows) -> Iterator[Array]:
        if (self.sizes[rows] == self.sizes[rows[0]]).all():
            yield from self._warped(pixels, rows)
        else:
            for picture, row in zip(pixels[:, None], rows[:, None], strict=True):
                yield from self._warped(picture, row)

    def _warped(self, pixels: Array, rows: Rows) -> Array:
        from batchline.vision.warp_kernel import FURTHEST, warp_nearest, warp_smooth

        count, _, _, channels = pixels.shape
        shape = (count, *self.sizes[rows[0]].tolist(), channels)
        fill = fill_pixel("fill", 0 if self.fill is None else self.fill, channels, pixels.dtype)
        back = _inverted(self.matrices[rows])
        if not np.abs(back * [shape[2], shape[1], 1]).max() < FURTHEST:
            raise UsageError(
                f"A warp reaches over {FURTHEST:,} pixels from the image. Use a milder shear or "
                "scale, or a nearer center."
            )
        if self.interpolation == "nearest":
            bits = f"u{pixels.itemsize}"  # so that one kernel is compiled for each width
            out = workspace.empty(shape, pixels.dtype)
            warp_nearest(pixels.view(bits), back, tuple(fill.view(bits)), out.view(bits))
            return out

        def smoothed(values: Array) -> Array:
            out, is_cubic = workspace.empty(shape, values.dtype), self.interpolation == "bicubic"
            pixel = tuple(fill.astype(out.dtype))
            warp_smooth(values, back, pixel, out, is_cubic, out.dtype == np.uint8)
            return out

        return through_floats(smoothed, pixels)


def affine(
    centers: Array,
    degrees: Any = 0.0,
    shifts: Any = 0.0,
    scales: Any = 1.0,
    shears: tuple[Any, Any] = (0.0, 0.0),
) -> Array:
    """Matrices that shear, turn clockwise and scale about [rows, x and y] centres, then shift.

    `shears` are the tangents of the angles along x and y, and x is sheared first.
    """
    radians, (along_x, along_y) = np.radians(degrees), shears
    cos, sin = scales * np.cos(radians).round(15), scales * np.sin(radians).round(15)
    matrices = np.tile(np.eye(3), (len(centers), 1, 1))
    matrices[:, 0, 0], matrices[:, 1, 0] = cos + sin * along_y, sin - cos * along_y
    matrices[:, 0, 1] = -sin - matrices[:, 0, 0] * along_x
    matrices[:, 1, 1] = cos - matrices[:, 1, 0] * along_x
    matrices[:, :2, 2] = centers - (matrices[:, :2, :2] * centers[:, None]).sum(axis=2) + shifts
    return matrices


def _inverted(matrices: Array) -> Array:
    """[rows, 2, 3]. Worked out by hand, since LAPACK may start threads of its own."""
    (a, b, x), (c, d, y), _ = matrices.transpose(1, 2, 0)
    adjugate = np.array([[d, -b, b * y - d * x], [-c, a, c * x - a * y]])
    return np.ascontiguousarray((adjugate / (a * d - b * c)).transpose(2, 0, 1))


@dataclass(frozen=True)
class RandomRotation(GeometricOp):
    """Turn anticlockwise by a uniformly random angle.

    Args:
        degrees: (lowest, highest), or x for (-x, x).
        interpolation: "nearest", "bilinear" or "bicubic".
        expand: Enlarge the image to hold all of the turned one, and so ignore `center`.
        center: The (x, y) to turn about, in pixels from the top left. None is the middle.
        fill: What lies outside the image: a level, or one for each channel.
    """

    degrees: Angles
    interpolation: str = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill | None = 0

    def __post_init__(self) -> None:
        _angles("degrees", self.degrees)
        checks.one_of("expand", self.expand, (True, False))
        _check_center(self.center)
        check_sampling(self.interpolation, self.fill)

    @property
    def is_random(self) -> bool:
        return True

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        degrees = -draws.uniform(*_angles("degrees", self.degrees))
        matrices = affine(_centers(sizes, None if self.expand else self.center), degrees)
        if self.expand:
            reach = (np.abs(matrices[:, :2, :2]) * sizes[:, None]).sum(axis=2).round(4)
            whole = np.ceil((sizes + reach) / 2) - np.floor((sizes - reach) / 2)
            expanded = np.where(degrees[:, None] % 90 == 0, reach, whole).astype(np.int64)
            matrices[:, :2, 2] += (expanded - sizes)[:, ::-1] / 2
            sizes = expanded
        yield Warp(matrices, sizes, self.interpolation, self.fill)


@dataclass(frozen=True)
class RandomAffine(GeometricOp):
    """Shear, turn clockwise, scale and shift, each by a uniformly random amount.

    Args:
        degrees: (lowest, highest), or x for (-x, x).
        translate: The largest shift either way, as shares of (width, height).
        scale: (lowest, highest).
        shear: Degrees along x, as `degrees` gives them, or (lowest x, highest x, lowest y,
            highest y).
        interpolation, fill, center: As for `RandomRotation`.
    """

    degrees: Angles
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Angles | None = None
    interpolation: str = "nearest"
    fill: Fill | None = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self._ranges()
        _check_center(self.center)
        check_sampling(self.interpolation, self.fill)

    @property
    def is_random(self) -> bool:
        return True

    def _ranges(self) -> list[tuple[float, float]]:
        """Of the angle, the scale, the shears along x and y, and the shifts along x and y."""
        shear: Any = 0 if self.shear is None else self.shear
        has_y = isinstance(shear, Sequence) and len(shear) == 4
        shears = [_angles("shear", s) for s in ((shear[:2], shear[2:]) if has_y else (shear, 0))]
        if np.abs(shears).max() >= 90:
            raise UsageError(f"shear must stay under 90 degrees either way, not {shear!r}.")
        shares = (0, 0) if self.translate is None else _xy("translate", self.translate, 0, 1)
        return [
            _angles("degrees", self.degrees),
            (1, 1) if self.scale is None else interval("scale", self.scale, low=1e-3),
            *shears,
            *((-share, share) for share in shares),
        ]

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        degrees, scales, along_x, along_y, *shares = (draws.uniform(*r) for r in self._ranges())
        shifts = np.rint(np.stack(shares, axis=1) * sizes[:, ::-1])
        shears = np.tan(np.radians(along_x)), np.tan(np.radians(along_y))
        matrices = affine(_centers(sizes, self.center), degrees, shifts, scales, shears)
        yield Warp(matrices, sizes, self.interpolation, self.fill)


def check_sampling(interpolation: str, fill: Fill | None) -> None:
    checks.one_of("interpolation", interpolation, ("nearest", "bilinear", "bicubic"))
    check_fill("fill", 0 if fill is None else fill)


def _angles(name: str, given: Any) -> tuple[float, float]:
    if isinstance(given, Sequence):
        return interval(name, given, low=-math.inf)
    return -checks.number(name, given, 0), given


def _xy(name: str, given: Any, low: float = -math.inf, high: float = math.inf) -> list[float]:
    if not isinstance(given, Sequence) or len(given) != 2:
        raise UsageError(f"{name} must be (x, y), not {given!r}.")
    return [checks.number(name, value, low, high) for value in given]


def _check_center(center: Any) -> None:
    if center is not None:
        _xy("center", center)


def _centers(sizes: Rows, center: Sequence[float] | None) -> Array:
    return sizes[:, ::-1] / 2 if center is None else np.full(sizes.shape, center, np.float64)
