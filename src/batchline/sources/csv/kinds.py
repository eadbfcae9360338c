"""Which columns are numbers or bools, judged a block at a time."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_HEAD_ROWS = 100  # most text gives itself away in these
_MISSING = r"^(|NA|N/A|n/a|#N/A|NULL|null|None)$"
# What a number would not give back is text: a leading zero, or a plus before a whole number.
_WHOLE = r"-?(0|[1-9]\d*)"
_REAL = rf"{_WHOLE}|[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)e[-+]?\d+|[-+]?((0|[1-9]\d*)\.\d*|\.\d+)"
_PATTERNS = {"int64": _WHOLE, "float64": rf"{_REAL}|[-+]?(inf|infinity|nan)", "bool": "true|false"}
_TOO_LONG, _TEXT = "too long", "text"


class Evidence(NamedTuple):
    """What some rows of a column hold.

    Attributes:
        kinds: For each block with a filled cell, the narrowest kind that holds them all.
        lead: How many more of the first rows look like numbers or bools than like text.
        odd: The row and the text of the first cell that is no number, if there is one.
    """

    rows: int = 0
    kinds: Sequence[str] = ()
    lead: int = 0
    odd: tuple[int, str] | None = None

    @classmethod
    def of(cls, text: pa.ChunkedArray) -> Evidence:
        head = _filled(text[:_HEAD_ROWS])
        is_typed = _matches(head, "|".join(_PATTERNS.values()))
        lead = is_typed.true_count - is_typed.false_count
        values = head if lead < 0 else _filled(text)
        if values.null_count == len(values):
            return cls(len(text))
        if (kind := _kind(values)) not in ("bool", _TEXT):
            return cls(len(text), [kind], lead)
        row = pc.index(_matches(values, rf"{_PATTERNS['float64']}|[-+]?\d+"), False).as_py()
        return cls(len(text), [kind], lead, (row, text[row].as_py()[:40]) if row >= 0 else None)

    def then(self, later: Evidence) -> Evidence:
        """The evidence of these rows and of those that follow."""
        lead = self.lead + later.lead * (self.rows < _HEAD_ROWS)
        odd = self.odd or (later.odd and (self.rows + later.odd[0], later.odd[1]))
        return Evidence(self.rows + later.rows, sorted({*self.kinds, *later.kinds}), lead, odd)

    def verdict(self, name: str) -> pa.DataType:
        """Numbers or bools if all the cells that are filled hold them, or else text."""
        kinds = set(self.kinds) - ({"int64", _TOO_LONG} if "float64" in self.kinds else set())
        if len(kinds) == 1 and kinds <= _PATTERNS.keys():
            return pa.type_for_alias(*kinds)
        if self.odd and self.lead >= 0:
            warnings.warn(
                f"Column {name!r} is read as text, because row {self.odd[0]} holds "
                f"{self.odd[1]!r:.40}. If it should be numbers, mend or empty such cells.",
                stacklevel=1,
            )
        return pa.large_string()


def converted(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:  # some cell is empty, or has spaces around it
        return _filled(text).cast(kind)


def _kind(values: pa.Array) -> str:
    for kind, pattern in _PATTERNS.items():
        if not _matches(values, pattern).false_count:
            try:
                values.cast(kind)
            except pa.ArrowInvalid:
                return _TOO_LONG if kind == "int64" else _TEXT
            return kind
    return _TEXT


def _filled(text: pa.ChunkedArray) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(text.combine_chunks())
    is_missing = pc.match_substring_regex(trimmed, _MISSING)
    return pc.if_else(is_missing, pa.nulls(len(text), text.type), trimmed)


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"(?i)^({pattern})$")
