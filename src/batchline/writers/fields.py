"""Flat names for the fields of any row or batch, since file formats have no nesting."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from batchline import tree
from batchline.errors import UsageError


def flat_fields(row: Any) -> dict[str, Any]:
    """Each value by its name: `a`, `a/b` if nested, `0` in a tuple, and `value` if bare."""
    fields: dict[str, Any] = {}
    for name, value in _named(row, ""):
        if name in fields:
            raise UsageError(f"Two fields would be stored as {name!r}. Rename one.")
        fields[name] = value
    return fields


def _named(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if tree.form_of(type(value)) is None:
        yield name or "value", value
        return
    fields = value._asdict() if hasattr(value, "_asdict") else value
    for key, item in fields.items() if isinstance(fields, Mapping) else enumerate(fields):
        yield from _named(item, f"{name}/{key}" if name else str(key))
