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
from batchline.text.ids import ID_BYTES

MOST_WORDS = 1 << 17
LONGEST_WORD = 48  # bytes; longer ones seldom come again
_ENTRY_CELLS = 16  # on average, in a full table; so it takes 9 MB
_SPACE, _END = 0x20, 0xFF  # 0xFF is never a part of UTF-8


class Found(NamedTuple):
    ids: list[bytes | None]  # packed, for each text; None where a word is unknown
    words: int
    misses: int
    unknown: Iterator[str]  # those of the missed words that could be added, with repeats


class WordTable:
    """Entries are only ever added, and a full table is replaced, so readers take no lock.

    An entry is a run of cells: the count of bytes, the count of ids, the bytes, and the ids. A slot
    holds the place of an entry, or 0.
    """

    def __init__(self) -> None:
        self._writer = threading.Lock()
        self._start_again()

    def _start_again(self) -> None:
        cells = np.empty(MOST_WORDS * _ENTRY_CELLS, np.int32)
        self._arrays = np.zeros(2 * MOST_WORDS, np.int32), cells
        self.words, self._used = 0, 1

    def look_up(self, texts: Sequence[str]) -> Found:
        """Split each text at its spaces, and join the ids of its words."""
        letters = b"\xff".join([*map(str.encode, texts), b""])
        ids = np.empty(len(letters), np.int64)  # no entry has more ids than bytes
        spans = np.empty((len(texts), 2), np.int64)
        missed = np.empty((len(letters) // 2, 2), np.int64)
        words, misses = _look_up(
            np.frombuffer(letters, np.uint8), *self._arrays, ids, spans, missed
        )
        found = [None if stop < 0 else ids[start:stop].tobytes() for start, stop in spans.tolist()]
        unknown = (letters[a:b].decode() for a, b in missed[:misses] if b - a <= LONGEST_WORD)
        return Found(found, words, misses, unknown)

    def add(self, words: Sequence[str], ids: Sequence[bytes]) -> None:
        """Remember the packed ids of each word, unless another thread is adding some just now."""
        entries = [
            [len(letters), count, *letters, *memoryview(packed).cast("q")]
            for letters, packed in zip(map(str.encode, words), ids, strict=True)
            if (count := len(packed) // ID_BYTES) <= len(letters) <= LONGEST_WORD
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
def _find(word: Array, slots: Array, cells: Array) -> tuple[Any, Any]:
    """The word's slot and entry, or the slot that it would get and 0."""
    code = np.uint32(2166136261)  # FNV-1a
    for letter in word:
        code = np.uint32((code ^ np.uint32(letter)) * np.uint32(16777619))
    slot = np.int64(code) & (len(slots) - 1)
    while True:
        entry = slots[slot]  # read once: another thread may be filling it
        if entry == 0:
            return slot, entry
        if cells[entry] == len(word):
            same = 0
            while same < len(word) and cells[entry + 2 + same] == word[same]:
                same += 1
            if same == len(word):
                return slot, entry
        slot = (slot + 1) & (len(slots) - 1)


@kernel
def _publish(slots: Array, cells: Array, entry: int, stop: int) -> None:
    while entry < stop:
        slot, _ = _find(cells[entry + 2 : entry + 2 + cells[entry]], slots, cells)
        slots[slot] = entry
        entry += 2 + cells[entry] + cells[entry + 1]


@kernel
def _look_up(
    letters: Array, slots: Array, cells: Array, ids: Array, spans: Array, missed: Array
) -> tuple[int, int]:
    """Put each text's ids at its span, which stops at -1 if it has a word that is in `missed`."""
    words = misses = text = word_start = text_start = written = 0
    is_known = True
    for at in range(len(letters)):
        if letters[at] != _SPACE and letters[at] != _END:
            continue
        if at > word_start:
            words += 1
            _, entry = _find(letters[word_start:at], slots, cells)
            if entry:
                first = entry + 2 + cells[entry]
                for cell in range(first, first + cells[entry + 1]):
                    ids[written] = cells[cell]
                    written += 1
            else:
                missed[misses, 0], missed[misses, 1] = word_start, at
                misses, is_known = misses + 1, False
        word_start = at + 1
        if letters[at] == _END:
            spans[text, 0], spans[text, 1] = text_start, written if is_known else -1
            text, text_start, is_known = text + 1, written, True
    return words, misses
