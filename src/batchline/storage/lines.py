"""Where the lines of a text file are."""

from __future__ import annotations

import codecs
from typing import IO, Any

import numpy as np

from batchline.errors import DataError
from batchline.rng import Rows
from batchline.storage import compression
from batchline.storage.format import Format, Index
from batchline.storage.limits import RECORD

_CHUNK = 4 << 20
_LF, _CR, _SPACE = b"\n\r "


class Lines(Format):
    """A piece is a line with its ending. The extra is the row that follows each blank line."""

    name = "lines-1"

    def unpacker(self, head: bytes) -> compression.Unpack | None:
        return compression.text_unpacker(head)

    def scan(self, file: IO[bytes], size: int) -> Index:
        starts, sizes, blanks = ([np.empty(0, np.int64)] for _ in range(3))
        position = rows = 0
        while position < size:
            chunk, ends = _whole_lines(file, position, size)
            if not position and chunk.count(0, 0, 1024) > 2:  # text may hold a stray one
                remedy = "Check the pattern, or save the file as UTF-8."
                raise DataError("it is not UTF-8 text: it holds NUL bytes", remedy=remedy)
            firsts = np.concatenate([[0], ends[:-1]])
            is_row = _have_text(chunk, firsts, ends)
            starts.append(position + firsts[is_row])
            sizes.append((ends - firsts)[is_row])
            blanks.append(rows + is_row.cumsum()[~is_row])
            position, rows = position + int(ends[-1]), rows + len(starts[-1])
        extras = {"blanks": np.concatenate(blanks).astype(np.min_scalar_type(rows))}
        return Index(np.concatenate(starts), np.concatenate(sizes), extras=extras)


def _whole_lines(file: IO[bytes], position: int, size: int) -> tuple[bytes, Rows]:
    """Bytes from `position` on, and the ends of the one or more lines in them."""
    passed = 0
    while True:
        file.seek(position + passed)
        chunk = file.read(min(_CHUNK, size - position - passed))
        is_last, has_cr = position + passed + len(chunk) == size, b"\r" in chunk
        if is_last or has_cr or b"\n" in chunk:
            data = np.frombuffer(chunk, np.uint8)
            is_end = data == _LF
            if has_cr:
                is_end |= (data == _CR) & ~np.append(is_end[1:], file.read(1) == b"\n")
            is_end[-1:] |= is_last
            if len(ends := np.flatnonzero(is_end) + passed + 1):
                break
        passed += len(chunk)
        if passed > RECORD.value or not chunk:
            raise RECORD.refusal(f"the line at byte {position:,} is over {passed:,} bytes long")
    if passed:
        file.seek(position)
        chunk = file.read(int(ends[-1]))
    return chunk, ends


def _have_text(chunk: bytes, starts: Rows, ends: Rows) -> Any:
    """Which lines hold more than white space and a byte-order mark."""
    first = np.frombuffer(chunk, np.uint8)[starts]
    have_text = (first != _LF) & (first != _CR)
    for line in np.flatnonzero(have_text & ((first <= _SPACE) | (first == 0xEF))).tolist():
        text = chunk[starts[line] : ends[line]].removeprefix(codecs.BOM_UTF8)
        have_text[line] = bool(text.strip())
    return have_text
