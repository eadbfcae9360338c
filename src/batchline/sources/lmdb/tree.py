"""Finding many rows in LMDB's B-tree without the GIL, which py-lmdb trades for every key.

The kernel knows format 1 with 64-bit little-endian numbers, and checks every place that it reads.
py-lmdb gets all that is unusual, and every error.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from batchline.columns import Array
from batchline.jit import helper, kernel
from batchline.rng import Rows
from batchline.storage.checksums import word_at

_FORMAT_1 = 0x1_BEEFC0DE
# Places in each of the first two pages, which take turns to describe a version of the database.
_FORMAT, _PAGE_SIZE, _TREE_FLAGS, _ROOT, _VERSION = 16, 40, 92, 128, 144
_PAGE_FLAGS, _PLACES_END, _PAGE_HEADER = 10, 12, 16  # in a page; its nodes' places follow
_NODE_FLAGS, _KEY_SIZE, _NODE_HEADER = 4, 6, 8  # in a node; its key and its value follow
_BRANCH, _LEAF = 1, 2
_OVERFLOWS = 1  # the node has the number of a page, where its value starts
_DEEPEST = 32
_TOGETHER = 64  # keys
_SUFFIX, _ZERO = tuple(b"_data"), ord("0")


@kernel
def find(file: Array, version: int, prefix: Array, rows: Rows) -> tuple[bool, Rows, Rows]:
    """Whether each `<prefix><row>_data` was found; the values' starts in the file, and sizes."""
    starts, sizes = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    page_size = _number(file, _PAGE_SIZE, 4)
    meta = page_size * (version % 2)
    if (
        not _VERSION + 8 <= page_size <= len(file) // 2
        or _number(file, meta + _FORMAT, 8) != _FORMAT_1
        or _number(file, meta + _VERSION, 8) != version
        or _number(file, meta + _TREE_FLAGS, 2)
    ):
        return False, starts, sizes
    keys = np.empty((min(len(rows), _TOGETHER), len(prefix) + 32), np.uint8)
    for key in keys:
        for i in range(len(prefix)):
            key[i] = prefix[i]
    for first in range(0, len(rows), _TOGETHER):
        some = rows[first : first + _TOGETHER]
        lengths, numbers = np.empty(len(some), np.int64), np.empty(len(some), np.int64)
        for i in range(len(some)):
            lengths[i] = _finish_key(keys[i], len(prefix), some[i])
            numbers[i] = _number(file, meta + _ROOT, 8)
        if not _values(file, page_size, numbers, keys, lengths, starts[first:], sizes[first:]):
            return False, starts, sizes
    return True, starts, sizes


@helper
def _finish_key(key: Array, at: int, row: int) -> int:
    stop, rest = at + 1, row // 10
    while rest:
        stop, rest = stop + 1, rest // 10
    for place in range(stop - 1, at - 1, -1):
        key[place], row = _ZERO + row % 10, row // 10
    for byte in _SUFFIX:
        key[stop], stop = byte, stop + 1
    return stop


@helper
def _values(
    file: Array,
    page_size: int,
    numbers: Rows,
    keys: Array,
    lengths: Rows,
    starts: Rows,
    sizes: Rows,
) -> bool:
    """Follow each key down from the page of its number, and note where its value lies."""
    count = len(file) // page_size
    pages, nodes = np.empty(len(numbers), np.int64), np.empty(len(numbers), np.int64)
    for _ in range(_DEEPEST):
        for i in range(len(numbers)):
            if not 0 <= numbers[i] < count:
                return False
            pages[i] = numbers[i] * page_size
        are_equal = _search(file, page_size, pages, keys, lengths, nodes)
        kind = _number(file, pages[0] + _PAGE_FLAGS, 2)  # all leaves are equally deep
        for i in range(len(numbers)):
            if nodes[i] < 0 or _number(file, pages[i] + _PAGE_FLAGS, 2) != kind:
                return False
            numbers[i] = _number(file, nodes[i], 6)
        if kind != _BRANCH:
            break
    if kind != _LEAF or not are_equal:
        return False
    for i in range(len(numbers)):
        start, sizes[i] = nodes[i] + _NODE_HEADER + lengths[i], _number(file, nodes[i], 4)
        flags = _number(file, nodes[i] + _NODE_FLAGS, 2)
        if flags == _OVERFLOWS and start + 8 <= len(file) and 0 <= _number(file, start, 8) < count:
            start, flags = _number(file, start, 8) * page_size + _PAGE_HEADER, 0
        if flags or start + sizes[i] > len(file):
            return False
        starts[i] = start
    return True


@helper
def _search(
    file: Array, page_size: int, pages: Rows, keys: Array, lengths: Rows, found: Rows
) -> bool:
    """Find each page's last node that is not past its key, or -1. True if all have those keys.

    A branch's first key is empty, so it takes all that come before its second. The searches go in
    step, so that their waits for memory overlap.
    """
    work = np.zeros((4, len(pages)), np.int64)
    lows, highs, nodes, sizes = work[0], work[1], work[2], work[3]
    for i in range(len(pages)):
        end = min(_number(file, pages[i] + _PLACES_END, 2), page_size)
        highs[i], found[i] = (end - _PAGE_HEADER) // 2, -1
    equal, is_open = 0, True
    while is_open:
        is_open = False
        for i in range(len(pages)):
            middle = (lows[i] + highs[i]) // 2 * (lows[i] < highs[i])
            place = _number(file, pages[i] + _PAGE_HEADER + 2 * middle, 2)
            nodes[i] = pages[i] + min(place, page_size - _NODE_HEADER)
            sizes[i] = _number(file, nodes[i] + _KEY_SIZE, 2)
        for i in range(len(pages)):
            if lows[i] >= highs[i] or nodes[i] + _NODE_HEADER + sizes[i] > pages[i] + page_size:
                continue
            order: Any = sizes[i] - lengths[i]
            for at in range(min(sizes[i], lengths[i])):
                byte = file[np.uint64(nodes[i] + _NODE_HEADER + at)]
                if byte != keys[i, at]:
                    order = np.int64(byte) - np.int64(keys[i, at])
                    break
            middle, is_open = (lows[i] + highs[i]) // 2, True
            if order > 0:
                highs[i] = middle
            else:
                lows[i], found[i] = middle + 1 if order else highs[i], nodes[i]
                equal += not order
    return equal == len(pages)


@helper
def _number(file: Array, at: int, size: int) -> int:
    return np.int64(word_at(file, np.uint64(at), np.uint64(size)))  # type: ignore[return-value]
