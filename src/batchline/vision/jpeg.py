"""What a JPEG's header says, and what libjpeg's complaints mean."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

Data = bytes | memoryview

_START, _SCAN, _APP1 = 0xFFD8, 0xFFDA, 0xFFE1
_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)  # baseline, extended and progressive
ORIENTATION_TAG = 0x112
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_ARITHMETIC_FRAME = re.compile(rb"\xff[\xc9\xca]")
_DAMAGE = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_unpack_segment = struct.Struct(">HH").unpack_from
_unpack_frame = struct.Struct(">BHHB").unpack_from


class Header(NamedTuple):
    height: int
    width: int
    components: int
    orientation: int
    length: int  # of all that was read to learn this


def header(data: Data) -> Header | None:
    """The header of an ordinary grey or colour JPEG. None leaves the file to Pillow."""
    at, frame_at, exif, xmp = 2, 0, 0, 0
    try:
        if _unpack_segment(data, 0)[0] != _START:
            return None
        while True:
            marker, length = _unpack_segment(data, at)
            if marker == _SCAN:
                break
            if marker in _FRAMES:
                frame_at = at + 4
            elif marker == _APP1:
                segment = data[at + 4 : at + 2 + length]
                if segment[:6] == b"Exif\0\0":
                    exif = exif or _exif_orientation(segment[6:])
                elif found := _XMP_ORIENTATION.search(segment):
                    xmp = int(found[1])
            elif not 0xFFC0 <= marker < 0xFFFF:
                return None
            at += 2 + length
        bits, height, width, components = _unpack_frame(data, frame_at)
    except struct.error:
        return None
    if not (frame_at and bits == 8 and height and width and components in (1, 3)):
        return None
    return Header(height, width, components, exif or xmp or 1, at + 4)


def is_too_short(data: Data, pixels: int) -> bool:
    """Whether this is a JPEG that cannot hold as many pixels as its header claims."""
    # Huffman codes take a bit or more for each block of 64, and subsampling can halve the blocks.
    is_dense = pixels > len(data) * 8 * 64 * 2
    return is_dense and data[:2] == b"\xff\xd8" and not _ARITHMETIC_FRAME.search(data)


def is_damage(complaint: str) -> bool:
    """Whether pixels are lost. Pillow would paint them grey, and otherwise can have the file."""
    return _DAMAGE.search(complaint) is not None


def _exif_orientation(tiff: Data) -> int:
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        [directory] = struct.unpack_from(f"{order}I", tiff, 4)
        [count] = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == ORIENTATION_TAG:
                return int(struct.unpack_from(order + "HI"[kind == 4], tiff, entry + 8)[0]) or 1
    except struct.error:  # damaged metadata does not spoil the pixels
        pass
    return 0
