"""Images as Hugging Face `datasets` saves them: a struct of `bytes` and `path`."""

from __future__ import annotations

import itertools
import json
from contextlib import suppress

import pyarrow as pa

from batchline.columns import Column, Objects
from batchline.errors import DataError
from batchline.sources.arrow import apart, nulls
from batchline.sources.row_groups.groups import Groups
from batchline.sources.row_groups.records import Pieces
from batchline.vision.formats import EXTENSIONS
from batchline.vision.images import Images
from batchline.vision.pictures import Decoding, Encoded, load

_DECODING = Decoding(exif=None)


def image_columns(schema: pa.Schema, groups: Groups) -> set[str]:
    """The columns of images. Audio and video have the same struct."""
    features = {}
    with suppress(KeyError, TypeError, ValueError):
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    found = set()
    for column in groups.schema:
        if pa.types.is_struct(column.type) and {f.name for f in column.type} == {"bytes", "path"}:
            if isinstance(feature := features.get(column.name), dict):
                is_image = feature.get("_type") == "Image" and feature.get("decode", True)
            else:  # another tool has rewritten the file
                is_image = len(groups) > 0 and _starts_with_images(column, groups)
            if is_image:
                found.add(column.name)
    return found


def as_images(array: pa.Array) -> Column:
    is_none = nulls(array) | (nulls(array.field("bytes")) & nulls(array.field("path")))
    return apart(array, is_none, _images, lambda rows: Objects.of([None] * len(rows)))


def _images(array: pa.Array) -> Images:
    if (stored := array.field("bytes")).null_count:  # the image is in the file that `path` names
        return Images.of([_picture(row["path"], row["bytes"]) for row in array.to_pylist()])
    data, bounds = Pieces.from_arrow(stored)
    view = data.data
    return Images.of([_picture(None, view[a:b]) for a, b in itertools.pairwise(bounds.tolist())])


def _picture(path: str | None, data: bytes | memoryview | None) -> Encoded:
    return Encoded(_DECODING, path) if data is None else Encoded(_DECODING, None, data)


def _starts_with_images(column: pa.Field, groups: Groups) -> bool:
    table = groups.file(0).read(int(groups.number_of[0]), pa.schema([column]))
    for row in table[0].drop_null()[:16].to_pylist():
        if str(row["path"]).rpartition(".")[2].lower() in EXTENSIONS:
            return True
        with suppress(DataError):
            load([Encoded(_DECODING, None, row["bytes"] or b"")])
            return True
    return False
