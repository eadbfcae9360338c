"""Choosing among the named columns of files that must agree on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchline import checks
from batchline.errors import DataError, UnknownKey, UsageError, printable


def chosen_columns(columns: Any) -> list[str] | None:
    """A checked copy of a `columns` argument."""
    if columns is None:
        return None
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else []
    if not all(isinstance(name, str) for name in names) or not 0 < len(set(names)) == len(names):
        raise UsageError(f"columns must be a list of distinct names, not {columns!r}.")
    return names


def common_columns(headers: Mapping[str, Sequence[str]], chosen: list[str] | None) -> list[str]:
    """The columns to read, given the names in each file."""
    first, usual = next(iter(headers.items()))
    wanted = list(usual) if chosen is None else chosen
    for path, names in headers.items():
        counts = Counter(names)
        if chosen is None and counts.keys() != set(usual):
            raise UsageError(
                f"{printable(path)} has the columns {checks.listed(names)}, but {printable(first)} "
                f"has {checks.listed(usual)}. Pass columns= to read those that all files have."
            )
        for name in wanted:
            if not counts[name]:
                raise UnknownKey(
                    f"{printable(path)} has no column {name!r}. It has {checks.listed(names)}."
                )
            if counts[name] > 1:
                remedy = "Rename them, or pass columns= without that name."
                raise DataError(f"{counts[name]} columns are named {name!r}", path, remedy=remedy)
    return wanted
