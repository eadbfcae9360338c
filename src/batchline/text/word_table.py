"""A hash table from words to their ids, which kernels read without the GIL.

With a dict, the look-ups are most of what a worker does under the GIL, and threads gain nothing.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchline.columns import Array
from batchline.jit import helper, kernel
from batchline.text.ids import Ids
from batchline.text.proof import Frame

MOST_WORDS = 1 << 17
LONGEST_WORD = 48  # bytes; longer ones seldom come again
_ENTRY_CELLS = 16  # on average, in a full table; so it takes 9 MB
_SPACE, _END = 0x20, 0xFF  # 0xFF is never a part of UTF-8


class Found(NamedTuple):
    ids: Ids  # a text with an unknown word stops at -1
    words: int
    misses: int
    unknown: Iterator[str]  # those of the missed words that could be added, with repeats


class WordTable:
    """Entries are only ever added, and a full table is replaced, so readers take no lock.

    An entry is a run of cells: the count of bytes, the count of ids, the bytes, and the ids. A slot
    holds the place of an entry, or 0.
    """

    def __init__(self, frame: Frame) -> None:
        before, after, room, cuts_left = frame
        self._frame = np.array(before, np.int64), np.array(after, np.int64), room, cuts_left
        self._frame_size = len(before) + len(after)
        self._writer = threading.Lock()
        self._start_again()

    def _start_again(self) -> None:
        cells = np.empty(MOST_WORDS * _ENTRY_CELLS, np.int32)
        self._arrays = np.zeros(2 * MOST_WORDS, np.int32), cells
        self.words, self._used = 0, 1

    def look_up(self, texts: Sequence[str]) -> Found:
        """Split each text at its spaces, join the ids of its words, and frame them."""
        letters = b"\xff".join([*map(str.encode, texts), b""])
        # No entry has more ids than bytes.
        ids = np.empty(len(letters) + len(texts) * self._frame_size, np.int64)
        spans = np.empty((2, len(texts)), np.int64)
        missed = np.empty((len(letters) // 2, 2), np.int64)
        slots, cells = self._arrays
        written, words, misses = _look_up(
            np.frombuffer(letters, np.uint8), slots, cells, *self._frame, ids, spans, missed
        )
        unknown = (letters[a:b].decode() for a, b in missed[:misses] if b - a <= LONGEST_WORD)
        return Found(Ids(ids[:written], spans[0], spans[1]), words, misses, unknown)

    def add(self, words: Sequence[str], ids: Sequence[list[int]]) -> None:
        """Remember the ids of each word, unless another thread is adding some just now."""
        entries = [
            [len(letters), len(own), *letters, *own]
            for letters, own in zip(map(str.encode, words), ids, strict=True)
            if len(own) <= len(letters) <= LONGEST_WORD
        ][: MOST_WORDS // LONGEST_WORD]
        added = list(itertools.chain.from_iterable(entries))
        if not self._writer.acquire(blocking=False):
            return
        try:
            is_full = self._used + len(added) > len(self._arrays[1])
            if is_full or self.words + len(entries) > MOST_WORDS:
                self._start_again()
            slots, cells = self._arrays
            start, self._used = self._used, self._used + len(added)
            self.words += len(entries)
            # Giving up the GIL between these two steps orders them for readers on other cores.
            cells[start : self._used] = added
            _publish(slots, cells, start, self._used)
        finally:
            self._writer.release()


@helper
def _hashed(letters: Array, at: int, stop: int) -> tuple[Any, int]:
    """The hash of the word that starts here, and where it stops."""
    code = np.uint32(2166136261)  # FNV-1a
    while at < stop and letters[at] != _SPACE and letters[at] != _END:
        code = np.uint32((code ^ np.uint32(letters[at])) * np.uint32(16777619))
        at += 1
    return code, at


@helper
def _find(code: Any, letters: Array, start: int, size: int, slots: Array, cells: Array) -> Any:
    """The slot and entry of a word with this hash, or the slot that it would get and 0."""
    slot = np.int64(code) & (len(slots) - 1)
    while True:
        entry = slots[slot]  # read once: another thread may be filling it
        if entry == 0:
            return slot, entry
        if cells[entry] == size:
            same = 0
            while same < size and cells[entry + 2 + same] == letters[start + same]:
                same += 1
            if same == size:
                return slot, entry
        slot = (slot + 1) & (len(slots) - 1)


@kernel
def _publish(slots: Array, cells: Array, entry: int, stop: int) -> None:
    while entry < stop:
        start, size = entry + 2, cells[entry]
        code, _ = _hashed(cells, start, start + size)
        slot, _ = _find(code, cells, start, size, slots, cells)
        slots[slot] = entry
        entry = start + size + cells[entry + 1]


@helper
def _append(source: Array, start: int, stop: int, ids: Array, written: int) -> int:
    for at in range(start, stop):
        ids[written + at - start] = source[at]
    return written + stop - start


@kernel
def _look_up(
    letters: Array,
    slots: Array,
    cells: Array,
    before: Array,
    after: Array,
    room: int,
    cuts_left: bool,
    ids: Array,
    spans: Array,
    missed: Array,
) -> tuple[int, int, int]:
    """Put each text's ids at its span, which stops at -1 if it has a word that is in `missed`."""
    at = written = words = misses = 0
    for text in range(spans.shape[1]):
        spans[0, text], earlier_misses, has_ended = written, misses, False
        first = written = _append(before, 0, len(before), ids, written)
        while not has_ended:
            start = at
            code, at = _hashed(letters, at, len(letters))
            if at > start:
                words += 1
                _, entry = _find(code, letters, start, at - start, slots, cells)
                if entry:
                    own = entry + 2 + cells[entry]
                    written = _append(cells, own, own + cells[entry + 1], ids, written)
                else:
                    missed[misses, 0], missed[misses, 1] = start, at
                    misses += 1
            has_ended, at = letters[at] == _END, at + 1
        if written - first > room:
            kept = written - room if cuts_left else first
            written = _append(ids, kept, kept + room, ids, first)
        written = _append(after, 0, len(after), ids, written)
        spans[1, text] = written if misses == earlier_misses else -1
    return written, words, misses
