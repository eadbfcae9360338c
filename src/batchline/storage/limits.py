"""Limits on input. Environment variables set them, so that workers inherit them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from batchline.errors import DataError, UsageError

_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) *([KMGT]?)(?:I?B)?")


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        return setting(self.variable) or self.default

    def refusal(self, finding: str, file: str | None = None) -> DataError:
        cause = f"{finding}, and the limit is {self.value:,} {self.unit}"
        return DataError(cause, file, remedy=f"If the data is right, raise {self.variable}.")


PIXELS = Limit("BATCHLINE_PIXEL_LIMIT", 128 << 20, "pixels")
RECORD = Limit("BATCHLINE_RECORD_LIMIT", 512 << 20, "bytes")
UNPACKED = Limit("BATCHLINE_UNPACKED_LIMIT", 8 << 30, "bytes")  # in memory, and at once
RATIO = Limit("BATCHLINE_RATIO_LIMIT", 500, "times the packed size")
NESTING = Limit("BATCHLINE_NESTING_LIMIT", 100, "levels")

_ANY_RATIO_BYTES = 128 << 20  # small files of zeros are common, and harmless


def require_usual_record(size: int, file: str | None = None) -> None:
    if size > RECORD.value:
        raise RECORD.refusal(f"its size is {size:,} bytes", file)


def most_unpacked(packed: int) -> int:
    return max(_ANY_RATIO_BYTES, packed * RATIO.value)


def require_usual_ratio(packed: int, unpacked: int, file: str) -> None:
    if unpacked > most_unpacked(packed):
        raise RATIO.refusal(f"{packed:,} bytes of it unpack to {unpacked:,}", file)


def require_shallow(
    level: Sequence[Any], children: Callable[..., Sequence[Any]], file: str | None = None
) -> None:
    """Walk trees without recursion. `children` takes all the nodes of one level."""
    for _ in range(NESTING.value + 1):
        if not (level := children(*level)):
            return
    raise too_deep(file)


def too_deep(file: str | None = None) -> DataError:
    return NESTING.refusal("it is nested too deeply", file)


def setting(variable: str) -> int | None:
    return _amount(variable, chosen) if (chosen := os.environ.get(variable)) else None


@functools.cache
def _amount(variable: str, chosen: str) -> int:
    if not (amount := _AMOUNT.fullmatch(chosen.strip().upper())):
        raise UsageError(f"{variable} must be an amount such as 500M, 20G or 1000, not {chosen!r}.")
    return int(float(amount[1]) * 1024 ** ("", *"KMGT").index(amount[2]))
