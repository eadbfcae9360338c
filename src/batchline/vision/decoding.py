"""Ops that make lazy images of other fields."""

from __future__ import annotations

import os
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import checks
from batchline.errors import DataError, UsageError
from batchline.ops import Fields, Op
from batchline.rng import Draws
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.followers import require_known_orientation
from batchline.vision.images import Images
from batchline.vision.pictures import Decoding, Encoded


class _MakeImages(Op):
    field: Key
    mode: str
    exif: bool | None
    draft: bool

    def __post_init__(self) -> None:
        Decoding(self.mode, self.exif, self.draft)

    @abstractmethod
    def picture(self, value: Any, decoding: Decoding) -> Encoded: ...

    def fields_after(self, fields: Fields) -> Fields:
        checks.field(self.field, fields)
        return fields

    def apply(self, table: Table, draws: Draws) -> Table:
        column, decoding = table[self.field], Decoding(self.mode, self.exif, self.draft)
        if not isinstance(column, Images):
            pictures = [self.picture(value, decoding) for value in column.values()]
        elif column.edited_plan is None and all(type(p) is Encoded for p in column.pictures):
            # A source's own lazy images, such as a tar's: this op only says how to decode them.
            pictures = [Encoded(decoding, p.path, p.data) for p in column.pictures]
        else:
            raise UsageError(f"Field {self.field!r} is decoded already. Put {self.name} first.")
        return require_known_orientation(table.with_columns({self.field: Images.of(pictures)}))


@dataclass(frozen=True)
class Decode(_MakeImages):
    """Make an image of a field of encoded bytes. `mode` and `draft` are as for `read_images`.

    Args:
        exif: Whether to turn images upright. By default they are turned, but where boxes or masks
            are declared, such an image is an error until you say which way those were drawn.
    """

    field: Key = "image"
    mode: str = "RGB"
    exif: bool | None = None
    draft: bool = False

    def picture(self, value: Any, decoding: Decoding) -> Encoded:
        if isinstance(value, list) and len(value) == 1:  # as a TFRecord feature has it
            [value] = value
        is_array_of_bytes = (
            isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1
        )
        if not (is_array_of_bytes or isinstance(value, bytes | bytearray | memoryview)):
            raise DataError(f"field {self.field!r} holds {value!r:.40}, not an image's bytes")
        return Encoded(decoding, None, value if isinstance(value, bytes) else memoryview(value))


@dataclass(frozen=True)
class Load(_MakeImages):
    """Make an image of a field of paths, which may be relative to `root`. See also `Decode`."""

    field: Key = "image"
    root: str | os.PathLike[str] | None = None
    mode: str = "RGB"
    exif: bool | None = None
    draft: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        root = os.path.abspath(os.path.expanduser(self.root or ""))
        if not os.path.isdir(root):
            raise UsageError(f"root must be a folder, and {root!r} is not one.")
        object.__setattr__(self, "root", root)  # workers may have another working directory

    def picture(self, value: Any, decoding: Decoding) -> Encoded:
        if not isinstance(value, str | os.PathLike):
            raise DataError(f"field {self.field!r} holds {value!r:.40}, not a path")
        return Encoded(decoding, os.path.join(self.root or "", value))

    def files(self, table: Table) -> list[str]:
        return [os.path.join(self.root or "", path) for path in table[self.field].values()]
