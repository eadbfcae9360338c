"""Limits in bytes, which environment variables set so that workers inherit them."""

from __future__ import annotations

import os
import re

from batchline.errors import UsageError

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *([KMGT]?)(?:I?B)?")
_RECORD_LIMIT = "BATCHLINE_RECORD_LIMIT"

RECORD_REMEDY = f"If that size is right, raise {_RECORD_LIMIT}."


def size_setting(variable: str) -> int | None:
    if not (chosen := os.environ.get(variable)):
        return None
    if not (size := _SIZE.fullmatch(chosen.strip().upper())):
        raise UsageError(f"{variable} must be a size such as 500M or 20G, not {chosen!r}.")
    return int(float(size[1]) * 1024 ** ("", *"KMGT").index(size[2]))


def record_limit() -> int:
    """The most bytes in one record, line or member of an archive."""
    return size_setting(_RECORD_LIMIT) or 512 << 20
