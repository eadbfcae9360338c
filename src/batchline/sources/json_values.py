"""JSON, parsed quickly, and columns of what it gives."""

from __future__ import annotations

import gc
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from batchline.columns import Objects
from batchline.rng import Rows
from batchline.storage.limits import require_shallow, too_deep
from batchline.table import Table


class Fresh(Objects):
    """Values that were made for this read alone, so a batch can have them without a copy."""

    def take(self, rows: Rows | slice) -> Objects:  # type: ignore[override]
        # Rows that are taken by number may repeat, and then need copies.
        return Fresh(self.items[rows]) if isinstance(rows, slice) else super().take(rows)

    def values(self) -> list[Any]:
        return self.items.tolist()


@cache
def strict_parser() -> Any:
    import msgspec

    return msgspec.json.Decoder().decode


def parsed(data: bytes | memoryview) -> Any:
    """What `json.loads` gives. It is left only NaN, byte-order marks and the like, and errors."""
    try:
        [value] = shallow([_any_json(data)])
    except RecursionError:
        raise too_deep() from None
    return value


def shallow(values: list[Any]) -> list[Any]:
    """The parsed values, unless one is nested past the limit."""
    require_shallow(values, gc.get_referents)  # which lists what lists and dicts hold, at C's speed
    return values


def _any_json(data: bytes | memoryview) -> Any:
    with suppress(ValueError):
        return strict_parser()(data)
    return json.loads(str(data, "utf-8-sig"))


def table_of(objects: Sequence[dict[str, Any]]) -> Table:
    """Rows that were just parsed. Nearly always they all have the same keys."""
    first = objects[0]
    if sum(map(len, objects)) == len(first) * len(objects):
        with suppress(KeyError):
            columns: dict[Any, Any] = {
                key: Fresh.of(map(itemgetter(key), objects)) for key in first
            }
            return Table(columns, np.arange(len(objects)))
    return Table.from_rows(objects)
