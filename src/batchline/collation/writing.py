"""Allocating batches, and having a column write them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from batchline import workspace
from batchline.buffers import ALIGNMENT
from batchline.collation.values import is_uniform
from batchline.columns import Array, Arrays
from batchline.rng import Rows

_SHARED_FROM = 4 << 20  # bytes; copying less takes no longer than calling for help


def written(column: Arrays, bounds: Sequence[int], shapes: Rows, fill: Any = 0) -> list[Array]:
    """A batch of the rows from each bound to the next, each with rows of its own shape.

    Small batches are cut from one array: one copy, and one release of the GIL, for all.
    """
    parts = list(itertools.pairwise(bounds))
    if is_uniform(shapes):
        whole = workspace.empty((len(column), *shapes[0].tolist()), column.dtype)
        if column.is_costly or whole.nbytes >= _SHARED_FROM:
            workspace.share(lambda rows: column.take(rows).write(whole[rows], fill), len(column))
        else:
            column.write(whole, fill)
        if len(parts) == 1:
            return [whole]
        row, size = whole.shape[1:], whole.size // len(whole)
        full = [(stop - start, *row) for start, stop in parts]
        return workspace.cut(whole.reshape(-1), [start * size for start, _ in parts], full)

    full = [(b - a, *shape) for (a, b), shape in zip(parts, shapes.tolist(), strict=True)]
    starts = [0, *itertools.accumulate(size + -size % ALIGNMENT for size in map(math.prod, full))]
    outs = workspace.cut(workspace.empty((starts.pop(),), column.dtype), starts, full)

    def write(some: slice) -> None:
        column.take(slice(bounds[some.start], bounds[some.stop])).write_each(outs[some], fill)

    workspace.share(write, len(outs))
    return outs
