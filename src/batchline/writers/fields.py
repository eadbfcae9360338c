"""Flat names for the fields of any row or batch, since file formats have no nesting."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchline.errors import UsageError


def flat_fields(row: Any) -> dict[str, Any]:
    """Each value by its name: `a`, `a/b` if nested, `0` in a tuple, and `value` if bare."""
    fields: dict[str, Any] = {}
    _add(fields, "", row)
    return fields


def _add(fields: dict[str, Any], name: str, value: Any) -> None:
    if not isinstance(value, (tuple, Mapping)):
        if (name := name or "value") in fields:
            raise UsageError(f"Two fields would be stored as {name!r}. Rename one.")
        fields[name] = value
        return
    value = value._asdict() if hasattr(value, "_asdict") else value
    for key, item in enumerate(value) if isinstance(value, tuple) else value.items():
        _add(fields, f"{name}/{key}" if name else str(key), item)
