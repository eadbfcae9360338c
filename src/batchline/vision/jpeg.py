"""JPEG headers, and decoding with libjpeg-turbo: strictly, and no further down than is needed."""

from __future__ import annotations

import functools
import re
import struct
from typing import Any, NamedTuple

from batchline.columns import Array
from batchline.errors import DataError

Data = bytes | memoryview

_START, _SCAN, _APP1, _RESTART_INTERVAL = 0xFFD8, 0xFFDA, 0xFFE1, 0xFFDD
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xFFC0, 0xFFC1, 0xFFC2
_END = b"\xff\xd9"
_ORIENTATION_TAG = 0x112
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_ARITHMETIC_FRAME = re.compile(rb"\xff[\xc9\xca]")
_BLOCK_ROW = 16  # upsampling the colour of one row of blocks looks into the next
_DAMAGE = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_unpack_segment = struct.Struct(">HH").unpack_from
_unpack_frame = struct.Struct(">BHHB").unpack_from


class Header(NamedTuple):
    height: int
    width: int
    components: int
    orientation: int
    height_at: int  # where the height is written, if lowering it can stop the decoder; else 0
    length: int  # of all that was read to learn this


def header(data: Data) -> Header | None:
    """The header of an ordinary grey or colour JPEG. None leaves the file to Pillow."""
    at, frame_at, exif, xmp, can_stop = 2, 0, 0, 0, True
    try:
        if _unpack_segment(data, 0)[0] != _START:
            return None
        while True:
            marker, length = _unpack_segment(data, at)
            if marker == _SCAN:
                break
            if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
                frame_at, can_stop = at + 4, can_stop and marker != _PROGRESSIVE
            elif marker == _APP1:
                segment = data[at + 4 : at + 2 + length]
                if segment[:6] == b"Exif\0\0":
                    exif = exif or _exif_orientation(segment[6:])
                elif found := _XMP_ORIENTATION.search(segment):
                    xmp = int(found[1])
            elif marker == _RESTART_INTERVAL:
                can_stop = can_stop and data[at + 4 : at + 6] == b"\0\0"
            elif not 0xFFC0 <= marker < 0xFFFF:
                return None
            at += 2 + length
        bits, height, width, components = _unpack_frame(data, frame_at)
        can_stop = can_stop and data[at + 4] == components  # one scan holds them all
    except (struct.error, IndexError):
        return None
    if not (frame_at and bits == 8 and height and width and components in (1, 3)):
        return None
    return Header(height, width, components, exif or xmp or 1, (frame_at + 1) * can_stop, at + 5)


def is_too_short(data: Data, pixels: int) -> bool:
    """Whether this is a JPEG that cannot hold as many pixels as its header claims."""
    # Huffman codes take a bit or more for each block of 64, and subsampling can halve the blocks.
    is_dense = pixels > len(data) * 8 * 64 * 2
    return is_dense and data[:2] == b"\xff\xd8" and not _ARITHMETIC_FRAME.search(data)


def _exif_orientation(tiff: Data) -> int:
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        [directory] = struct.unpack_from(f"{order}I", tiff, 4)
        [count] = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION_TAG:
                return int(struct.unpack_from(order + "HI"[kind == 4], tiff, entry + 8)[0]) or 1
    except struct.error:  # damaged metadata does not spoil the pixels
        pass
    return 0


def decode(
    data: Data, path: str | None, header: Header, colors: str, out: Array, rows: int, shrink: int
) -> bool:
    """Decode at least the top `rows` rows into `out`, at 1/`shrink` of the size.

    Returns False for a file that is unusual but may be sound, such as one with stray bytes.
    """
    height, width, _, _, height_at, _ = header
    needed = rows + 2 * _BLOCK_ROW - rows % _BLOCK_ROW
    # Without its end marker a file may be cut, and only a whole decode can tell.
    if is_shortened := needed < height and height_at > 0 and data[-2:] == _END:
        height, data = needed, memoryview(bytearray(data))
        struct.pack_into(">H", data, height_at, height)
    try:
        size = (-(-height // shrink), -(-width // shrink)) if shrink > 1 else ()
        _decoder()(data, colors, False, False, *size, buffer=out)  # accurate DCT and upsampling
    except ValueError as error:
        if _DAMAGE.search(str(error)):  # Pillow would paint the missing part grey
            raise DataError(f"the JPEG is cut or damaged ({error})", path) from error
        # Having decoded the rows asked for, the decoder complains of the rest.
        return is_shortened and str(error).endswith("extraneous bytes before marker 0xd9")
    return True


@functools.cache
def _decoder() -> Any:
    from simplejpeg import decode_jpeg

    return decode_jpeg
