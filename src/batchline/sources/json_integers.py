"""Lists of integers in JSON Lines, such as token ids, parsed without the GIL or an object each."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchline.columns import Array, Column, Fresh, Lists, Ragged
from batchline.jit import helper, kernel
from batchline.rng import Rows

_QUOTE, _BACKSLASH, _COMMA, _MINUS, _ZERO = b'"\\,-0'
_OPEN, _CLOSE, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_SPACE, _TAB = b" \t"  # the white space of JSON, besides what ends a line
_MOST_DIGITS = 18  # any such number fits int64


class Lifted:
    """Lines in which each field that is a list of integers has become `[n]`, for the nth such list.

    Attributes:
        text: The lines, which are JSON just where they were, and `bounds` the places between them.
    """

    def __init__(self, text: Array, bounds: list[int]) -> None:
        self.text, new_bounds, integers, ends = _lift(text, np.array(bounds))
        self.bounds: list[int] = new_bounds.tolist()
        self._lists = Lists(Ragged.cut(integers, ends[:-1], ends[1:]))

    def restored(self, column: Column) -> Column:
        """A field of the parsed lines, with its lists put back."""
        values, count = column.values(), len(self._lists)
        if list not in set(map(type, values)):
            return column
        numbers = [_number_in(value, count) for value in values]
        if -1 not in numbers:
            return self._lists.take(np.array(numbers))
        pairs = zip(values, numbers, strict=True)
        return Fresh.of(value if n < 0 else self._lists.value(n) for value, n in pairs)


def _number_in(value: Any, count: int) -> int:
    """Which of that many lists a value stands for, or -1. Integers that stayed are very large."""
    is_single = type(value) is list and len(value) == 1 and type(value[0]) is int
    return value[0] if is_single and 0 <= value[0] < count else -1


@kernel
def _lift(text: Array, bounds: Rows) -> tuple[Array, Rows, Rows, Rows]:
    """The new lines and their bounds, and the lists' integers and their bounds."""
    most_lists = most_integers = 0
    for byte in text:
        most_lists += byte == _OPEN
        most_integers += byte in (_OPEN, _COMMA)
    out = np.empty(len(text) + most_lists * _MOST_DIGITS, np.uint8)
    integers, ends = np.empty(most_integers, np.int64), np.empty(most_lists + 1, np.int64)
    ends[0] = 0
    new_bounds, size, lists = np.zeros(len(bounds), np.int64), 0, 0
    for row in range(len(bounds) - 1):
        at, stop, depth, is_in_string = bounds[row], bounds[row + 1], 0, False
        while at < stop:
            out[size] = byte = text[at]
            at, size = at + 1, size + 1
            if is_in_string and byte == _BACKSLASH and at < stop:
                out[size] = text[at]
                at, size = at + 1, size + 1
            elif is_in_string or byte == _QUOTE:
                is_in_string ^= byte == _QUOTE
            elif byte in (_CLOSE, _CLOSE_OBJECT):
                depth -= 1
            elif byte in (_OPEN, _OPEN_OBJECT):
                depth += 1
                if depth == 2 and byte == _OPEN:
                    count, length = _parse(text[at:stop], integers[ends[lists] :])
                    if count:
                        ends[lists + 1] = ends[lists] + count
                        at, size, lists = at + length, size + _print(lists, out[size:]), lists + 1
        new_bounds[row + 1] = size
    return out[:size], new_bounds, integers, ends[: lists + 1]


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
