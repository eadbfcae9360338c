"""Random changes of colour, with torchvision's parameters and distributions."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import checks
from batchline.columns import Array
from batchline.errors import UsageError
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.adjustments import Adjust, Kind
from batchline.vision.base import ImageOp, interval
from batchline.vision.images import Images

Jitter = float | Sequence[float] | None


@dataclass(frozen=True)
class _ColorOp(ImageOp):
    @abstractmethod
    def adjustments(self, draws: Draws) -> tuple[Rows, Array]:
        """The kinds and the amounts, each [rows, steps]."""

    @property
    def is_random(self) -> bool:
        return True

    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        adjust = Adjust(self.name, *self.adjustments(draws))
        return table.with_columns({key: adjust.images(column) for key, column in images.items()})


@dataclass(frozen=True)
class ColorJitter(_ColorOp):
    """Change brightness, contrast, saturation and hue by uniform amounts, in a random order.

    Args:
        brightness, contrast, saturation: The (lowest, highest) factor, or x for (1 - x, 1 + x).
        hue: The (lowest, highest) share of the colour wheel, or x for (-x, x). At most 0.5.
    """

    brightness: Jitter = None
    contrast: Jitter = None
    saturation: Jitter = None
    hue: Jitter = None

    def __post_init__(self) -> None:
        self._ranges()

    def _ranges(self) -> list[tuple[Kind, float, float]]:
        return [
            _jitter(Kind.BRIGHTNESS, self.brightness, 1, 0, math.inf),
            _jitter(Kind.CONTRAST, self.contrast, 1, 0, math.inf),
            _jitter(Kind.SATURATION, self.saturation, 1, 0, math.inf),
            _jitter(Kind.HUE, self.hue, 0, -0.5, 0.5),
        ]

    def adjustments(self, draws: Draws) -> tuple[Rows, Array]:
        kinds, lowest, highest = map(np.array, zip(*self._ranges(), strict=True))
        order = draws.bits(len(kinds)).argsort(axis=1)
        return kinds[order], draws.uniform(lowest[order], highest[order], len(kinds))


@dataclass(frozen=True)
class RandomGrayscale(_ColorOp):
    """Turn grey with probability `p`, keeping the number of channels."""

    p: float = 0.1

    def __post_init__(self) -> None:
        checks.number("p", self.p, 0, 1)

    def adjustments(self, draws: Draws) -> tuple[Rows, Array]:
        return _sometimes(Kind.SATURATION, 0, self.p, draws)


@dataclass(frozen=True)
class RandomSolarize(_ColorOp):
    """With probability `p`, invert every level from `threshold` up."""

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        checks.number("p", self.p, 0, 1)
        if 0 < checks.number("threshold", self.threshold, 0, 255) < 1:
            raise UsageError(
                f"threshold is a level from 0 to 255, not a share such as {self.threshold}. "
                f"Pass {self.threshold * 255:.0f}."
            )

    def adjustments(self, draws: Draws) -> tuple[Rows, Array]:
        return _sometimes(Kind.SOLARIZE, self.threshold, self.p, draws)


def _sometimes(kind: Kind, amount: float, p: float, draws: Draws) -> tuple[Rows, Array]:
    kinds = np.where(draws.uniform(count=1) < p, kind, Kind.NONE)
    return kinds, np.full(kinds.shape, float(amount))


def _jitter(
    kind: Kind, given: Any, neutral: float, low: float, high: float
) -> tuple[Kind, float, float]:
    name = kind.name.lower()
    if not isinstance(given, Sequence):
        reach = checks.number(name, 0 if given is None else given, 0, high)
        given = max(neutral - reach, low), neutral + reach
    lowest, highest = interval(name, given, low)
    checks.number(f"The highest {name}", highest, lowest, high)
    return Kind.NONE if lowest == highest == neutral else kind, lowest, highest
