"""Lookups for a JPEG's Huffman codes: from the next ten bits to up to two coefficients.

A coefficient is a code, which gives the step from the last coefficient and a size, and then that
many bits of value. An entry is an int64 that tells of two. The first lies wholly within the ten
bits, so the entry holds its value. Of the second only the code must, so the entry holds a mask for
its value. Where two do not fit, the first is a stand-in: a 0 just after the last coefficient.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from batchline.addresses import copy_bytes, pointer
from batchline.jit import helper

INDEX_BITS = 10  # with more, the lookups would not stay in the CPU's first cache
COMPONENTS = 4

# The shifts of an entry's fields. BITS and STEP are for both coefficients together.
BITS, STEP, FIRST_STEP, _CODE_BITS, _MASK, FIRST_VALUE = 0, 8, 16, 24, 32, 48

_END = 64  # the step that ends a block
_ENTRIES = 1 << INDEX_BITS
_LONGEST = 16  # code, in bits
_COUNTS, _SYMBOLS = 1 + _LONGEST, 256  # the bytes of a JHUFF_TBL: codes of each length, and symbols
_TABLES = 2 * COMPONENTS  # 2c is for the DC codes of component c, and 2c + 1 for its AC codes

NO_CODE = (_END << STEP) | (_END << FIRST_STEP) | (_LONGEST << _CODE_BITS)  # or none so short

FIELDS: list[Any] = [  # of the record that the functions below take
    ("pairs", np.int64, (_TABLES, _ENTRIES)),
    ("singles", np.int64, (_TABLES, _ENTRIES)),
    ("limits", np.int64, (_TABLES, _COUNTS)),  # of each length's codes
    ("offsets", np.int64, (_TABLES, _COUNTS)),  # from such a code to its symbol
    ("sources", np.uint8, (_TABLES, _COUNTS + _SYMBOLS)),
    ("is_built", np.uint8, COMPONENTS),
]


@helper
def top(window: int, bits: int) -> int:
    return np.int64(np.uint64(window) >> np.uint64(64 - bits))  # type: ignore[return-value]


@helper
def field(entry: int, shift: int) -> int:
    return (entry >> shift) & 255


@helper
def last_value(entry: int, bits: int) -> int:
    """The entry's last coefficient, from bits that end with it. A leading 0 makes it negative."""
    mask = (entry >> _MASK) & 0xFFFF
    size = bits & mask
    return size - (mask & ((2 * size - mask) >> 63))


@helper
def single(record: Any, table: int, window: int) -> int:
    """The entry for only the code with which 64 bits begin, however long."""
    entry, length = record.singles[table, top(window, INDEX_BITS)], INDEX_BITS
    while entry == NO_CODE and length < _LONGEST:
        length += 1
        if top(window, length) < record.limits[table, length]:
            entry = _entry(record, table, length, top(window, length))
    return int(entry)


@helper
def are_built(record: Any, component: int, dc: int, ac: int) -> bool:
    """Whether a component's lookups are for the JHUFF_TBLs at these addresses."""
    differs = 0
    for at in range(_COUNTS + _SYMBOLS):
        differs |= record.sources[2 * component, at] ^ pointer(dc, np.uint8)[at]
        differs |= record.sources[2 * component + 1, at] ^ pointer(ac, np.uint8)[at]
    return bool(record.is_built[component]) and differs == 0


@helper
def build(record: Any, component: int, dc: int, ac: int) -> None:
    for table, source in (2 * component + 1, ac), (2 * component, dc):
        copy_bytes(record.sources[table].ctypes.data, source, _COUNTS + _SYMBOLS)
        _build_singles(record, table)
        _build_pairs(record, table, 2 * component + 1)
    record.is_built[component] = True


@helper
def _entry(record: Any, table: int, length: int, code: int) -> int:
    symbol = record.sources[table, _COUNTS + (record.offsets[table, length] + code) % _SYMBOLS]
    zeros, size = symbol >> 4, symbol & 15
    step = _END if table % 2 and size == 0 and zeros < 15 else zeros + 1
    entry = ((length + size) << BITS) | (step << STEP) | (1 << FIRST_STEP)
    return int(entry | (length << _CODE_BITS) | (((1 << size) - 1) << _MASK))


@helper
def _build_singles(record: Any, table: int) -> None:
    singles = pointer(record.singles[table].ctypes.data, np.int64)
    first = symbols = filled = 0
    for length in range(1, _LONGEST + 1):  # the codes of each length count up from `first`
        limit, spare = min(first + record.sources[table, length], 1 << length), INDEX_BITS - length
        record.limits[table, length], record.offsets[table, length] = limit, symbols - first
        for code in range(first, limit if spare >= 0 else 0):
            entry, filled = _entry(record, table, length, code), (code + 1) << spare
            for index in range(code << spare, filled):
                singles[index] = entry
        first, symbols = 2 * limit, symbols + limit - first
    for index in range(filled, _ENTRIES):
        singles[index] = NO_CODE


@helper
def _build_pairs(record: Any, table: int, next_table: int) -> None:
    firsts = pointer(record.singles[table].ctypes.data, np.int64)
    seconds = pointer(record.singles[next_table].ctypes.data, np.int64)
    pairs = pointer(record.pairs[table].ctypes.data, np.int64)
    for index in range(_ENTRIES):
        first = firsts[index]
        bits, step = field(first, BITS), field(first, STEP)
        second = seconds[(index << bits) & (_ENTRIES - 1)]
        value = last_value(first, (index << bits) >> INDEX_BITS)
        added = (bits << BITS) | (step << STEP) | ((step - 1) << FIRST_STEP)
        fits = (bits + field(second, _CODE_BITS) <= INDEX_BITS) & (step != _END)
        pairs[index] = second + added + (value << FIRST_VALUE) if fits else first
