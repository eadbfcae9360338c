"""One pass over a file, to learn its columns, blocks and bad rows, or why it is no table."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchline.errors import DataError
from batchline.sources.csv.blocks import BLOCK_BYTES, CLOSE_THE_QUOTE, Dialect, Misfit, is_blank
from batchline.sources.csv.kinds import Evidence
from batchline.storage import compression
from batchline.storage.access import FETCH_BYTES, open_file
from batchline.storage.cache_folder import Stored
from batchline.storage.format import Format, Index

_USUAL_DELIMITERS = ",;\t|"
_PREAMBLE = re.compile(rb"\A(\xef\xbb\xbf)*(\s*[\r\n])?")  # a byte-order mark, and blank lines
_QUOTED_NAMES = re.compile(rb'("[^"\r\n]*"\t?)+(\r|\n|\Z)')  # as R writes a TSV file
_HEADER_FIRST = "Put the header first, and quote the values that hold the delimiter."
_UNNAMED = "unnamed"  # pandas leaves the first name out for its index


@dataclass
class Survey:
    """What a file holds.

    Attributes:
        names: Of each column. It is empty for one that is blank throughout.
        evidence: For each chosen column, by its name.
        rows: The number of good rows in each block.
        damage: The number of each bad row, and what is wrong with it.
        contents: A digest of the file as it is stored.
    """

    dialect: Dialect
    names: list[str]
    evidence: dict[str, Evidence] = field(default_factory=dict)
    rows: list[int] = field(default_factory=list)
    damage: list[tuple[int, str]] = field(default_factory=list)
    contents: str = ""

    @classmethod
    def loaded(cls, index: Stored) -> Survey:
        survey = cls(**json.loads(index["survey"].tobytes()))
        survey.dialect = Dialect(*survey.dialect)
        survey.evidence = {name: Evidence(*facts) for name, facts in survey.evidence.items()}
        return survey

    def stored(self) -> Stored:
        return {"survey": np.frombuffer(json.dumps(vars(self)).encode(), np.uint8)}

    def __len__(self) -> int:
        return sum(self.rows) + len(self.damage)

    def add(self, table: pa.Table, misfits: list[Misfit], chosen: list[str] | None) -> None:
        """Count in a block's rows."""
        header, first = ", ".join(self.names), len(self)
        for before, row in enumerate(misfits, first):
            expected = f"the first line names {len(self.names)} ({header:.60})"
            cause = f"{row.text!r:.60} has {row.fields} fields, but {expected}"
            self.damage.append((before + row.after, cause))
        for column, (name, text) in enumerate(zip(self.names, table.columns, strict=True)):
            if not name and not pc.all(is_blank(text), min_count=0).as_py():
                if column:
                    cause = f"the first line, {','.join(self.names)!r:.60}, has no name for column"
                    raise DataError(f"{cause} {column + 1}", remedy=_HEADER_FIRST)
                self.names[0] = name = _UNNAMED
            if name and (chosen is None or name in chosen):
                earlier = self.evidence.get(name) or Evidence(sum(self.rows))
                self.evidence[name] = earlier.then(Evidence.of(text))
        self.rows.append(len(table))


class Blocks(Format):
    """A piece is a block of whole rows. The extra is the survey, as JSON."""

    name = "csv-1"
    allows_cuts = False

    def __init__(self, path: str, delimiter: str | None, chosen: list[str] | None) -> None:
        self._path, self._delimiter, self._chosen = path, delimiter, chosen
        self.options = delimiter, chosen

    def unpacker(self, head: bytes) -> compression.Unpack | None:
        return compression.text_unpacker(head)

    def scan(self, file: IO[bytes], size: int) -> Index:
        head = file.read(min(size, BLOCK_BYTES))
        rows = _PREAMBLE.sub(b"", head)
        dialect, survey = self._dialect(rows), None
        starts: list[int] = []
        sizes = []
        for start, block in dialect.blocks(file, len(head) - len(rows), size):
            _require_utf8(block, start)
            is_open = start + len(block) == size and dialect.ends_in_quotes(block)
            closed = block + b'..."' * is_open
            if survey is None:
                survey = _begun(closed, dialect)
            table, misfits = survey.dialect.cells(closed)
            if not starts:
                table = table[1:]
                misfits = [row._replace(after=max(row.after - 1, 0)) for row in misfits]
                self._check_delimiter(survey, table, misfits)
            if is_open:
                row = max(len(survey) + len(table) + len(misfits) - 1, 0)
                cause = "a quote is opened and never closed"
                raise DataError(cause, row=row, remedy=CLOSE_THE_QUOTE)
            survey.add(table, misfits, self._chosen)
            starts.append(start)
            sizes.append(len(block))
        if survey is None:
            raise _no_header()
        if len(survey.damage) > sum(survey.rows):  # then it is the header that does not fit
            row, cause = survey.damage[0]
            raise DataError(cause, row=row, remedy=_HEADER_FIRST)
        survey.contents = _digest_of_file(self._path)
        return Index(starts, sizes, extras=survey.stored())

    def _dialect(self, head: bytes) -> Dialect:
        name = self._path.lower().partition("?")[0]
        is_tsv = name.endswith(tuple(compression.with_suffixes(".tsv")))
        has_quotes = not is_tsv or _QUOTED_NAMES.match(head) is not None
        return Dialect(self._delimiter or ("\t" if is_tsv else ","), has_quotes)

    def _check_delimiter(self, survey: Survey, table: pa.Table, misfits: list[Misfit]) -> None:
        """Refuse a file of one column that looks like several, unless the user has spoken."""
        is_named = self._chosen is not None and set(self._chosen) <= set(survey.names)
        if self._delimiter or is_named or sum(map(bool, survey.names)) != 1:
            return
        header, delimiter = max(survey.names), survey.dialect.delimiter
        lines = table[0][:100].to_pylist() + [row.text for row in misfits]
        others = [other for other in _USUAL_DELIMITERS if other != delimiter and other in header]
        if (words := len(header.split())) > 1 and {len(line.split()) for line in lines} == {words}:
            others.append(" ")
        if others:
            other = max(others, key=header.count)
            raise DataError(
                f"the first line, {header!r:.60}, is separated by {other!r} and not by "
                f"{delimiter!r}",
                remedy=f"Pass delimiter={other!r}, or delimiter={delimiter!r} if it is one column.",
            )


def _begun(block: bytes, dialect: Dialect) -> Survey:
    """A survey that knows only the header, which is the first block's first good row."""
    dialect = dialect._replace(width=dialect.fields_in_first_row(block))
    if not len(table := dialect.cells(block)[0]):
        raise _no_header()
    header = [column[0].as_py() for column in table.columns]
    is_spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    return Survey(dialect._replace(is_spaced=is_spaced), [name.strip() for name in header])


def _digest_of_file(path: str) -> str:
    """What `digest` gives for its bytes, and saved states hold, without having them all at once."""
    contents = hashlib.sha256(b"bytes\0")
    with open_file(path) as file:
        while piece := file.read(FETCH_BYTES):
            contents.update(piece)
    return hashlib.sha256(b"tuple\0" + contents.digest()[:16]).digest()[:16].hex()


def _no_header() -> DataError:
    return DataError("it has no header line", remedy="Name the columns on the first line.")


def _require_utf8(block: bytes, start: int) -> None:
    try:
        block.decode()
    except UnicodeDecodeError as error:
        remedy = 'Save it as UTF-8 ("CSV UTF-8" in Excel).'
        raise DataError("the text is not UTF-8", byte=start + error.start, remedy=remedy) from None
