"""Compressed files, known by their first bytes and unpacked a bounded piece at a time."""

from __future__ import annotations

import codecs
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from batchline import checks
from batchline.storage.limits import require_usual_ratio

Unpack = Callable[[IO[bytes]], Iterator[bytes]]  # raises EOFError where the file is cut short

SUFFIXES = ("", ".gz", ".bz2", ".xz", ".zst")

_PIECE = 1 << 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def with_suffixes(*extensions: str) -> list[str]:
    return [extension + suffix for suffix in SUFFIXES for extension in extensions]


def unpacker(head: bytes) -> Unpack | None:
    """How to unpack a file that starts with these bytes, if it is compressed."""
    return next((unpack for magic, unpack in _MAGIC.items() if re.match(magic, head)), None)


def text_unpacker(head: bytes) -> Unpack | None:
    """The same for text, which also turns UTF-16 with a byte-order mark into UTF-8."""
    if not (unpack := unpacker(head)) and not head.startswith(_UTF16_MARKS):
        return None

    def as_utf8(file: IO[bytes]) -> Iterator[bytes]:
        pieces = unpack(file) if unpack else _pieces(file.read)
        pieces = itertools.chain([first := next(pieces, b"")], pieces)
        is_utf16 = first.startswith(_UTF16_MARKS)
        return map(str.encode, codecs.iterdecode(pieces, "utf-16")) if is_utf16 else pieces

    return as_utf8


def guarded(unpack: Unpack, file: IO[bytes], path: str) -> Iterator[bytes]:
    """The unpacked pieces, until they have grown out of all proportion to what was read."""
    size = 0
    for piece in unpack(file):
        size += len(piece)
        require_usual_ratio(file.tell(), size, path)
        yield piece


def unpack_zlib(file: IO[bytes]) -> Iterator[bytes]:
    """Its header is too short to tell it from text, so a format must ask for it."""
    stream = zlib.decompressobj()
    while not stream.eof:
        packed = stream.unconsumed_tail or file.read(_PIECE // 16)
        yield (piece := stream.decompress(packed, _PIECE))
        if not (packed or piece or stream.eof):
            raise EOFError
    if stream.unused_data or file.read(1):
        raise zlib.error("there is more after the end of the stream")


def _stdlib(module: str) -> Unpack:
    def unpack(file: IO[bytes]) -> Iterator[bytes]:
        with checks.installed(module, "This file").open(file) as stream:
            yield from _pieces(stream.read1)  # `read` would lose what comes just before a cut

    return unpack


def _unpack_zstd(file: IO[bytes]) -> Iterator[bytes]:
    pyarrow = checks.installed("pyarrow", "Reading Zstandard files", "batchline[arrow]")
    stream = pyarrow.CompressedInputStream(file, "zstd")
    return _pieces(lambda size: stream.read_buffer(size).to_pybytes())  # `read` leaks on an error


def _pieces(read: Callable[[int], Any]) -> Iterator[bytes]:
    return iter(lambda: read(_PIECE), b"")


_MAGIC: dict[bytes, Unpack] = {
    rb"\x1f\x8b\x08": _stdlib("gzip"),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": _stdlib("bz2"),
    rb"\xfd7zXZ\0": _stdlib("lzma"),
    rb"\x28\xb5\x2f\xfd": _unpack_zstd,
}
