"""The Tokenize op."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchline import checks, workspace
from batchline.columns import Array, Column, Dense, Ragged
from batchline.errors import DataError, UsageError
from batchline.ops import Fields, Op
from batchline.rng import Draws
from batchline.table import Stacking, Table
from batchline.text.encoders import Encoder, encoder_for
from batchline.text.ids import Ids
from batchline.tree import Key

_PADDINGS = ("max_length", "longest", "do_not_pad", True, False, None)


@dataclass(frozen=True, init=False)
class Tokenize(Op):
    """Add a text field's token ids, int64 [length]: exactly those that the tokenizer gives.

    Args:
        tokenizer: One from `transformers` or `tokenizers`, which is copied as it is now and never
            changed; or any function from a string to its ids.
        field: The field that holds the text, as str or as UTF-8 bytes.
        into: The field for the ids. It may be `field` itself.
        max_length: Longer texts are truncated, as the tokenizer does it. By default, its own limit.
        padding: "max_length", "longest" (in each batch) or False, with the tokenizer's own pad id
            and on its own side.
        mask: The name of a field to add, bool [length], false for padding.
        pad_id: Pad with this id instead. GPT-2's tokenizer has none, and a function's is 0.
    """

    encoder: Encoder
    field: Key
    into: Key
    padding: str
    mask: Key | None
    pad_id: int

    def __init__(
        self,
        tokenizer: Any,
        field: Key,
        into: Key,
        max_length: int | None = None,
        padding: str | bool | None = "max_length",
        mask: Key | None = None,
        *,
        pad_id: int | None = None,
    ) -> None:
        checks.one_of("padding", padding, _PADDINGS)
        padding = padding if isinstance(padding, str) else "longest" if padding else "do_not_pad"
        if mask == into:
            raise UsageError(f"into and mask need different names; both are {into!r}.")
        if max_length is not None:
            max_length = checks.integer("max_length", max_length, 1)
        encoder = encoder_for(tokenizer, max_length)
        pad_id = encoder.pad_id if pad_id is None else checks.integer("pad_id", pad_id, None)
        if padding != "do_not_pad" and pad_id is None:
            raise UsageError(
                "The tokenizer has no pad token. Pass pad_id= (the id of its end token is usual), "
                "or padding=False."
            )
        if padding == "max_length" and encoder.max_length is None:
            raise UsageError(
                'The tokenizer has no length of its own. Pass max_length=, or padding="longest".'
            )
        vars(self).update(
            encoder=encoder, field=field, into=into, padding=padding, mask=mask, pad_id=pad_id or 0
        )

    def fields_after(self, fields: Fields) -> Fields:
        checks.field(self.field, fields)
        if fields is None or not all(isinstance(field, str) for field in fields):
            return None
        added = [self.into] if self.mask is None else [self.into, self.mask]
        return tuple(dict.fromkeys([*fields, *added]))

    def apply(self, table: Table, draws: Draws) -> Table:
        texts = [t if type(t) is str else self._text(t) for t in table[self.field].values()]
        ids = self.encoder(texts)
        table = self._with(table, self.into, ids, self.pad_id)
        if self.mask is None:
            return table
        marks = ids._replace(values=np.ones(len(ids.values), bool))
        return self._with(table, self.mask, marks, False)

    def _text(self, value: Any) -> str:
        if not isinstance(value, str | bytes):
            raise DataError(f"field {self.field!r} must hold text, not {type(value).__name__}")
        return value.decode() if isinstance(value, bytes) else str(value)

    def _with(self, table: Table, name: Key, ids: Ids, fill: int) -> Table:
        on_left = self.encoder.pads_left
        if self.padding == "max_length":
            padded = _padded(ids, self.encoder.max_length or 0, fill, on_left)
            return table.with_columns({name: Dense(padded)})
        table = table.with_columns({name: Ragged.cut(*ids)})
        if self.padding == "do_not_pad":
            return table
        # Which rows share a batch is not known yet, so collation does the padding.
        key = name if name in table.columns else len(table.columns) - 1  # a tuple grows at its end
        return replace(table, declared={**table.declared, key: ToLongest(fill, on_left)})


@dataclass(frozen=True)
class ToLongest(Stacking):
    """Pads sequences to the longest in their batch."""

    value: int
    on_left: bool

    def stacked(self, column: Column) -> Array:
        rows = list(map(np.asarray, column.values()))  # a function may have changed them since
        dtype = np.result_type(*({row.dtype for row in rows if row.size} or {rows[0].dtype}))
        length = max(map(len, rows))
        out = workspace.empty((len(rows), length), dtype)
        out[...] = self.value
        for padded, row in zip(out, rows, strict=True):
            start = length - len(row) if self.on_left else 0
            padded[start : start + len(row)] = row
        return out


def _padded(ids: Ids, length: int, fill: int, on_left: bool) -> Array:
    from batchline.text.pad_kernel import pad

    out = np.empty((len(ids.starts), length), ids.values.dtype)
    if not pad(*ids, fill, on_left, out):
        raise UsageError(f"The tokenizer gave more ids than max_length={length}.")
    return out
