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
    root, key = _number(file, meta + _ROOT, 8), np.empty(len(prefix) + 32, np.uint8)
    for i in range(len(prefix)):
        key[i] = prefix[i]
    for i in range(len(rows)):
        length = _finish_key(key, len(prefix), rows[i])
        starts[i], sizes[i] = _value(file, page_size, root, key, length)
        if not 0 <= starts[i] <= len(file) - sizes[i]:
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
def _value(file: Array, page_size: int, number: int, key: Array, length: int) -> tuple[int, int]:
    """The start of a key's value under the page of that number, or -1; and its size."""
    pages = len(file) // page_size
    for _ in range(_DEEPEST):
        if not 0 <= number < pages:
            break
        page = number * page_size
        node, order = _last_node_up_to(file, page, page_size, key, length)
        kind = _number(file, page + _PAGE_FLAGS, 2)
        if node >= 0 and kind == _BRANCH:
            number = _number(file, node, 6)
            continue
        if node < 0 or kind != _LEAF or order:
            break
        start, size = node + _NODE_HEADER + length, _number(file, node, 4)
        flags = _number(file, node + _NODE_FLAGS, 2)
        if not flags:
            return start, size
        if flags == _OVERFLOWS and start + 8 <= len(file) and 0 <= _number(file, start, 8) < pages:
            return _number(file, start, 8) * page_size + _PAGE_HEADER, size
        break
    return -1, 0


@helper
def _last_node_up_to(
    file: Array, page: int, page_size: int, key: Array, length: int
) -> tuple[int, int]:
    """The place of a page's last node that is not past the key, or -1; and 0 if it has that key.

    A branch's first key is empty, so it takes all that come before its second.
    """
    low, high = 0, (min(_number(file, page + _PLACES_END, 2), page_size) - _PAGE_HEADER) // 2
    found = order = -1
    while low < high:
        middle = (low + high) // 2
        node = page + _number(file, page + _PAGE_HEADER + 2 * middle, 2)
        room = page + page_size - node - _NODE_HEADER
        size = _number(file, node + _KEY_SIZE, 2) if room >= 0 else 0
        if size > room:
            return -1, -1
        difference: Any = size - length
        for i in range(min(size, length)):
            byte = file[np.uint64(node + _NODE_HEADER + i)]
            if byte != key[i]:
                difference = np.int64(byte) - np.int64(key[i])
                break
        if difference > 0:
            high = middle
        else:
            low, found, order = middle + 1, node, difference
    return found, order


@helper
def _number(file: Array, at: int, size: int) -> int:
    return np.int64(word_at(file, np.uint64(at), np.uint64(size)))  # type: ignore[return-value]
