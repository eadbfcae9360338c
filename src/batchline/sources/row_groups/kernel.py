"""Records sorted into streams in one call, since each release of the GIL costs a wait."""

from __future__ import annotations

import numpy as np

from batchline.columns import Array
from batchline.jit import copy_bytes, helper, kernel
from batchline.rng import Rows


@kernel
def split(
    data: Array, bounds: Rows, is_lengths: Array, out: Array, cuts: Rows
) -> tuple[bool, Rows, Rows]:
    """Gather each stream's shares into `out`, where each stream starts on a multiple of 16.

    Row i's share of stream s lands at `cuts[s, i]:cuts[s, i + 1]`. Returns whether the records are
    sound, the running sums from 0 of each stream of lengths, and where each stream's sums start.
    """
    streams, rows = len(is_lengths), len(bounds) - 1
    firsts = np.zeros(streams + 1, np.int64)
    for row in range(rows):
        left = bounds[row + 1] - bounds[row] - 4 * streams
        for stream in range(streams if left >= 0 else 0):
            cuts[stream, row + 1] = _uint32(data, bounds[row] + 4 * stream)
            left -= cuts[stream, row + 1]
        if left:
            return False, firsts, firsts
    for stream in range(streams):
        cuts[stream, 0] = (cuts[stream - 1, rows] + 15) & -16 if stream else 0
        for row in range(rows):
            cuts[stream, row + 1] += cuts[stream, row]
        count = (cuts[stream, rows] - cuts[stream, 0]) // 4 + 1
        firsts[stream + 1] = firsts[stream] + count * is_lengths[stream]
    for row in range(rows):
        source = bounds[row] + 4 * streams
        for stream in range(streams):
            size = cuts[stream, row + 1] - cuts[stream, row]
            copy_bytes(out[cuts[stream, row] :].ctypes.data, data[source:].ctypes.data, size)
            source += size
    sums = np.zeros(firsts[streams], np.int64)
    for stream in range(streams):
        first = firsts[stream]
        for i in range(firsts[stream + 1] - first - 1):
            sums[first + i + 1] = sums[first + i] + _uint32(out, cuts[stream, 0] + 4 * i)
    return True, sums, firsts


@helper
def _uint32(data: Array, at: int) -> int:
    value = np.int64(0)
    for i in range(4):
        value |= np.int64(data[at + i]) << 8 * i
    return value  # type: ignore[return-value]
