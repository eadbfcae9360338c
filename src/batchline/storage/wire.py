"""The values in many Examples at once, where they are encoded as writers usually do.

protobuf makes several Python objects for each feature of each record, which is most of the cost of
small ones. This takes only what protobuf would take, and to the same values. It leaves protobuf all
else: errors, feature lists, unknown fields, unpacked numbers and names outside ASCII.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.addresses import copy_bytes
from batchline.jit import helper, kernel
from batchline.rng import Rows

Array = NDArray[Any]

# The tags of fields that start with their length. numba would compile a helper for each plain int.
_FIRST, _SECOND, _THIRD = np.array([0x0A, 0x12, 0x1A], np.int64)
_BYTES, _FLOATS, _INTEGERS = _FIRST, _SECOND, _THIRD
_INFINITY, _QUIET = 0x7F800000, 0x00400000  # in the bits of a float32
TAGS = {"bytes_list": _BYTES, "float_list": _FLOATS, "int64_list": _INTEGERS}


@kernel
def parse(
    data: Array, starts: Rows, stops: Rows, names: Array, name_bounds: Rows, tags: Rows
) -> tuple[bool, Rows, Rows, Array]:
    """Take the features with these names and tags from the Examples at `data[start:stop]`.

    Returns:
        Whether all were usual; the number of values, as [features, records]; the integers; and the
        floats. Values lie end to end, by feature and then by record. Each value of a bytes list is
        two integers: its start and its stop in `data`.
    """
    found = np.zeros((3, len(tags), len(starts)), np.int64)  # the start, stop and count of lists
    is_usual = True
    for row in range(len(starts)):
        first, last = _field(data, starts[row], stops[row], _FIRST)
        is_usual &= last == stops[row] and _survey(
            data, first, last, names, name_bounds, tags, found[:, :, row]
        )
    counts, sizes = found[2], np.zeros(2, np.int64)
    for index in range(len(tags) * is_usual):
        sizes[int(tags[index] == _FLOATS)] += counts[index].sum() << (tags[index] == _BYTES)
    integers, floats = np.empty(sizes[0], np.int64), np.empty(sizes[1], np.float32)
    integer = real = 0
    for index in range(len(tags) * is_usual):
        for row in range(len(starts)):
            at, stop, count = found[0, index, row], found[1, index, row], counts[index, row]
            if tags[index] == _BYTES:
                for _ in range(count):
                    integers[integer], at = _field(data, at, stop, _FIRST)
                    integers[integer + 1] = at
                    integer += 2
            elif count and tags[index] == _FLOATS:
                copy_bytes(
                    floats[real:].ctypes.data, data[stop - 4 * count :].ctypes.data, 4 * count
                )
                real += count
            elif count:
                at = _field(data, at, stop, _FIRST)[0]
                for _ in range(count):
                    integers[integer], at = _varint(data, at, stop)
                    integer += 1
    bits = floats.view(np.int32)
    for index in range(len(bits)):  # protobuf's floats pass through doubles, which quiets NaNs
        bits[index] |= _QUIET * (bits[index] & 0x7FFFFFFF > _INFINITY)
    return is_usual, counts, integers, floats


@helper
def _survey(
    data: Array, at: int, end: int, names: Array, name_bounds: Rows, tags: Rows, found: Rows
) -> bool:
    """Check one record's map of features, and note the lists of those that are wanted."""
    while at < end:
        key, at = _field(data, at, end, _FIRST)
        key, key_end = _field(data, key, at, _FIRST)
        feature, feature_end = _field(data, key_end, at, _SECOND)
        if at < 0 or feature_end != at:
            return False
        for byte in range(key, key_end):
            if data[byte] >= 0x80:
                return False
        tag, first, count = 0, at, 0
        if feature < at:
            tag = np.int64(data[feature])  # type: ignore[assignment]
            first, last = _field(data, feature, at, tag)
            count = _count(data, first, last, tag)
            if last != at or count < 0:
                return False
        index = _index(data[key:key_end], names, name_bounds)
        if index >= 0:
            if tag and tag != tags[index]:
                return False
            found[0, index], found[1, index], found[2, index] = first, at, count
    return True


@helper
def _count(data: Array, at: int, end: int, tag: int) -> int:
    """The number of values in a list, or -1."""
    count = 0
    if tag not in (_BYTES, _FLOATS, _INTEGERS):
        return -1
    if tag != _BYTES and at < end:
        at, last = _field(data, at, end, _FIRST)
        if last != end:
            return -1
        if tag == _FLOATS:
            return -1 if (end - at) % 4 else (end - at) // 4
    while 0 <= at < end:
        at = _field(data, at, end, _FIRST)[1] if tag == _BYTES else _varint(data, at, end)[1]
        count += 1
    return count if at == end else -1


@helper
def _index(name: Array, names: Array, bounds: Rows) -> int:
    for index in range(len(bounds) - 1):
        if bounds[index + 1] - bounds[index] == len(name):
            left = len(name)  # names differ soonest at their ends
            while left and name[left - 1] == names[bounds[index] + left - 1]:
                left -= 1
            if not left:
                return index
    return -1


@helper
def _field(data: Array, at: int, end: int, tag: int) -> tuple[int, int]:
    """The start and stop of the contents of the field at `at`, or -1 twice, as from -1."""
    if 0 <= at < end and data[at] == tag:
        size, start = _varint(data, at + 1, min(end, at + 5))
        if start >= 0 and size <= end - start:
            return start, start + size
    return -1, -1


@helper
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """An integer of 64 bits, and where it stops: -1 if not before `end`."""
    value = np.int64(0)
    for index in range(min(end - at, 10)):
        byte = np.int64(data[at + index])
        value |= (byte & 0x7F) << 7 * index
        if byte < (2 if index == 9 else 0x80):
            return value, at + index + 1  # type: ignore[return-value]
    return 0, -1
