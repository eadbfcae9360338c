"""The token ids of many texts in one array, so that no Python object is made for a text."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from batchline.columns import Array
from batchline.rng import Rows


class Ids(NamedTuple):
    """Text i has `values[starts[i]:stops[i]]`."""

    values: Array
    starts: Rows
    stops: Rows

    @classmethod
    def of(cls, lists: Iterable[list[int]]) -> Ids:
        values, bounds = array("q"), [0]
        for ids in lists:
            values += array("q", ids)
            bounds.append(len(values))
        edges = np.array(bounds, np.int64)
        return cls(np.frombuffer(values, np.int64), edges[:-1], edges[1:])

    def lists(self) -> list[list[int]]:
        values, spans = self.values.tolist(), (self.starts.tolist(), self.stops.tolist())
        return [values[start:stop] for start, stop in zip(*spans, strict=True)]

    def with_texts(self, rows: Rows, others: Ids) -> Ids:
        """With `others` in place of the ids of those texts."""
        starts, stops, offset = self.starts.copy(), self.stops.copy(), len(self.values)
        starts[rows], stops[rows] = others.starts + offset, others.stops + offset
        return Ids(np.concatenate([self.values, others.values]), starts, stops)
