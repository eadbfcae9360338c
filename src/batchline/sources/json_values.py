"""One JSON value at a time."""

from __future__ import annotations

import gc
import json
from contextlib import suppress
from functools import cache
from typing import Any

from batchline.storage.limits import require_shallow, too_deep


def parsed(data: bytes | memoryview) -> Any:
    """What `json.loads` gives. It is left only NaN, byte-order marks and the like, and errors."""
    try:
        value = _any_json(data)
    except RecursionError:
        raise too_deep() from None
    require_shallow([value], gc.get_referents)  # which opens lists and dicts at C's speed
    return value


def _any_json(data: bytes | memoryview) -> Any:
    with suppress(ValueError):
        return _strict_parser()(data)
    return json.loads(str(data, "utf-8-sig"))


@cache
def _strict_parser() -> Any:
    import msgspec

    return msgspec.json.Decoder().decode
