"""Ops that make lazy images of other fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import checks
from batchline.errors import DataError, UsageError
from batchline.ops import Fields, Op
from batchline.rng import Draws
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.images import Images
from batchline.vision.pictures import Decoding, Encoded


@dataclass(frozen=True)
class Decode(Op):
    """Make an image of a field of encoded bytes. `mode`, `exif` and `draft` are `read_images`'s."""

    field: Key = "image"
    mode: str = "RGB"
    exif: bool | None = None
    draft: bool = False

    def __post_init__(self) -> None:
        self._decoding()

    def _decoding(self) -> Decoding:
        return Decoding(self.mode, True if self.exif is None else self.exif, self.draft)

    def fields_after(self, fields: Fields) -> Fields:
        checks.field(self.field, fields)
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        column, decoding = table[self.field], self._decoding()
        if isinstance(column, Images):
            raise UsageError(f"Field {self.field!r} is an image already. Leave Decode out.")
        pictures = [Encoded(decoding, None, self._bytes(value)) for value in column.values()]
        return table.with_columns({self.field: Images.of(pictures)})

    def _bytes(self, value: Any) -> bytes | memoryview:
        if isinstance(value, list) and len(value) == 1:  # as a TFRecord feature has it
            [value] = value
        if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1:
            return value.data
        if not isinstance(value, bytes | bytearray | memoryview):
            raise DataError(f"field {self.field!r} holds {value!r:.40}, not an image's bytes")
        return value if isinstance(value, bytes) else memoryview(value)
