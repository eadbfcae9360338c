"""Encoding texts from a bounded memo of their words, where that is exact."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

from batchline.text.ids import ID_BYTES, packed
from batchline.text.proof import frame_of, stops_at_spaces

# A word costs several times as much alone as in a text. So where more than this share of the words
# is new, texts are encoded whole and only a few words are learnt, which keeps that case cheap too.
_WORTH_LEARNING = 1 / 5
_LEARNT_ANYWAY = 1 / 100
_FIRST_WORDS = 4096  # until the memo has these, new words are no sign that words do not repeat


class WordMemo:
    """Gives what `encode(texts, special_tokens=True)` does. Threads may share it."""

    def __init__(
        self, encode: Callable[..., list[bytes]], before: bytes, after: bytes, kept: slice
    ) -> None:
        from batchline.text.word_table import WordTable

        self._encode = encode
        self._before, self._after, self._kept = before, after, kept
        self.table = WordTable()

    @classmethod
    def if_exact(cls, backend: Any, encode: Callable[..., list[bytes]]) -> WordMemo | None:
        if (frame := frame_of(backend)) is None or not stops_at_spaces(backend):
            return None
        before, after = map(packed, frame)
        kept = slice(None)
        if truncation := backend.truncation:
            room = truncation["max_length"] * ID_BYTES - len(before + after)
            kept = slice(room) if truncation["direction"] == "right" else slice(-room, None)
        return cls(encode, before, after, kept)

    def __call__(self, texts: list[str]) -> list[bytes]:
        found, words, misses, unknown = self.table.look_up(texts)
        if misses > words * _WORTH_LEARNING and self.table.words >= _FIRST_WORDS:
            self._learn(itertools.islice(unknown, math.ceil(words * _LEARNT_ANYWAY)))
        elif misses:
            self._learn(unknown)
            found = self.table.look_up(texts).ids
        others = [text for text, ids in zip(texts, found, strict=True) if ids is None]
        whole = iter(self._encode(others) if others else ())
        before, after, kept = self._before, self._after, self._kept
        return [next(whole) if ids is None else before + ids[kept] + after for ids in found]

    def _learn(self, words: Iterable[str]) -> None:
        if distinct := list(dict.fromkeys(words)):
            self.table.add(distinct, self._encode(distinct, special_tokens=False))
