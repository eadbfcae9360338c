"""The node behind `read_parquet`."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from batchline.digest import digest
from batchline.errors import Place, UsageError, printable
from batchline.nodes import Node
from batchline.progress import progress
from batchline.rng import Draws, Rows
from batchline.sources.arrow import as_column
from batchline.sources.headers import common_columns
from batchline.sources.parquet import images
from batchline.sources.parquet.files import File
from batchline.sources.row_groups.groups import Groups
from batchline.sources.row_groups.reader import Reader
from batchline.storage.files import stamp
from batchline.table import Table


class Parquet(Node):
    fields: tuple[str, ...]

    def __init__(self, paths: Sequence[str], columns: list[str] | None, window: int) -> None:
        files, schemas, sizes, tails = [], {}, [], []
        with progress("Opening Parquet files", len(paths)) as advance:
            for path in paths:
                files.append(file := File.at(path))
                schemas[path] = schema = file.footer()[1]
                sizes.append(file.group_sizes(columns or schema.names))
                tails.append(file.identity())
                advance(1)
        self.fields = tuple(common_columns({p: s.names for p, s in schemas.items()}, columns))
        if not self.fields:
            raise UsageError(f"{printable(paths[0])} has no columns.")
        self._files = files
        self._groups = Groups(files, sizes, _common_schema(schemas, self.fields))
        self._reader = Reader(self._groups, window)
        self._images = images.image_columns(schemas[paths[0]], self._groups)
        self._identity = digest(tails)
        self.chunk_starts = self._groups.starts[:-1]

    def __len__(self) -> int:
        return int(self._groups.starts[-1])

    def read(self, rows: Rows, draws: Draws) -> Table:
        columns = {
            name: (images.as_images if name in self._images else as_column)(array)
            for name, array in zip(self.fields, self._reader.read(rows), strict=True)
        }
        return Table.of(columns)

    def locate(self, row: int) -> Place:
        file_of, starts = self._groups.file_of, self._groups.starts
        file = file_of[self._groups.holding(np.array([row]))[0]]
        return Place(self._groups.files[file].path, row - int(starts[file_of.searchsorted(file)]))

    def identity(self) -> str:
        return self._identity

    def fingerprint(self) -> str:
        # An image without bytes is in the file that its path names, which may change by itself.
        stamps = [
            digest([stamp(path) for path in paths if os.path.isfile(path)])
            for name in sorted(self._images)
            for file in self._files
            for paths in file.paths_in(name)
        ]
        return digest(self._identity, self._files, self.fields, *stamps)


def _common_schema(schemas: dict[str, pa.Schema], names: Sequence[str]) -> pa.Schema:
    """Types that hold every file's values, such as int64 for int32 here and only nulls there."""
    fields = {name: pa.field(name, pa.null()) for name in names}
    for path, schema in schemas.items():
        for name, known in fields.items():
            if (own := schema.field(name)).type != known.type:
                both = [pa.schema([known]), pa.schema([own])]
                try:
                    [fields[name]] = pa.unify_schemas(both, promote_options="permissive")
                except pa.ArrowException:
                    raise UsageError(
                        f"Column {name!r} is {own.type} in {printable(path)}, but {known.type} in "
                        "the files before it. Read them apart, or pass columns= without it."
                    ) from None
    return pa.schema(fields.values())
