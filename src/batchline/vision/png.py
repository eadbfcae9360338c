"""What is quicker read from a PNG's chunks than asked of Pillow: its size, and its checksums."""

from __future__ import annotations

import struct
import zlib

from batchline.errors import DataError
from batchline.storage.limits import PIXELS

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_MOST_INFLATION = 1032  # deflate spends two bits on its longest match, of 258 bytes
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTING_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


def checked_size(data: bytes, path: str | None) -> tuple[int, int] | None:
    """The height and width of a PNG that is whole. None if it has metadata that may turn it.

    Pillow's decoder does not look at the checksums of the pixels.
    """
    at, kind, may_be_turned = len(SIGNATURE), b"", False
    while kind != b"IEND":
        end = at + 8 + int.from_bytes(data[at : at + 4], "big")
        kind = data[at + 4 : at + 8]
        if end + 4 > len(data):
            raise DataError(f"the PNG is cut or damaged: it ends within byte {at}'s chunk", path)
        if zlib.crc32(memoryview(data)[at + 4 : end]) != int.from_bytes(data[end : end + 4], "big"):
            raise DataError(f"the PNG is damaged: the checksum of byte {at}'s chunk is wrong", path)
        if kind == b"IHDR":
            _check_header(data, at, path)
        is_text = kind in _TEXT_CHUNKS and data.startswith(_ORIENTING_TEXTS, at + 8)
        may_be_turned = may_be_turned or is_text or kind == b"eXIf"
        at = end + 4
    if may_be_turned or not data.startswith(b"\0\0\0\x0dIHDR", len(SIGNATURE)):
        return None
    width, height = struct.unpack_from(">II", data, 16)
    return (height, width) if height and width else None


def _check_header(data: bytes, at: int, path: str | None) -> None:
    if at != len(SIGNATURE):  # Pillow would go by the last one
        raise DataError(f"the PNG is damaged: it has a header at byte {at}", path)
    width, height, depth = struct.unpack(">IIB", data[16:25].ljust(9))
    if width * height <= PIXELS.value and width * height * depth > len(data) * 8 * _MOST_INFLATION:
        cause = f"{len(data):,} bytes cannot hold {height} by {width} pixels"
        raise DataError(f"the PNG is cut or damaged ({cause})", path)
