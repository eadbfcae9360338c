"""From a file's bytes to named columns of text, or to the reason why they are no table."""

from __future__ import annotations

import codecs
import functools
import io
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from batchline.errors import DataError, UsageError
from batchline.rng import Rows
from batchline.sources.arrow import to_numpy
from batchline.storage.compression import guarded, unpacker, with_suffixes
from batchline.storage.limits import UNPACKED

_USUAL_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 64 << 20  # pyarrow refuses a row that is longer
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEADER_BYTES = 1 << 18
_KEPT_LETTERS = 1000  # of a bad row
_LEADING_BLANKS = re.compile(rb"\A\s*[\r\n]")
_QUOTED_NAMES = re.compile(rb'("[^"\r\n]*"\t?)+(\r|\n|\Z)')  # as R writes a TSV file
_HEADER_FIRST = "Put the header first, and quote the values that hold the delimiter."
_END = "batchline: the end"  # a last line, which an unclosed quote would swallow


class _Misfit(NamedTuple):
    """A row with another number of fields than the first."""

    number: int  # from 0, among all rows
    fields: int
    text: str


def cells(
    data: bytes, path: str, delimiter: str | None, chosen: list[str] | None
) -> tuple[pa.Table, dict[int, str]]:
    """A file's good rows as text, and what is wrong with each other row, by its number.

    Rows and unnamed columns that are all blank are left out.
    """
    is_tsv = path.lower().partition("?")[0].endswith(tuple(with_suffixes(".tsv")))
    data = _LEADING_BLANKS.sub(b"", _as_utf8(_unpacked(data, path), path), count=1)
    has_quotes = not is_tsv or _QUOTED_NAMES.match(data) is not None
    options = {
        "delimiter": delimiter or ("\t" if is_tsv else ","),
        "quote_char": '"' if has_quotes else False,
        "newlines_in_values": has_quotes,
    }
    try:
        table, numbers, misfits = _parsed(data + f"\n{_END}\n".encode(), options)
    except pa.ArrowInvalid as error:
        raise DataError(f"it cannot be parsed ({error})", path) from error
    table, is_closed = _without_end(table, misfits)
    table, numbers = _without_blank_rows(table, numbers[: len(table)])
    if not len(table):
        raise DataError("it has no header line", path, remedy="Name the columns on the first line.")
    header, table = [column[0].as_py() for column in table.columns], table[1:]
    names = [name.strip() for name in header]
    if len(header) > 1 and all(name.startswith(" ") for name in header[1:]):  # typed as "a, b"
        table = pa.table([pc.utf8_ltrim(text, " ") for text in table.columns], table.column_names)
    is_named = chosen is not None and set(chosen) <= set(names)
    if delimiter is None and not is_named and sum(map(bool, names)) == 1:
        lines = table[0][:100].to_pylist() + [row.text for row in misfits]
        _refuse_other_delimiter(max(names), lines, options["delimiter"], path)
    if not is_closed:
        remedy = 'Close it. Within quotes, write a quote as "".'
        row = max(len(table) + len(misfits) - 1, 0)
        raise DataError("a quote is opened and never closed", path, row, remedy=remedy)
    expected = f"the first line names {len(names)} ({', '.join(names):.60})"
    good_before = numbers[1:].searchsorted([row.number for row in misfits]).tolist()
    damage = {
        good + bad: f"{row.text!r:.60} has {row.fields} fields, but {expected}"
        for bad, (good, row) in enumerate(zip(good_before, misfits, strict=True))
    }
    if len(damage) > len(table):  # then it is the header that does not fit
        raise DataError(damage[min(damage)], path, min(damage), remedy=_HEADER_FIRST)
    kept = [i for i, name in enumerate(names) if name or not pc.all(_is_blank(table[i])).as_py()]
    if unnamed := [index for index in kept if index and not names[index]]:
        cause = f"the first line, {','.join(names)!r:.60}, has no name for column {unnamed[0] + 1}"
        raise DataError(cause, path, remedy=_HEADER_FIRST)
    # pandas leaves the first name out for its index.
    return table.select(kept).rename_columns([names[i] or "unnamed" for i in kept]), damage


def _unpacked(data: bytes, path: str) -> bytes:
    if not (unpack := unpacker(data)):
        return data
    out = io.BytesIO()
    try:
        for piece in guarded(unpack, io.BytesIO(data), path):
            if out.tell() + len(piece) > UNPACKED.value:
                raise UNPACKED.refusal(f"it unpacks to over {UNPACKED.value:,} bytes", path)
            out.write(piece)
    except (DataError, UsageError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise DataError(f"it cannot be decompressed ({error})", path) from error
    return out.getvalue()


def _as_utf8(data: bytes, path: str) -> bytes:
    try:
        return data.decode("utf-16" if data.startswith(_UTF16_MARKS) else "utf-8-sig").encode()
    except UnicodeDecodeError as error:
        remedy = 'Save it as UTF-8 ("CSV UTF-8" in Excel).'
        raise DataError("the text is not UTF-8", path, byte=error.start, remedy=remedy) from None


def _parsed(data: bytes, options: dict[str, Any]) -> tuple[pa.Table, Rows, list[_Misfit]]:
    """The rows as wide as the first, itself included; their numbers; the others, unless blank."""
    skipped, misfits = [], []

    def note(row: Any) -> str:
        skipped.append(row.number - 1)
        if row.text.strip(f"{options['delimiter']} \t"):
            misfits.append(_Misfit(row.number - 1, row.actual_columns, row.text[:_KEPT_LETTERS]))
        return "skip"

    # pyarrow would guess each type from the first block, and lose the zeros of ids.
    width = data.count(options["delimiter"].encode(), 0, _HEADER_BYTES) + 1  # or fewer
    as_text = {f"f{index}": pa.large_string() for index in range(width)}
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=_BLOCK_BYTES, autogenerate_column_names=True
        ),
        pyarrow.csv.ParseOptions(**options, invalid_row_handler=note),
        pyarrow.csv.ConvertOptions(column_types=as_text),
    )
    return table, np.delete(np.arange(len(table) + len(skipped)), skipped), misfits


def _without_end(table: pa.Table, misfits: list[_Misfit]) -> tuple[pa.Table, bool]:
    if misfits and misfits[-1].text == _END:
        misfits.pop()
        return table, True
    is_closed = len(table) > 0 and table[0][-1].as_py() == _END
    return table[: len(table) - is_closed], is_closed


def _is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(column, r"^\s*$")


def _without_blank_rows(table: pa.Table, numbers: Rows) -> tuple[pa.Table, Rows]:
    if not pc.any(_is_blank(table[0])).as_py():
        return table, numbers
    is_kept = pc.invert(functools.reduce(pc.and_, map(_is_blank, table.columns)))
    return table.filter(is_kept), numbers[to_numpy(is_kept.combine_chunks())]


def _refuse_other_delimiter(header: str, lines: list[str], delimiter: Any, path: str) -> None:
    """Refuse a file of one column that looks like several."""
    others = [other for other in _USUAL_DELIMITERS if other != delimiter and other in header]
    if (words := len(header.split())) > 1 and {len(line.split()) for line in lines} == {words}:
        others.append(" ")
    if others:
        other = max(others, key=header.count)
        raise DataError(
            f"the first line, {header!r:.60}, is separated by {other!r} and not by {delimiter!r}",
            path,
            remedy=f"Pass delimiter={other!r}, or delimiter={delimiter!r} if it is one column.",
        )
