"""WebDataset shards: tar archives in which a sample's files share a name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchline.columns import Column, Fresh, Objects, interleave
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError
from batchline.rng import Draws, Rows
from batchline.sources import json_values, npy
from batchline.sources.sharded import Sharded
from batchline.storage.cache_folder import Stored
from batchline.storage.compression import with_suffixes
from batchline.storage.names import Names
from batchline.storage.patterns import Patterns, matching
from batchline.storage.shards import Shards, open_shards
from batchline.storage.tar import Samples
from batchline.table import Table
from batchline.tree import ABSENT
from batchline.vision.formats import EXTENSIONS
from batchline.vision.images import Images
from batchline.vision.pictures import Decoding, Encoded

_PARSERS: dict[str, Callable[[memoryview], Any]] = {
    **dict.fromkeys(["txt", "text", "transcript"], lambda data: str(data, "utf-8-sig")),
    **dict.fromkeys(
        ["cls", "cls2", "index", "inx", "id"], lambda data: int(str(data, "utf-8-sig"))
    ),
    **dict.fromkeys(["json", "jsn"], json_values.parsed),
    "npy": lambda data: npy.parsed(data, None),
}


def read_webdataset(
    patterns: Patterns, *, mode: str = "RGB", exif: bool | None = None, draft: bool = False
) -> Dataset:
    """The samples in tar archives, plain or compressed.

    A row has `__key__`, which is its files' name up to the first dot, and a field for each of
    their extensions. Text, JSON, classes and npy are parsed, images are decoded when they are
    needed, and all else is bytes: nothing is unpickled.

    Args:
        patterns: Files, folders, globs, brace ranges or URLs.
        mode, exif, draft: How to decode images, as for `vision.Decode`.
    """
    decoding = Decoding(mode, exif, draft)
    paths = matching(patterns, [*with_suffixes("tar"), "tgz"])
    return Dataset(WebDataset(*open_shards(paths, Samples()), decoding))


class WebDataset(Sharded):
    def __init__(self, shards: Shards, indexes: Sequence[Stored], decoding: Decoding) -> None:
        super().__init__(shards, decoding)
        self._decoding = decoding
        self._keys = Names(np.concatenate([index["keys"] for index in indexes]))
        numbers: dict[str, int] = {}
        fields = []
        for index in indexes:
            own = [numbers.setdefault(name, len(numbers)) for name in index["extensions"].tolist()]
            fields.append(np.array(own, np.min_scalar_type(len(numbers)))[index["fields"]])
        self._extensions, self._field_of_piece = list(numbers), np.concatenate(fields)
        self.fields = ("__key__", *filter(None, numbers))

    def read(self, rows: Rows, draws: Draws) -> Table:
        pieces, places = self.shards.pieces(rows)
        buffer, edges = self.shards.read(pieces)
        view, bounds = buffer.data, edges.tolist()
        members: defaultdict[int, dict[int, memoryview]] = defaultdict(dict)
        fields = self._field_of_piece[pieces].tolist()
        for field, place, start, stop in zip(
            fields, places.tolist(), bounds, bounds[1:], strict=False
        ):
            members[field][place] = view[start:stop]
        columns: dict[str, Column] = {"__key__": Objects.of(self._keys.take(rows))}
        for field, extension in enumerate(self._extensions):
            if extension:  # which only damage lacks
                columns[extension] = self._column(extension, members[field], len(rows))
        return Table.of(columns)

    def _column(self, extension: str, members: dict[int, memoryview], rows: int) -> Column:
        kind = extension.rpartition(".")[2]
        if kind not in EXTENSIONS or not members:
            parse = _PARSERS.get(kind, bytes)
            try:
                return Fresh.of(
                    [parse(members[i]) if i in members else ABSENT for i in range(rows)]
                )
            except UsageError:
                raise
            except DataError as error:
                cause = f"its {extension} member cannot be parsed: {error.cause}"
                raise DataError(cause, remedy=error.remedy) from error
            except ValueError as error:
                raise DataError(f"its {extension} member cannot be parsed: {error}") from error
        images = Images.of([Encoded(self._decoding, None, data) for data in members.values()])
        if len(members) == rows:
            return images
        lacking = np.setdiff1d(np.arange(rows), having := np.array(list(members)))
        return interleave([(having, images), (lacking, Objects.of([ABSENT] * len(lacking)))])
