"""Reading stretches of our own files, of which any may be missing or cut short."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline import workspace
from batchline.rng import Rows
from batchline.storage.shards import has_kernel

_KERNEL_FROM = 8  # spans; fewer are not worth importing numba for


def read_spans(
    paths: Sequence[str], file_of: Rows, starts: Rows, sizes: Rows, copies: Rows | None = None
) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """The spans end to end, and for each whether it could be read.

    Args:
        copies: The size of each file, if they lie in the unpack area, which is told of their use.
    """
    bounds = np.concatenate([[0], sizes.cumsum()])
    out = workspace.empty((int(bounds[-1]),), np.uint8)
    unread = file_of.argsort(kind="stable")
    if len(unread) >= _KERNEL_FROM and has_kernel():
        from batchline.storage.linux import read_pieces

        names = np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)
        facts = np.full((len(paths), 3), -1, np.int64)
        facts[:, 0] = [0, *(np.flatnonzero(names[:-1] == 0) + 1)]
        facts[:, 1] = -1 if copies is None else copies
        starts = np.ascontiguousarray(starts)
        unread = unread[: read_pieces(names, facts, file_of, starts, bounds, out, unread)]
    is_read = np.ones(len(sizes), bool)
    is_read[unread] = False
    for index, slots in itertools.groupby(unread.tolist(), file_of.item):
        with suppress(OSError), open(paths[index], "rb") as file:
            for slot in slots:
                file.seek(starts[slot])
                is_read[slot] = (
                    file.readinto(out[bounds[slot] : bounds[slot + 1]].data) == sizes[slot]
                )
    return out, is_read
