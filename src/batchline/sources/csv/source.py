"""The node behind `read_csv`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from batchline.digest import digest
from batchline.errors import DataError, Place, UsageError
from batchline.nodes import Node
from batchline.progress import tracked
from batchline.rng import Draws, Rows
from batchline.sources.arrays import InMemory
from batchline.sources.arrow import as_column
from batchline.sources.csv.blocks import BLOCK_BYTES
from batchline.sources.csv.kinds import Evidence, converted
from batchline.sources.csv.survey import Blocks, Survey
from batchline.sources.headers import common_columns
from batchline.sources.row_groups.groups import Groups
from batchline.sources.row_groups.reader import Reader
from batchline.storage.indexes import indexed
from batchline.storage.shard import Shard
from batchline.storage.shards import Shards
from batchline.table import Table

_MEND = "Look for a delimiter or a line break inside a value, or pass max_errors= to skip the row."
_HELD_BYTES = 2 * BLOCK_BYTES  # a Reader may hold as many anyway
_WINDOW_BYTES = 256 << 20


class Csv(Node):
    """The good rows of each block are a row group. A bad row has a number too, and raises."""

    fields: tuple[str, ...]

    def __init__(
        self, paths: Sequence[str], chosen: list[str] | None, delimiter: str | None
    ) -> None:
        files = [File.at(path, delimiter, chosen) for path in tracked(paths, "Indexing")]
        surveys = [file.survey for file in files]
        headers = {file.path: list(filter(None, file.survey.names)) for file in files}
        self.fields = tuple(common_columns(headers, chosen))
        schema = pa.schema([(name, _type_of(name, surveys)) for name in self.fields])
        self._groups = Groups(files, [file.sizes for file in files], schema)
        self._reader = Reader(self._groups, _WINDOW_BYTES)
        self._held = self._whole() if self._groups.stored.sum() <= _HELD_BYTES else None
        self._starts = np.cumsum([0, *map(len, surveys)])
        self._damage = {
            first + row: cause
            for first, survey in zip(self._starts.tolist(), surveys, strict=False)
            for row, cause in survey.damage
        }
        self._bad_rows = np.array(list(self._damage), np.int64)
        self._contents = digest([survey.contents for survey in surveys], delimiter)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Rows, draws: Draws) -> Table:
        if self._damage:
            for row in self._damage.keys() & rows.tolist():
                raise DataError(self._damage[row], *self.locate(row), remedy=_MEND)
            rows = rows - self._bad_rows.searchsorted(rows)
        if self._held is None:
            try:
                columns = map(as_column, self._reader.read(rows))
                return Table.of(dict(zip(self.fields, columns, strict=True)))
            except UsageError:  # the cache folder cannot take the rows
                self._held = self._whole()
        return self._held.read(rows, draws)

    def locate(self, row: int) -> Place:
        file = int(self._starts.searchsorted(row, "right")) - 1
        return Place(self._groups.files[file].path, row - int(self._starts[file]))

    def identity(self) -> str:
        return self._contents

    def fingerprint(self) -> str:
        return digest(self._contents, self.fields)

    def _whole(self) -> InMemory:
        tables = map(self._groups.table, range(len(self._groups)))
        batches = [batch for table in tables for batch in table.to_batches()]
        whole = pa.Table.from_batches(batches, self._groups.schema)
        return InMemory({name: as_column(whole[name].combine_chunks()) for name in self.fields})


@dataclass(frozen=True)
class File:
    """A file with its index."""

    shard: Shard
    blocks: Shards = field(compare=False)
    sizes: list[tuple[int, int]] = field(compare=False)  # each block's good rows, and its bytes
    survey: Survey = field(compare=False)

    @classmethod
    def at(cls, path: str, delimiter: str | None, chosen: list[str] | None) -> File:
        shard, index = indexed(path, Blocks(path, delimiter, chosen))
        survey = Survey.loaded(index)
        sizes = list(zip(survey.rows, index["pieces"][1].tolist(), strict=True))
        return cls(shard, Shards([shard], [index]), sizes, survey)

    @property
    def path(self) -> str:
        return self.shard.path

    def read(self, group: int, schema: pa.Schema) -> pa.Table:
        block, _ = self.blocks.read(np.array([group]))
        table = self.survey.dialect.cells(block.tobytes())[0][group == 0 :]  # less the header
        text = dict(zip(self.survey.names, table.columns, strict=True))
        return pa.table([converted(text[c.name], c.type) for c in schema], schema=schema)


def _type_of(name: str, surveys: list[Survey]) -> pa.DataType:
    return functools.reduce(Evidence.then, [s.evidence[name] for s in surveys]).verdict(name)
