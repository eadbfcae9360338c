"""Limits on input. Environment variables set them, so that workers inherit them."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass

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


def setting(variable: str) -> int | None:
    return _amount(variable, chosen) if (chosen := os.environ.get(variable)) else None


@functools.cache
def _amount(variable: str, chosen: str) -> int:
    if not (amount := _AMOUNT.fullmatch(chosen.strip().upper())):
        raise UsageError(f"{variable} must be a size such as 500M or 20G, not {chosen!r}.")
    return int(float(amount[1]) * 1024 ** ("", *"KMGT").index(amount[2]))
