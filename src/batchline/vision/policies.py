"""Policies that pick among fourteen warps and colour adjustments, as torchvision's do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import checks
from batchline.columns import Array
from batchline.errors import UsageError
from batchline.rng import Draws, Rows
from batchline.vision.adjustments import Adjust, Kind
from batchline.vision.base import GeometricOp
from batchline.vision.editing import Fill
from batchline.vision.moves import Move
from batchline.vision.warp import Warp, affine, check_sampling

_SHEAR_X, _SHEAR_Y, _SHIFT_X, _SHIFT_Y, _ROTATE = range(5)
# For each pick, its adjustment: none for the five warps, nor for leaving the image as it is.
_KINDS = np.array([Kind.NONE] * 5 + [kind for kind in Kind if kind != Kind.HUE], np.int64)


@dataclass(frozen=True)
class _Space:
    """What each kind of step does at full strength."""

    shear: float  # a tangent
    shifts: Any  # in pixels: one for all, or [rows, x and y]
    degrees: float
    factor: float  # the furthest from 1
    dropped_bits: int

    def steps(
        self, op: RandAugment | TrivialAugmentWide, sizes: Rows, bins: Any, draws: Draws
    ) -> Iterator[Move]:
        """One random step for each row, at the magnitude in `bins`."""
        picks, strengths = draws.below(len(_KINDS)), bins / (op.num_magnitude_bins - 1)
        signed = np.where(draws.uniform() < 0.5, -strengths, strengths)

        def only(pick: int) -> Array:
            return np.where(picks == pick, signed, 0)

        matrices = affine(
            centers=sizes[:, ::-1] / 2 * (picks == _ROTATE)[:, None],  # shears hold the top left
            degrees=-self.degrees * only(_ROTATE),
            shifts=np.trunc(self.shifts * np.stack([only(_SHIFT_X), only(_SHIFT_Y)], axis=1)),
            shears=(self.shear * only(_SHEAR_X), self.shear * only(_SHEAR_Y)),
        )
        yield Warp(matrices, sizes, op.interpolation, op.fill)

        kinds = _KINDS[picks]
        amounts = np.select(
            [kinds == Kind.POSTERIZE, kinds == Kind.SOLARIZE],
            [np.rint(8 - self.dropped_bits * strengths), np.round(255 * (1 - strengths), 6)],
            1 + self.factor * signed,
        )
        yield Adjust(op.name, kinds[:, None], amounts[:, None])


@dataclass(frozen=True)
class RandAugment(GeometricOp):
    """Take `num_ops` random steps, each at one `magnitude` out of `num_magnitude_bins`.

    `interpolation` and `fill` are as for `RandomRotation`. Boxes and masks follow the warps.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Fill | None = None

    def __post_init__(self) -> None:
        checks.integer("num_ops", self.num_ops)
        bins = checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2)
        if checks.integer("magnitude", self.magnitude) >= bins:
            raise UsageError(
                f"magnitude must be below num_magnitude_bins={bins}, not {self.magnitude}."
            )
        check_sampling(self.interpolation, self.fill)

    @property
    def is_random(self) -> bool:
        return True

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        shifts = 150 / 331 * sizes[:, ::-1]
        space = _Space(shear=0.3, shifts=shifts, degrees=30, factor=0.9, dropped_bits=4)
        for _ in range(self.num_ops):
            yield from space.steps(self, sizes, self.magnitude, draws)


@dataclass(frozen=True)
class TrivialAugmentWide(GeometricOp):
    """Take one of `RandAugment`'s steps, from wider ranges and at a random magnitude."""

    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Fill | None = None

    def __post_init__(self) -> None:
        checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2)
        check_sampling(self.interpolation, self.fill)

    @property
    def is_random(self) -> bool:
        return True

    def moves(self, sizes: Rows, draws: Draws) -> Iterator[Move]:
        space = _Space(shear=0.99, shifts=32, degrees=135, factor=0.99, dropped_bits=6)
        return space.steps(self, sizes, draws.below(self.num_magnitude_bins), draws)
