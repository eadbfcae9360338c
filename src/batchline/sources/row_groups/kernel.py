"""Records gathered, and sorted into streams, by kernels: each release of the GIL costs a wait."""

from __future__ import annotations

import numpy as np

from batchline.addresses import copy_bytes
from batchline.columns import Array
from batchline.jit import helper, kernel
from batchline.rng import Rows
from batchline.storage.checksums import word_at


@kernel
def split(data: Array, bounds: Rows, is_lengths: Array, out: Array) -> tuple[Rows, Rows, Rows]:
    """Gather each stream's shares into `out`, where each stream starts on a multiple of 16.

    Returns:
        The running sums from 0 of each stream of lengths, end to end.
        `cuts`, where row i's share of stream s lands at `cuts[s, i]:cuts[s, i + 1]`.
        For each stream, whether it is read from the sums, and its start and stop there or in `out`.
    """
    streams, rows = len(is_lengths), len(bounds) - 1
    cuts, ends = np.empty((streams, rows + 1), np.int64), np.empty((streams, 3), np.int64)
    for row in range(rows):
        left = bounds[row + 1] - bounds[row] - 4 * streams
        for stream in range(streams if left >= 0 else 0):
            cuts[stream, row + 1] = _uint32(data, bounds[row] + 4 * stream)
            left -= cuts[stream, row + 1]
        if left:
            raise ValueError("a record's sizes do not add up")
    stop = summed = 0
    for stream in range(streams):
        cuts[stream, 0] = start = (stop + 15) & -16
        for row in range(rows):
            cuts[stream, row + 1] += cuts[stream, row]
        stop = cuts[stream, rows]
        if is_lengths[stream]:
            ends[stream] = 1, summed, summed + (stop - start) // 4 + 1
            summed = ends[stream, 2]
        else:
            ends[stream] = 0, start, stop
    for row in range(rows):
        source = bounds[row] + 4 * streams
        for stream in range(streams):
            size = cuts[stream, row + 1] - cuts[stream, row]
            copy_bytes(out[cuts[stream, row] :].ctypes.data, data[source:].ctypes.data, size)
            source += size
    sums = np.zeros(summed, np.int64)
    for stream in range(streams):
        first = ends[stream, 1]
        for i in range(ends[stream, 2] - first - 1 if is_lengths[stream] else 0):
            sums[first + i + 1] = sums[first + i] + _uint32(out, cuts[stream, 0] + 4 * i)
    return sums, cuts, ends


@kernel
def gathered(addresses: Rows, sizes: Rows) -> tuple[Array, Rows]:
    """The records at these addresses end to end, and the bounds between them."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    for row in range(len(sizes)):
        bounds[row + 1] = bounds[row] + sizes[row]
    out = np.empty(bounds[-1], np.uint8)
    for row in range(len(sizes)):
        copy_bytes(out[bounds[row] :].ctypes.data, addresses[row], sizes[row])
    return out, bounds


@helper
def _uint32(data: Array, at: int) -> int:
    return np.int64(word_at(data, np.uint64(at), np.uint64(4)))  # type: ignore[return-value]
