"""Opening as much of a SOURCE as can be opened, so that one bad file does not hide the others."""

from __future__ import annotations

import math
import os
import re
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import batchline as bl
from batchline.cli import formats
from batchline.cli.source import database_of, is_script, open_source
from batchline.digest import sampled_rows
from batchline.errors import DataError
from batchline.sources.lmdb.columnar import row_keys, shape_key
from batchline.sources.lmdb.database import Database
from batchline.storage.patterns import matching

_LOCKS = ("lock.mdb", "-lock")  # LMDB's
_COLUMN_KEY = re.compile(r"(.+?)_(?:(\d+_data)|shape)")


@dataclass(frozen=True)
class Opened:
    """The files of a SOURCE that can be opened, as one dataset if there are any."""

    data: bl.Dataset | None
    format: str
    files: list[str]
    others: Sequence[str]  # in another format, or in none
    bad_files: list[DataError] = field(default_factory=list)


def opened(text: str) -> Opened:
    """As other commands open it, unless that fails, omits a damaged shard or hides columns."""
    try:
        source = open_source(text)
        is_whole = source.format not in formats.READERS or not _alike(source.files, source.others)
        if is_whole and source.format != formats.LMDB:
            return Opened(source.data, source.format, source.files, source.others)
    except DataError as error:
        if is_script(text):
            return Opened(None, formats.SCRIPT, [], [], [error])
    return _file_by_file(text)


def _file_by_file(text: str) -> Opened:
    everything = matching(text)
    format, files = formats.main_format(everything, text)
    files = sorted([*files, *_alike(files, set(everything) - set(files))])
    read = _databases if format == formats.LMDB else formats.READERS[format]
    others = sorted(path for path in set(everything) - set(files) if not path.endswith(_LOCKS))
    good, errors = [], []
    for path in files:
        try:
            read([path])
            good.append(path)
        except DataError as error:
            error.file = error.file or path
            errors.append(error)
    try:
        return Opened(read(good) if good else None, format, good, others, errors)
    except DataError as error:  # they do not go together
        return Opened(None, format, [], others, [*errors, error])


def _alike(files: list[str], others: Collection[str]) -> list[str]:
    """The others that are named like the files. A damaged shard may show no format at all."""

    def pattern(path: str) -> str:
        return re.sub(r"\d+", "0", os.path.basename(path))

    patterns = set(map(pattern, files if others else ()))
    return [path for path in others if pattern(path) in patterns]


def _databases(files: list[str]) -> bl.Dataset:
    return bl.concat(*(bl.read_lmdb(path, _columns(path)) for path in map(database_of, files)))


def _columns(path: str) -> dict[str, Any] | None:
    """The columns of a database that holds nothing else. Only they show that a row is missing."""
    names: dict[str, bool] = {}  # and whether each has rows
    with Database(path).transaction(hold=False) as transaction:
        cursor = transaction.cursor()
        has_more = cursor.first()
        while has_more:
            if not (key := _COLUMN_KEY.fullmatch(cursor.key().decode(errors="replace"))):
                return None
            names[key[1]] = bool(key[2]) or names.get(key[1], False)
            # A colon follows the digits, so this passes over the column's rows.
            has_more = cursor.set_range(f"{key[1]}_:".encode()) if key[2] else cursor.next()
        return (
            {name: _stored_as(transaction, name) for name in names} if any(names.values()) else None
        )


def _stored_as(transaction: Any, name: str) -> Any:
    """The database names no dtype, but any of the right width shows a row of the wrong size."""
    sizes = transaction.get(shape_key(name), b"").split()
    if len(sizes) < 2 or not all(size.isdigit() for size in sizes):
        return bytes
    rows, *shape = map(int, sizes)
    values = filter(None, map(transaction.get, row_keys(name, sampled_rows(rows, 9))))
    width = statistics.mode([*map(len, values), 0]) / max(math.prod(shape), 1)
    return f"uint{8 * width:.0f}" if width in (1, 2, 4, 8) else bytes
