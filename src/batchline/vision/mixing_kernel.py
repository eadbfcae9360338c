"""The kernel of MixUp: one pass over a batch, where NumPy would make four."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.jit import kernel


@kernel
def mix(
    rows: NDArray[Any], share: float, offset: float, start: int, stop: int, out: NDArray[Any]
) -> None:
    """Blend some of uint8 or float32 [B, values] with the rows before. 0.5 as `offset` rounds."""
    own, other, extra = np.float32(share), np.float32(1 - share), np.float32(offset)
    for i in range(start, stop):
        row, before, target = rows[i], rows[i - 1], out[i]
        for j in range(len(row)):
            target[j] = np.float32(row[j]) * own + np.float32(before[j]) * other + extra
