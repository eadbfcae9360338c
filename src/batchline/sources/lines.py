"""Text files with a row on each line, and JSON Lines."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from batchline.columns import Array, Fresh, Objects
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError, printable
from batchline.rng import Draws, Rows
from batchline.sources.json_values import parsed
from batchline.sources.sharded import Sharded
from batchline.storage import compression
from batchline.storage.cache_folder import Stored
from batchline.storage.lines import Lines
from batchline.storage.patterns import Patterns, matching
from batchline.storage.shards import Shards, open_shards
from batchline.storage.spans import KERNEL_FROM
from batchline.table import Table

_JSON_NAME = re.compile(
    r"\.(jsonl?|ndjson)(\.(gz|bz2|xz|zst))?(-\d+-of-\d+)?(\?.*)?$", re.IGNORECASE
)
_LIFTED_FROM = 16  # integers in a list; fewer are parsed as fast as they are lifted
_ONE_OBJECT = (
    "JSON Lines has one whole object on each line. Fix it, or pass max_errors= to skip it."
)


def read_lines(patterns: Patterns) -> Dataset:
    """A row for each line that is not blank, in plain or compressed files.

    In files that end in .jsonl, .ndjson or .json, a line is a JSON object, whose keys are the
    fields. In all others it is the field `text`, without its line ending. Text is UTF-8, or
    UTF-16 with a byte-order mark.

    Args:
        patterns: Files, folders, globs, brace ranges or URLs.
    """
    paths = matching(patterns, compression.with_suffixes("txt", "jsonl", "ndjson"))
    examples = {_JSON_NAME.search(path) is not None: printable(path) for path in paths}
    if len(examples) > 1:
        raise UsageError(
            f"{examples[True]} is JSON Lines, but {examples[False]} is text. "
            "Read one kind, with a pattern such as folder/*.jsonl."
        )
    return Dataset(LineFiles(*open_shards(paths, Lines()), is_json=True in examples))


class LineFiles(Sharded):
    def __init__(self, shards: Shards, indexes: Sequence[Stored], is_json: bool) -> None:
        super().__init__(shards, is_json)
        self._is_json = is_json
        self._blanks = [index["blanks"] for index in indexes]
        self.fields = None if is_json else ("text",)
        self._order: tuple[Any, ...] = (
            self.fields or ()
        )  # of the first row's keys; others' may vary
        self._has_integer_lists = False
        if is_json and len(self):
            with suppress(DataError):  # a bad row is reported when its turn comes
                first = self._parsed(np.zeros(1, np.int64)).row(0)
                self._order = tuple(first)
                self._has_integer_lists = any(map(_is_long_integer_list, first.values()))

    def read(self, rows: Rows, draws: Draws) -> Table:
        table = self._parsed(rows)
        return table if tuple(table.columns) == self._order else table.ordered(self._order)

    def _parsed(self, rows: Rows) -> Table:
        buffer, bounds = self.shards.read(self.shards.pieces(rows)[0])
        if self._is_json and len(rows) >= KERNEL_FROM:
            from batchline.sources.json_lines import table_of

            with suppress(ValueError, RecursionError):  # the loop below is slower, and tells why
                return table_of(buffer, bounds, self._has_integer_lists)
        parse, values = _json_object if self._is_json else _text, []
        try:
            for line in _lines(buffer, bounds):
                values.append(parse(line))
        except UsageError:
            raise
        except ValueError as error:
            raise self._bad_line(int(rows[len(values)]), error) from error
        if self._is_json:
            return Table.from_rows(values, kind=Fresh)
        return Table.of({"text": Objects.of(values)})

    def _bad_line(self, row: int, error: Exception) -> DataError:
        place = self.shards.locate(row)
        blanks = self._blanks[self.shards.shard_of(row)].searchsorted(place.row, "right")
        line = f"line {place.row + 1 + blanks}"
        if isinstance(error, DataError):
            return DataError(f"{line} cannot be a row: {error.cause}", *place, remedy=error.remedy)
        if isinstance(error, UnicodeDecodeError):
            cause = f"{line} is not UTF-8: it holds the byte {error.object[error.start]:#x}"
            return DataError(cause, *place, remedy="Save the file as UTF-8.")
        if isinstance(error, json.JSONDecodeError):
            cause = (
                f"{line} is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1})"
            )
            return DataError(cause, *place, remedy=_ONE_OBJECT)
        return DataError(f"{line} cannot be a row: {error}", *place, remedy=_ONE_OBJECT)


def _lines(buffer: Array, bounds: Rows) -> Iterator[memoryview]:
    view = buffer.data  # a list of views would wake the garbage collector
    return (view[start:stop] for start, stop in itertools.pairwise(bounds.tolist()))


def _is_long_integer_list(value: Any) -> bool:
    return type(value) is list and len(value) >= _LIFTED_FROM and set(map(type, value)) == {int}


def _text(line: memoryview) -> str:
    # Files that were joined have byte-order marks inside.
    return str(line, "utf-8").rstrip("\r\n").removeprefix("\ufeff")


def _json_object(line: memoryview) -> Any:
    if not isinstance(value := parsed(line), dict):
        raise ValueError(f"it holds {_text(line)[:30]}, which is not a JSON object")
    return value
