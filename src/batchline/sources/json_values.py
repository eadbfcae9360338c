"""JSON, parsed quickly."""

from __future__ import annotations

import gc
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from batchline.columns import Array
from batchline.storage.limits import NESTING, require_shallow, too_deep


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


def has_few_brackets(text: Array, bounds: Sequence[int]) -> bool:
    """Whether no line between these bounds has enough to be nested past the limit."""
    opens, most = (text | 0x20) == ord("{"), NESTING.value  # that bit turns "[" into "{"
    if not most < (count := np.count_nonzero(opens)) <= most * len(bounds):
        return bool(count <= most)
    return bool(np.diff(np.flatnonzero(opens).searchsorted(bounds)).max() <= most)


def _any_json(data: bytes | memoryview) -> Any:
    with suppress(ValueError):
        return strict_parser()(data)
    return json.loads(str(data, "utf-8-sig"))
