"""Ops that say what the finished pixels look like. The kernel applies them as it writes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from batchline import checks
from batchline.errors import UsageError
from batchline.rng import Draws
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.base import ImageOp
from batchline.vision.images import Images
from batchline.vision.render import Format

_LAYOUTS = ("CHW", "HWC")


@dataclass(frozen=True)
class _FormatOp(ImageOp):
    @abstractmethod
    def format(self, format: Format) -> Format: ...

    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        return table.with_columns(
            {f: replace(c, format=self.format(c.format)) for f, c in images.items()}
        )


@dataclass(frozen=True)
class Normalize(_FormatOp):
    """(pixel / 255 - mean) / std, with one value or one for each channel. uint16 is / 65535."""

    mean: float | Sequence[float]
    std: float | Sequence[float]
    layout: Literal["CHW", "HWC"] = "CHW"
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        means, stds = _numbers("mean", self.mean), _numbers("std", self.std)
        if 0 in stds or len({len(means), len(stds)} - {1}) > 1:
            raise UsageError(
                f"mean and std need a value for each channel or one for all, and std no zero, "
                f"not mean={self.mean!r} and std={self.std!r}."
            )
        checks.one_of("layout", self.layout, _LAYOUTS)
        checks.one_of("dtype", self.dtype, ("float32", "float16", np.float32, np.float16))

    def format(self, format: Format) -> Format:
        if format.mean or format.stored not in (np.uint8, np.uint16):
            raise UsageError(
                f"Normalize takes uint8 or uint16 levels, not {format.dtype}, whose range it "
                "cannot know. Normalise once, and keep images in levels until then."
            )
        mean, std = _numbers("mean", self.mean), _numbers("std", self.std)
        if (given := max(len(mean), len(std))) not in (1, format.channels):
            raise UsageError(
                f"Normalize has {given} values, but the images have {format.channels} channels."
            )
        mean, std = (values * (format.channels // len(values)) for values in (mean, std))
        return replace(format, mean=mean, std=std, layout=self.layout, dtype=np.dtype(self.dtype))


@dataclass(frozen=True)
class Layout(_FormatOp):
    """Lay images out as "CHW" or "HWC" and keep their levels, to normalise them on the GPU."""

    layout: Literal["CHW", "HWC"] = "CHW"

    def __post_init__(self) -> None:
        checks.one_of("layout", self.layout, _LAYOUTS)

    def format(self, format: Format) -> Format:
        return replace(format, layout=self.layout)


def _numbers(name: str, values: Any) -> tuple[float, ...]:
    if np.ndim(values) > 1 or not np.size(values):
        raise UsageError(f"{name} must be a number or a list of numbers, not {values!r}.")
    return tuple(checks.number(name, value) for value in np.ravel(values).tolist())
