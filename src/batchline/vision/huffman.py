"""Reading the Huffman codes of a baseline JPEG, in the place of libjpeg's own reader.

That one takes over half of a decode, mostly for branches that no CPU can predict. This one takes up
to two coefficients from each lookup, and branches only where a block ends or a code is long. It
gives up on whatever is amiss, and so leaves every verdict on a file to libjpeg.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.addresses import copy_bytes, find_byte, leading_bits, pointer
from batchline.jit import helper

SLACK = 4096  # bytes that must follow a stream: an MCU is read whole before its end is checked

_INDEX_BITS = 10  # with more, the lookups would not stay in the CPU's first cache
_ENTRIES = 1 << _INDEX_BITS
_LONGEST = 16  # code, in bits
_TABLE_BYTES = (
    1 + _LONGEST + 256
)  # of a JHUFF_TBL: how many codes have each length, and their symbols
_COMPONENTS, _BLOCKS = 4, 10  # the most in an MCU
_LAST = 63  # of a block's coefficients
_END = 64  # the step that ends a block
_ZIGZAG = np.array(
    sorted(range(64), key=lambda i: (diagonal := i // 8 + i % 8, i if diagonal % 2 else -i))
    + [_LAST] * 128,  # as in libjpeg, a step past the end lands on the last
    np.uint8,
)

# An entry tells of a first coefficient, which lies wholly within the index and may be a stand-in,
# and of a second, of which the code does. These are the shifts of its fields.
_BITS, _STEP, _FIRST_STEP, _CODE_BITS, _MASK, _FIRST_VALUE = 0, 8, 16, 24, 32, 48
_TOO_LONG = _END << _FIRST_STEP | _END << _STEP | _LONGEST << _CODE_BITS

# Tables 2c and 2c + 1 are for the DC and the AC codes of component c.
SCAN = np.dtype(
    [
        ("pairs", np.int64, (2 * _COMPONENTS, _ENTRIES)),
        ("singles", np.int64, (2 * _COMPONENTS, _ENTRIES)),
        ("limits", np.int64, (2 * _COMPONENTS, 1 + _LONGEST)),  # of each length's codes
        ("offsets", np.int64, (2 * _COMPONENTS, 1 + _LONGEST)),  # from a code to its symbol
        ("tables", np.uint8, (2 * _COMPONENTS, _TABLE_BYTES)),
        ("is_built", np.uint8, _COMPONENTS),
        ("blocks", np.int64),
        ("component", np.int64, _BLOCKS),  # of each block in an MCU
        ("table", np.int64, _BLOCKS),
        ("level", np.int64, _COMPONENTS),  # the latest DC, which the next is relative to
        ("unwanted", np.int16, 64),
        *((name, np.int64) for name in ("file", "file_end", "stream")),  # addresses
        *((name, np.int64) for name in ("position", "length")),  # in the stream, in bits
        *((name, np.int64) for name in ("interval", "until_restart", "restarts")),  # in MCUs
    ],
    align=True,
)


def new_scan(stream: NDArray[np.uint8]) -> NDArray[Any]:
    """One `SCAN` that works in `stream`, which must hold any file and `SLACK` more."""
    scans = np.empty(1, SCAN)
    scans["is_built"], scans["stream"] = False, stream.ctypes.data
    return scans


@helper
def begin(scan: Any, file: int, file_end: int, interval: int) -> bool:
    """Start on the codes at an address. False if no marker ends them."""
    scan.file, scan.file_end, scan.blocks = file, file_end, 0
    scan.interval, scan.restarts = interval, 0
    return _next_segment(scan)


@helper
def add_component(scan: Any, component: int, blocks: int, dc: int, ac: int) -> None:
    """Say how many blocks of each MCU come next, and the addresses of their tables."""
    is_shared = component > 0 and _holds(scan, scan.table[scan.blocks - 1], dc, ac)
    table = scan.table[scan.blocks - 1] if is_shared else 2 * component
    if not (is_shared or (scan.is_built[component] and _holds(scan, table, dc, ac))):
        _build(scan, table + 1, ac)
        _build(scan, table, dc)
        scan.is_built[component] = True
    for _ in range(blocks):
        scan.component[scan.blocks], scan.table[scan.blocks] = component, table
        scan.blocks += 1


@helper
def read_mcu(scan: Any, blocks: int) -> bool:
    """Fill the zeroed blocks whose addresses are at `blocks`, or pass over them if that is 0."""
    if scan.interval:
        if not (scan.until_restart or _restart(scan)):
            return False
        scan.until_restart -= 1
    stream, position, zigzag = scan.stream, scan.position, pointer(_ZIGZAG.ctypes.data, np.uint8)
    window = leading_bits(stream, position)
    index = _top(window, _INDEX_BITS)
    for number in range(scan.blocks):
        at = pointer(blocks, np.intp)[number] if blocks else np.intp(scan.unwanted.ctypes.data)
        block, table = pointer(at, np.int16), scan.table[number]
        lookup = pointer(scan.pairs.ctypes.data, np.int64)
        start, later, place = table << _INDEX_BITS, (table + 1) << _INDEX_BITS, -1
        while place < _LAST:
            entry = lookup[start + index]
            if place + _field(entry, _FIRST_STEP) >= _LAST:  # the first may end the block
                entry = _single(scan, start >> _INDEX_BITS, window)
                if entry == _TOO_LONG:
                    return False
            bits = entry & 63
            # The next index is at hand sooner from this window than from the next.
            index = _top(window << bits, _INDEX_BITS)
            block[zigzag[place + _field(entry, _FIRST_STEP)]] = entry >> _FIRST_VALUE
            place += _field(entry, _STEP)
            block[zigzag[place]] = _value(window >> (64 - bits), entry)
            position += bits
            window, start = leading_bits(stream, position), later
        scan.level[scan.component[number]] += block[0]
        block[0] = scan.level[scan.component[number]]
    scan.position = position
    return bool(position <= scan.length)


@helper
def _top(window: int, bits: int) -> int:
    return np.int64(np.uint64(window) >> np.uint64(64 - bits))  # type: ignore[return-value]


@helper
def _field(entry: int, shift: int) -> int:
    return entry >> shift & 255


@helper
def _value(bits: int, entry: int) -> int:
    """The entry's last coefficient, from bits that end with it. A leading 0 makes it negative."""
    mask = entry >> _MASK & 0xFFFF
    size = bits & mask
    return size - (mask & (2 * size - mask) >> 63)


@helper
def _single(scan: Any, table: int, window: int) -> int:
    """The entry for only the code with which a window begins."""
    entry = scan.singles[table, _top(window, _INDEX_BITS)]
    length = _INDEX_BITS
    while entry == _TOO_LONG and length < _LONGEST:
        length += 1
        if _top(window, length) < scan.limits[table, length]:
            entry = _entry(scan, table, length, _top(window, length))
    return int(entry)


@helper
def _entry(scan: Any, table: int, length: int, code: int) -> int:
    symbol = scan.tables[table, _LONGEST + 1 + (scan.offsets[table, length] + code & 255)]
    zeros, size = symbol >> 4, symbol & 15
    step = _END if table % 2 and size == 0 and zeros < 15 else zeros + 1
    entry = length + size << _BITS | step << _STEP | 1 << _FIRST_STEP
    return int(entry | length << _CODE_BITS | (1 << size) - 1 << _MASK)


@helper
def _build(scan: Any, table: int, source: int) -> None:
    """A DC table needs its AC table built, as its pairs go on with those codes."""
    copy_bytes(scan.tables[table].ctypes.data, source, _TABLE_BYTES)
    singles = pointer(scan.singles[table].ctypes.data, np.int64)
    first = symbols = filled = 0
    for length in range(1, _LONGEST + 1):  # the codes of each length count up from `first`
        limit = min(first + scan.tables[table, length], 1 << length)
        scan.limits[table, length], scan.offsets[table, length] = limit, symbols - first
        for code in range(first, limit if length <= _INDEX_BITS else 0):
            entry, filled = _entry(scan, table, length, code), code + 1 << _INDEX_BITS - length
            for index in range(code << _INDEX_BITS - length, filled):
                singles[index] = entry
        first, symbols = 2 * limit, symbols + limit - first
    for index in range(filled, _ENTRIES):
        singles[index] = _TOO_LONG

    seconds, pairs = (
        pointer(scan.singles[table | 1].ctypes.data, np.int64),
        pointer(scan.pairs[table].ctypes.data, np.int64),
    )
    for index in range(_ENTRIES):
        entry = singles[index]
        bits, step = _field(entry, _BITS), _field(entry, _STEP)
        second = seconds[index << bits & _ENTRIES - 1]
        value = _value(index << _LONGEST >> _LONGEST + _INDEX_BITS - bits, entry) << _FIRST_VALUE
        pair = second + value + (bits << _BITS | step << _STEP | step - 1 << _FIRST_STEP)
        fits = (bits + _field(second, _CODE_BITS) <= _INDEX_BITS) & (step != _END)
        pairs[index] = pair if fits else entry


@helper
def _holds(scan: Any, table: int, dc: int, ac: int) -> bool:
    differs = 0
    for at in range(_TABLE_BYTES):
        differs |= scan.tables[table, at] ^ pointer(dc, np.uint8)[at]
        differs |= scan.tables[table + 1, at] ^ pointer(ac, np.uint8)[at]
    return differs == 0


@helper
def _restart(scan: Any) -> bool:
    """Go on after the restart marker that is due."""
    if pointer(scan.file, np.uint8)[1] != 0xD0 + scan.restarts % 8:
        return False
    scan.file, scan.restarts = scan.file + 2, scan.restarts + 1
    return _next_segment(scan)


@helper
def _next_segment(scan: Any) -> bool:
    """Copy the codes up to the next marker, without the 0 that follows each 255 among them."""
    for component in range(_COMPONENTS):
        scan.level[component] = 0
    scan.position, scan.until_restart, size = 0, scan.interval, 0
    while scan.file < scan.file_end - 1:
        found = find_byte(scan.file, 255, scan.file_end - 1 - scan.file)
        if not found:
            break
        copy_bytes(scan.stream + size, scan.file, found + 1 - scan.file)
        size += found - scan.file
        if pointer(found, np.uint8)[1]:
            scan.file, scan.length = found, 8 * size
            return bool(pointer(found, np.uint8)[1] != 255)  # else the marker is still to come
        scan.file, size = found + 2, size + 1
    return False
