"""Token ids as bytes, which Python joins, cuts and pads faster than lists or small arrays."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

ID_BYTES = 8


def packed(ids: Sequence[int]) -> bytes:
    """The ids as int64."""
    return array("q", ids).tobytes()
