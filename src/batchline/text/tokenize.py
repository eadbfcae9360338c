"""The Tokenize op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchline import checks
from batchline.columns import Array, Column, Dense, Ragged, object_array
from batchline.errors import DataError, UsageError
from batchline.ops import Fields, Op
from batchline.rng import Draws
from batchline.table import Table
from batchline.text.encoders import Encoder, encoder_for
from batchline.text.ids import ID_BYTES, packed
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
        rows = self.encoder(texts)
        added = {self.into: self._column(rows, packed([self.pad_id]), np.int64)}
        if self.mask is not None:
            marks = [b"\1" * (len(row) // ID_BYTES) for row in rows]
            added[self.mask] = self._column(marks, b"\0", np.bool_)
        return table.with_columns(added)

    def _text(self, value: Any) -> str:
        if not isinstance(value, str | bytes):
            raise DataError(f"field {self.field!r} must hold text, not {type(value).__name__}")
        return value.decode() if isinstance(value, bytes) else str(value)

    def _column(self, rows: list[bytes], pad: bytes, dtype: type[np.generic]) -> Column:
        if self.padding == "do_not_pad":
            return Ragged.of([np.frombuffer(row, dtype) for row in rows])
        column = Unpadded(object_array(rows), pad, self.encoder.pads_left, dtype)
        if self.padding == "longest":
            return column
        return Dense(column.padded(self.encoder.max_length or 0))


@dataclass(frozen=True, eq=False)
class Unpadded(Column):
    """Sequences that are padded when they are taken together, and so to their batch's longest."""

    rows: Array  # of bytes
    pad: bytes  # one element
    pads_left: bool
    dtype: type[np.generic]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Any) -> Unpadded:
        return replace(self, rows=self.rows[rows])

    def value(self, row: int) -> Any:
        return np.frombuffer(self.rows[row], self.dtype).copy()

    def values(self) -> list[Any]:
        return list(self.padded(max(map(len, self.rows), default=0) // len(self.pad)))

    def padded(self, length: int) -> Array:
        """[rows, length]. Joining bytes never gives up the GIL, as NumPy would."""
        filler = self.pad * length
        if self.pads_left:
            rows = [filler[len(row) :] + row for row in self.rows.tolist()]
        else:
            rows = [row + filler[len(row) :] for row in self.rows.tolist()]
        return np.frombuffer(bytearray().join(rows), self.dtype).reshape(len(rows), length)

    @classmethod
    def join(cls, parts: Sequence[Unpadded]) -> Unpadded | None:
        if len({(part.pad, part.pads_left, part.dtype) for part in parts}) > 1:
            return None
        return replace(parts[0], rows=np.concatenate([part.rows for part in parts]))
