"""A file's text in blocks of whole rows, and a block's cells."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from batchline.errors import DataError
from batchline.sources.arrow import to_numpy

BLOCK_BYTES = 4 << 20
CLOSE_THE_QUOTE = 'Close it. Within quotes, write a quote as "".'

_LONGEST_ROW = 64 << 20
_KEPT_LETTERS = 1000  # of a bad row


class Misfit(NamedTuple):
    """A row with another number of fields than the first."""

    after: int  # that many good rows of its block
    fields: int
    text: str


class Dialect(NamedTuple):
    """How a file's rows are written."""

    delimiter: str
    has_quotes: bool
    width: int = 0  # the fields in a row
    is_spaced: bool = False  # typed as "a, b"

    def blocks(self, file: IO[bytes], start: int, size: int) -> Iterator[tuple[int, bytes]]:
        """Each block from `start` on, with its place."""
        length = BLOCK_BYTES
        while start < size:
            file.seek(start)
            block = file.read(min(length, size - start))
            if end := len(block) if start + length >= size else self._end_of_rows(block):
                yield start, block[:end]
                start, length = start + end, BLOCK_BYTES
            elif (length := 2 * length) > _LONGEST_ROW:
                cause = f"a row is over {_LONGEST_ROW >> 20} MB long, perhaps from an open quote"
                raise DataError(cause, byte=start, remedy=CLOSE_THE_QUOTE)

    def fields_in_first_row(self, block: bytes) -> int:
        bare = self._quoted.sub(b"", block) if self.has_quotes else block
        return re.split(rb"[\r\n]", bare, maxsplit=1)[0].count(self.delimiter.encode()) + 1

    def ends_in_quotes(self, block: bytes) -> bool:
        return self.has_quotes and b"" in self._quoted.findall(block)

    def cells(self, block: bytes) -> tuple[pa.Table, list[Misfit]]:
        """The good rows as text, and the others. Blank rows are neither."""
        skipped, misfits = [], {}

        def note(row: Any) -> str:
            skipped.append(row.number - 1)
            if row.text.strip(f"{self.delimiter} \t"):
                misfits[row.number - 1] = row.actual_columns, row.text[:_KEPT_LETTERS]
            return "skip"

        # pyarrow would guess each type from one block, and lose the zeros of ids.
        as_text = {str(column): pa.large_string() for column in range(self.width)}
        table = pyarrow.csv.read_csv(
            pa.py_buffer(b"\n%b\n" % block),  # it refuses no bytes, and drops a byte-order mark
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 2, column_names=list(as_text)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.has_quotes else False,
                newlines_in_values=self.has_quotes,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(column_types=as_text),
        )
        numbers = np.delete(np.arange(len(table) + len(skipped)), skipped)
        if pc.any(is_blank(table[0])).as_py():
            is_kept = pc.invert(functools.reduce(pc.and_, map(is_blank, table.columns)))
            table, numbers = table.filter(is_kept), numbers[to_numpy(is_kept.combine_chunks())]
        if self.is_spaced:
            table = pa.table([pc.utf8_ltrim(text, " ") for text in table.columns], list(as_text))
        return table, [Misfit(int(numbers.searchsorted(n)), *row) for n, row in misfits.items()]

    @property
    def _quoted(self) -> re.Pattern[bytes]:
        """A field's quotes, which count only at its start. The group is the closing one."""
        return re.compile(rb'"(?<![^\r\n\x%02x]")[^"]*(?:""[^"]*)*("?)' % ord(self.delimiter))

    def _end_of_rows(self, block: bytes) -> int:
        """The place after the last line break outside quotes, or 0."""
        spans = [field.span() for field in self._quoted.finditer(block)] if self.has_quotes else []
        stop = len(block)
        for opened, closed in reversed([(0, 0), *spans]):
            if end := max(block.rfind(b"\n", closed, stop), block.rfind(b"\r", closed, stop)) + 1:
                return end
            stop = opened
        return 0


def is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(column, r"^\s*$")
