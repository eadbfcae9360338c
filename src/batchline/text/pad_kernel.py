"""Padding ids to one length."""

from __future__ import annotations

from typing import Any

from batchline.columns import Array
from batchline.jit import kernel
from batchline.rng import Rows


@kernel
def pad(values: Array, starts: Rows, stops: Rows, fill: Any, on_left: bool, out: Array) -> bool:
    """Put each `values[start:stop]` in its row of `out`, unless one is too long."""
    for row in range(len(out)):
        count = stops[row] - starts[row]
        if count > out.shape[1]:
            return False
        first = out.shape[1] - count if on_left else 0
        for at in range(out.shape[1]):
            out[row, at] = fill
        for at in range(count):
            out[row, first + at] = values[starts[row] + at]
    return True
