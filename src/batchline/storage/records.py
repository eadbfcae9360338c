"""TFRecord framing: a length, its checksum, a payload, and its checksum."""

from __future__ import annotations

import struct
from array import array
from functools import cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from batchline.errors import DataError
from batchline.rng import Rows
from batchline.storage import compression
from batchline.storage.format import Format, Index

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FRAMING = _HEADER.size + _FOOTER.size
_SEARCH_BYTES = 1 << 20


def framed(payload: bytes) -> bytes:
    crc = _crc()
    header = _HEADER.pack(len(payload), _masked(crc(len(payload).to_bytes(8, "little"))))
    return header + payload + _FOOTER.pack(_masked(crc(payload)))


def payloads(buffer: NDArray[np.uint8], bounds: Any) -> tuple[Rows, Rows]:
    """The starts and stops of the payloads of the records between these bounds, once checked."""
    crc, edges = _crc(), np.asarray(bounds, np.int64)
    starts, stops = edges[:-1] + _HEADER.size, edges[1:] - _FOOTER.size
    crcs = [crc(buffer[a:b]) for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
    words = np.ndarray(len(buffer) - 3, "<u4", buffer, strides=(1,))  # one at every byte
    if (_masked(np.array(crcs, np.uint32)) != words[stops]).any():
        raise DataError("the record's payload does not match its checksum")
    return starts, stops


class Records(Format):
    """A piece is a record with its framing. Only the headers are read to find them."""

    name = "tfrecord-1"

    def unpacker(self, head: bytes) -> compression.Unpack | None:
        if stated_length(head[: _HEADER.size]) is not None:  # a length may look like anything
            return None
        is_zlib = (
            len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
        )
        return compression.unpack_zlib if is_zlib else super().unpacker(head)

    def scan(self, file: IO[bytes], size: int) -> Index:
        bounds, damage, position = array("q", [0]), {}, 0
        while position < size:
            file.seek(position)
            length = stated_length(file.read(_HEADER.size))
            if length is not None and position + _FRAMING + length <= size:
                position += _FRAMING + length
            elif length is not None or position + _HEADER.size > size:
                damage[len(bounds) - 1] = "the file is cut short in this record"
                position = size
            else:
                start, position = position, _next_header(file, position + 1, size)
                if (start, position) == (0, size) and not _is_one_record(file, size):
                    raise DataError("it is not a TFRecord file", remedy="Check the pattern.")
                damage[len(bounds) - 1] = (
                    "the record's length does not match its checksum, so the "
                    f"{position - start:,} bytes up to the next record or the end are unreadable"
                )
            bounds.append(position)
        return Index(bounds[:-1], np.diff(bounds), damage=damage)


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def stated_length(header: bytes) -> int | None:
    """The length in a header, if it matches its checksum."""
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return length if _masked(_crc()(header[:8])) == checksum else None


@cache
def _crc() -> Any:
    from google_crc32c import value

    return value


def _is_one_record(file: IO[bytes], size: int) -> bool:
    """Whether half of the first header, at least, says that one record fills the file."""
    file.seek(0)
    length, checksum = _HEADER.unpack(file.read(_HEADER.size))
    expected = max(size - _FRAMING, 0)
    return bool(length == expected or checksum == _masked(_crc()(expected.to_bytes(8, "little"))))


def _next_header(file: IO[bytes], position: int, size: int) -> int:
    """The first place from here on that holds a length under 4 GB and its checksum, or `size`."""
    for start in range(position, size - _FRAMING + 1, _SEARCH_BYTES):
        file.seek(start)
        data = file.read(min(_SEARCH_BYTES + _HEADER.size - 1, size - start))
        words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))  # one at every byte
        places = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))
        lengths, crcs = words[places], np.uint32(_crc()(bytes(8)))
        for byte, table in enumerate(_crc_tables()):
            crcs = crcs ^ table[lengths >> 8 * byte & 0xFF]
        if len(found := places[_masked(crcs) == words[places + 8]]):
            return start + int(found[0])
    return size


@cache
def _crc_tables() -> NDArray[np.uint32]:
    """[4, 256]: how each of a length's low bytes changes its CRC, which is linear in them."""
    lengths = [[value << 8 * byte for value in range(256)] for byte in range(4)]
    crcs = [[_crc()(length.to_bytes(8, "little")) for length in row] for row in lengths]
    return np.array(crcs, np.uint32) ^ np.uint32(crcs[0][0])
