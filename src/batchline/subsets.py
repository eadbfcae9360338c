"""Finding the rows of a subset by looking at all of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from batchline.collation import as_numpy, is_array
from batchline.columns import Dense
from batchline.digest import digest
from batchline.errors import UnknownKey, UsageError
from batchline.executors.scan import scan
from batchline.nodes import Map, Node
from batchline.ops.fields import Select
from batchline.ops.functions import KeepRows, UserFunction
from batchline.rng import Rows
from batchline.storage.cache_folder import remembered
from batchline.table import Table
from batchline.task import Job
from batchline.tree import Key


def rows_where(node: Node, function: UserFunction, batched: bool, key: str | None) -> Rows:
    if function.is_random:
        raise UsageError("filter's fn cannot take rng. To drop rows at random, map to bl.DROP.")
    if key is not None and not isinstance(key, str):
        raise UsageError(f"key must be a string, not {key!r}.")

    def search() -> dict[str, Rows]:
        job = Job(Map(node, KeepRows(function, batched)), _as_slots)
        found = [first + slots for first, slots in scan(job, "filter")]
        return {"rows": np.concatenate([np.empty(0, np.int64), *found])}

    stored = (
        search() if key is None else remembered("filter-1", digest(key, node.fingerprint()), search)
    )
    return stored["rows"]


def rows_with(node: Node, field: Key, keys: Iterable[Any]) -> Rows:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise UsageError(f"lookup takes a list of keys: write [{keys!r}].")
    wanted = [_hashable(key) for key in keys]
    found: dict[Any, int | None] = dict.fromkeys(wanted)
    for first, (slots, values) in scan(Job(Map(node, Select((field,))), _as_keys), "lookup"):
        for slot, value in zip(slots.tolist(), values, strict=True):
            if value in found:
                if found[value] is not None:
                    raise UsageError(
                        f"Rows {found[value]} and {first + slot} both have {field}={value!r}. "
                        "lookup needs unique keys; use filter to keep every match."
                    )
                found[value] = first + slot
    for key, row in found.items():
        if row is None:
            raise UnknownKey(f"No row has {field}={key!r}.")
    return np.array([found[key] for key in wanted], np.int64)


def _as_slots(table: Table, bounds: Sequence[int]) -> list[Any]:
    return [table.slots[start:stop] for start, stop in itertools.pairwise(bounds)]


def _as_keys(table: Table, bounds: Sequence[int]) -> list[Any]:
    [column] = table.columns.values()
    is_flat = isinstance(column, Dense) and column.base.ndim == 1
    keys = column.array.tolist() if is_flat else [_hashable(v) for v in column.values()]  # type: ignore[attr-defined]
    return [(table.slots[a:b], keys[a:b]) for a, b in itertools.pairwise(bounds)]


def _hashable(key: Any) -> Any:
    key = as_numpy(key).tolist() if is_array(key) else key
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
