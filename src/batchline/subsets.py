"""Finding the rows of a subset by looking at all of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from batchline.collation import Collator, as_numpy, is_array
from batchline.columns import Column, Dense
from batchline.digest import digest
from batchline.errors import DataError, UnknownKey, UsageError
from batchline.executors.scan import scan
from batchline.nodes import Map, Node, WithColumns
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
        job = Job(_numbered(Map(node, KeepRows(function, batched))), Collator())
        try:
            found = [batch["index"] for _, batch in scan(job, "filter")]
        except DataError as error:
            error.remedy = "Fix or remove it, or catch the error in filter's fn and return False."
            raise
        return {"rows": np.concatenate([np.empty(0, np.int64), *found])}

    if key is None:
        return search()["rows"]
    return remembered("filter-1", digest(key, node.fingerprint()), search)["rows"]


def rows_with(node: Node, field: Key, keys: Iterable[Any]) -> Rows:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise UsageError(f"lookup takes a list of keys: write [{keys!r}].")
    wanted = [_hashable(key) for key in keys]
    found: dict[Any, int | None] = dict.fromkeys(wanted)
    job = Job(_numbered(Map(node, Select((field,), as_tuple=True))), _as_keys)
    for _, batch in scan(job, "lookup"):
        for value, number in batch:
            if value in found:
                if found[value] is not None:
                    raise UsageError(
                        f"Rows {found[value]} and {number} both have {field}={value!r}. "
                        "lookup needs unique keys; use filter to keep every match."
                    )
                found[value] = number
    for key, row in found.items():
        if row is None:
            raise UnknownKey(f"No row has {field}={key!r}.")
    return np.array([found[key] for key in wanted], np.int64)


def _numbered(node: Node) -> Node:
    return WithColumns(node, {"index": None})


def _as_keys(table: Table, bounds: Sequence[int]) -> list[Any]:
    rows = list(zip(*map(_keys, table.columns.values()), strict=True))
    return [rows[start:stop] for start, stop in itertools.pairwise(bounds)]


def _keys(column: Column) -> list[Any]:
    if isinstance(column, Dense) and column.base.ndim == 1:
        return column.array.tolist()
    return [_hashable(value) for value in column.values()]


def _hashable(key: Any) -> Any:
    key = as_numpy(key).tolist() if is_array(key) else key
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
