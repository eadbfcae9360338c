"""Many lines of strict JSON at once. Importing this imports numba.

A kernel joins the lines into one array, for one call of the parser. It can also lift out the
fields that are lists of integers, such as token ids, which then need no object for each value.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from batchline.addresses import copy_bytes
from batchline.columns import Array, Column, Fresh, Lists, Ragged
from batchline.jit import helper, kernel
from batchline.rng import Rows
from batchline.storage.checksums import word_at
from batchline.storage.limits import NESTING
from batchline.table import Table

_QUOTE, _BACKSLASH, _COMMA, _MINUS, _ZERO = b'"\\,-0'
_OPEN, _CLOSE, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_SPACE, _TAB = b" \t"  # the white space of JSON, besides what ends a line
_MOST_DIGITS = 18  # any such number fits int64
_ONES = np.uint64(0x0101010101010101)
_QUOTES, _HIGH_BITS = _ONES * np.uint64(_QUOTE), _ONES * np.uint64(0x80)

_objects = msgspec.json.Decoder(list[dict[str, Any]]).decode


def table_of(text: Array, bounds: Rows, lifts: bool) -> Table:
    """The lines between these bounds. ValueError unless each is one object within the limits."""
    joined, integers, ends = _joined(text, bounds, lifts, NESTING.value)
    table = Table.from_rows(_objects(joined.data), kind=Fresh)
    if len(ends) == 1:
        return table
    lists = Lists(Ragged.cut(integers, ends[:-1], ends[1:]))
    return replace(table, columns={k: _restored(c, lists) for k, c in table.columns.items()})


def _restored(column: Column, lists: Lists) -> Column:
    """A field of the parsed lines, in which `[n]` stands for the nth of the lists."""
    values, count = column.values(), len(lists)
    if list not in set(map(type, values)):
        return column
    # Integers that stayed are very large.
    numbers = [
        v[0] if type(v) is list and len(v) == 1 and type(v[0]) is int and 0 <= v[0] < count else -1
        for v in values
    ]
    if -1 not in numbers:
        return lists.take(np.array(numbers))
    pairs = zip(values, numbers, strict=True)
    return Fresh.of(value if n < 0 else lists.value(n) for value, n in pairs)


@kernel
def _joined(text: Array, bounds: Rows, lifts: bool, deepest: int) -> tuple[Array, Rows, Rows]:
    """The array's text, and the lifted lists' integers and their bounds.

    The text is empty if a line is too deep, or could be taken for more or less than one item.
    """
    most_lists = most_integers = 0
    for byte in text[: len(text) * lifts]:
        most_lists += byte == _OPEN
        most_integers += byte in (_OPEN, _COMMA)
    out = np.empty(len(text) + len(bounds) + most_lists * _MOST_DIGITS, np.uint8)
    integers, ends = np.empty(most_integers, np.int64), np.zeros(most_lists + 1, np.int64)
    size = lists = 0
    for row in range(len(bounds) - 1):
        out[size] = _COMMA if row else _OPEN
        size, copied, at, stop, depth = size + 1, bounds[row], bounds[row], bounds[row + 1], 0
        while at < stop and 0 <= depth <= deepest:
            byte, at = text[at], at + 1
            if byte == _QUOTE:
                at = _after_string(text, at, stop)
            elif byte in (_CLOSE, _CLOSE_OBJECT) or (byte == _COMMA and not depth):
                depth -= 1
            elif byte in (_OPEN, _OPEN_OBJECT):
                depth += 1
                if lifts and depth == 2 and byte == _OPEN:
                    count, length = _parse(text[at:stop], integers[ends[lists] :])
                    if count:
                        size += _copy(text[copied:at], out[size:])
                        size += _print(lists, out[size:])
                        ends[lists + 1] = ends[lists] + count
                        lists, at, copied = lists + 1, at + length, at + length
        if depth or at > stop:
            return out[:0], integers, ends
        size += _copy(text[copied:stop], out[size:])
    out[size] = _CLOSE
    return out[: size + 1], integers, ends[: lists + 1]


@helper
def _after_string(text: Array, at: int, stop: int) -> int:
    """The place after the quote that ends a string, or past `stop` if none does."""
    while at < stop:
        while at + 8 <= stop:  # eight bytes at a time, while none of them is a quote
            others = word_at(text, np.uint64(at), np.uint64(8)) ^ _QUOTES
            if (others - _ONES) & ~others & _HIGH_BITS:
                break
            at += 8
        while at < stop and text[at] != _QUOTE:
            at += 1
        slashes = 0
        while text[at - 1 - slashes] == _BACKSLASH:
            slashes += 1
        at += 1
        if slashes % 2 == 0:
            return at
    return stop + 1


@helper
def _copy(text: Array, out: Array) -> int:
    copy_bytes(out.ctypes.data, text.ctypes.data, len(text))
    return len(text)


@helper
def _parse(text: Array, out: Rows) -> tuple[int, int]:
    """The number of integers before a `]`, and where that is. Zeros if there is anything else."""
    at: Any = np.uint64(0)  # unsigned, so that indexing needs no test for negative numbers
    stop, one, count = np.uint64(len(text)), np.uint64(1), 0
    while True:
        while at < stop and text[at] in (_SPACE, _TAB):
            at += one
        is_negative = at < stop and text[at] == _MINUS
        at += np.uint64(is_negative)
        first, value = at, 0
        while at < stop and _ZERO <= text[at] <= _ZERO + 9:
            value, at = 10 * value + (text[at] - _ZERO), at + one
        digits = np.int64(at - first)
        if not 0 < digits <= _MOST_DIGITS or (digits > 1 and text[first] == _ZERO):
            return 0, 0
        out[count], count = -value if is_negative else value, count + 1
        while at < stop and text[at] in (_SPACE, _TAB):
            at += one
        if at < stop and text[at] == _CLOSE:
            return count, np.int64(at)  # type: ignore[return-value]
        if at == stop or text[at] != _COMMA:
            return 0, 0
        at += one


@helper
def _print(number: int, out: Array) -> int:
    digits = 1
    while number >= 10**digits:
        digits += 1
    for place in range(digits):
        out[digits - 1 - place] = _ZERO + number // 10**place % 10
    return digits
