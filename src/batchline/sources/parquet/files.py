"""One Parquet file, local or remote: its footer and its row groups."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from batchline.digest import digest
from batchline.errors import DataError
from batchline.sources.parquet.repeats import repeated_bytes
from batchline.sources.row_groups.groups import Damaged
from batchline.storage.access import Stamp, open_file, require_unchanged, stamp_of
from batchline.storage.limits import UNPACKED, require_shallow, require_usual_ratio

_TAIL_BYTES = 1 << 16
_VALUE_BYTES = 4  # of Parquet's narrowest numbers


@dataclass(frozen=True)
class File:
    path: str
    stamp: Stamp

    @classmethod
    def at(cls, path: str) -> File:
        return cls(path, stamp_of(path))

    def identity(self) -> str:
        """A digest of the file's end, where the footer sums up all the rest."""
        with open_file(self.path, self.stamp) as file:
            file.seek(max(self.stamp.size - _TAIL_BYTES, 0))
            return digest(self.stamp.size, file.read())

    def footer(self) -> tuple[pq.FileMetaData, pa.Schema]:
        return _footer(self)

    def group_sizes(self, columns: Sequence[str]) -> list[tuple[int, int]]:
        """The rows of each row group, and the bytes of these columns before compression."""
        footer = self.footer()[0]
        leaves = _leaves(footer, columns)
        return [self._group_size(footer, number, leaves) for number in range(footer.num_row_groups)]

    def _group_size(self, footer: Any, number: int, leaves: list[int]) -> tuple[int, int]:
        group = footer.row_group(number)
        chunks = [group.column(leaf) for leaf in leaves]
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        if min(group.num_rows, size) < 0:
            raise Damaged(f"the footer gives row group {number} a negative size", self.path)
        # A run of equal values is stored as one, so their number counts too.
        widths = [max(footer.schema.column(leaf).length, _VALUE_BYTES) for leaf in leaves]
        counts = [max(chunk.num_values, group.num_rows) for chunk in chunks]
        decoded = max(size, sum(map(operator.mul, widths, counts)))
        self._require_room(number, decoded)
        require_usual_ratio(self.stamp.size, decoded, self.path)
        return group.num_rows, size

    def _require_room(self, group: int, decoded: int) -> None:
        if decoded > UNPACKED.value:
            raise UNPACKED.refusal(
                f"row group {group} unpacks to about {decoded:,} bytes", self.path
            )

    def _require_few_repeats(self, group: int, footer: Any, columns: Sequence[str]) -> None:
        """Their ratio is no sign of harm: real tables have one long prompt in every row."""
        leaves = _leaves(footer, columns)
        share = UNPACKED.value // max(len(leaves), 1)
        with open_file(self.path, self.stamp) as file:
            decoded = sum(repeated_bytes(file, footer, group, leaf, share) for leaf in leaves)
        try:
            self._require_room(group, decoded)
        except DataError as error:
            raise Damaged(error.cause, self.path, remedy=error.remedy) from None

    def read(self, group: int, schema: pa.Schema) -> pa.Table:
        require_unchanged(self.path, self.stamp)
        footer = self.footer()[0]
        with self._opened(f"row group {group} is damaged", footer) as file:
            self._require_few_repeats(group, footer, schema.names)
            table = file.read_row_group(group, schema.names, use_threads=False).select(schema.names)
            if len(table) != (rows := footer.row_group(group).num_rows):
                raise pa.ArrowInvalid(f"it has {len(table)} of its {rows} rows")
            return table if table.schema.types == schema.types else table.cast(schema)

    def paths_in(self, column: str) -> Iterator[list[str]]:
        """For each row group, the paths in a column of images, without reading their bytes."""
        with suppress(Damaged), self._opened("", footer := self.footer()[0]) as file:
            for group in range(footer.num_row_groups):
                table = file.read_row_group(group, [f"{column}.path"], use_threads=False)
                yield table.flatten()[0].drop_null().to_pylist()

    @contextmanager
    def _opened(self, problem: str, footer: Any = None) -> Iterator[pq.ParquetFile]:
        # Without pre_buffer and threads, pyarrow never calls Python from a thread of its own.
        options = {"metadata": footer, "pre_buffer": False, "page_checksum_verification": True}
        with open_file(self.path, self.stamp) as file:
            try:
                yield pq.ParquetFile(file, **options)
            except (pa.ArrowException, OSError, UnicodeError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                raise Damaged(f"{problem} ({str(error).strip()})", self.path) from error


@functools.lru_cache(maxsize=16)
def _footer(file: File) -> tuple[pq.FileMetaData, pa.Schema]:
    with file._opened("it is not a whole Parquet file") as opened:
        require_shallow([pa.struct(schema := opened.schema_arrow)], _inner_types, file.path)
        return opened.metadata, schema


def _leaves(footer: Any, columns: Sequence[str]) -> list[int]:
    """The numbers of the stored columns that make up these."""
    paths = [footer.schema.column(leaf).path for leaf in range(footer.num_columns)]
    wanted = set(columns)
    return [leaf for leaf, path in enumerate(paths) if {path, path.partition(".")[0]} & wanted]


def _inner_types(*types: pa.DataType) -> list[pa.DataType]:
    return [kind.field(index).type for kind in types for index in range(kind.num_fields)]
