"""Many names in one array of bytes, at a tenth of a list's memory. Each follows a NUL."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from batchline.rng import Rows

_SEARCHED_BYTES = 1 << 16  # at a time, since malloc may keep what large temporaries took


class Names:
    """Packed names that can be taken by number."""

    def __init__(self, packed: NDArray[np.uint8]) -> None:
        self.packed = packed
        count, filled = len(packed) - np.count_nonzero(packed), 0
        self._gaps = np.full(count + 1, len(packed), np.min_scalar_type(len(packed)))
        for start in range(0, len(packed), _SEARCHED_BYTES):
            gaps = start + np.flatnonzero(packed[start : start + _SEARCHED_BYTES] == 0)
            self._gaps[filled : (filled := filled + len(gaps))] = gaps

    def __len__(self) -> int:
        return len(self._gaps) - 1

    def take(self, rows: Rows, prefix: str = "") -> list[str]:
        bounds = zip(self._gaps[rows].tolist(), self._gaps[rows + 1].tolist(), strict=True)
        view = self.packed.data
        chosen = os.fsdecode(b"".join([view[start:stop] for start, stop in bounds]))
        return [prefix + name for name in chosen.split("\0")[1:]]


def packed(names: Sequence[str], prefix: str = "") -> NDArray[np.uint8]:
    """The names, each after the prefix. Such arrays can be joined."""
    return np.frombuffer(os.fsencode(f"\0{prefix}".join(["", *names])), np.uint8)


def unpacked(names: NDArray[np.uint8]) -> list[str]:
    return os.fsdecode(names.tobytes()).split("\0")[1:]
