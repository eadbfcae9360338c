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
from batchline.vision import lookups
from batchline.vision.lookups import INDEX_BITS, field, top

SLACK = 4096  # bytes that must follow a stream: an MCU is read whole before its end is checked

_BLOCKS = 10  # the most in an MCU
_LAST = 63  # of a block's coefficients
_ZIGZAG = np.array(
    sorted(range(64), key=lambda i: (diagonal := i // 8 + i % 8, i if diagonal % 2 else -i))
    + [_LAST] * 128,  # as in libjpeg, a step past the end lands on the last
    np.uint8,
)

SCAN = np.dtype(
    [
        *lookups.FIELDS,
        ("blocks", np.int64),
        ("component", np.int64, _BLOCKS),  # of each block in an MCU
        ("table", np.int64, _BLOCKS),
        ("level", np.int64, lookups.COMPONENTS),  # the latest DC, which the next is relative to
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
    owner = scan.table[scan.blocks - 1] // 2 if component else 0  # both colours usually share
    if not lookups.are_built(scan, owner, dc, ac):
        owner = component
        if not lookups.are_built(scan, owner, dc, ac):
            lookups.build(scan, owner, dc, ac)
    for _ in range(blocks):
        scan.component[scan.blocks], scan.table[scan.blocks] = component, 2 * owner
        scan.blocks += 1


@helper
def read_mcu(scan: Any, blocks: int) -> bool:
    """Fill the zeroed blocks whose addresses are at `blocks`, or pass over them if that is 0."""
    if scan.interval:
        if not (scan.until_restart or _restart(scan)):
            return False
        scan.until_restart -= 1
    stream, position, zigzag = scan.stream, scan.position, pointer(_ZIGZAG.ctypes.data, np.uint8)
    pairs, window = pointer(scan.pairs.ctypes.data, np.int64), leading_bits(stream, position)
    index = top(window, INDEX_BITS)
    for number in range(scan.blocks):
        at = pointer(blocks, np.intp)[number] if blocks else np.intp(scan.unwanted.ctypes.data)
        block, table = pointer(at, np.int16), scan.table[number]
        start, later, place = table << INDEX_BITS, (table + 1) << INDEX_BITS, -1
        while place < _LAST:
            entry = pairs[start + index]
            # The code is long, or the first coefficient may be the last of its block.
            if place + field(entry, lookups.FIRST_STEP) >= _LAST:
                entry = lookups.single(scan, start >> INDEX_BITS, window)
                if entry == lookups.NO_CODE:
                    return False
            bits = field(entry, lookups.BITS) & 63
            # The next index is at hand sooner from this window than from the next.
            index = top(window << bits, INDEX_BITS)
            block[zigzag[place + field(entry, lookups.FIRST_STEP)]] = entry >> lookups.FIRST_VALUE
            place += field(entry, lookups.STEP)
            block[zigzag[place]] = lookups.last_value(entry, window >> (64 - bits))
            position += bits
            window, start = leading_bits(stream, position), later
        scan.level[scan.component[number]] += block[0]
        block[0] = scan.level[scan.component[number]]
    scan.position = position
    return bool(position <= scan.length)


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
    for component in range(lookups.COMPONENTS):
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
