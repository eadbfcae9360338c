"""Encoding texts from a bounded memo of their words, where that is exact."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from batchline.text.ids import Ids
from batchline.text.proof import Frame, frame_of, stops_at_spaces

# A word costs several times as much alone as in a text. So where more than this share of the words
# is new, texts are encoded whole and only a few words are learnt, which keeps that case cheap too.
_WORTH_LEARNING = 1 / 5
_LEARNT_ANYWAY = 1 / 100
_FIRST_WORDS = 4096  # until the memo has these, new words are no sign that words do not repeat


class WordMemo:
    """Gives what `encode(texts, special_tokens=True)` does. Threads may share it."""

    def __init__(self, encode: Callable[..., Ids], frame: Frame) -> None:
        from batchline.text.word_table import WordTable

        self._encode = encode
        self.table = WordTable(frame)

    @classmethod
    def if_exact(cls, backend: Any, encode: Callable[..., Ids]) -> WordMemo | None:
        frame = frame_of(backend)
        return cls(encode, frame) if frame and stops_at_spaces(backend) else None

    def __call__(self, texts: list[str]) -> Ids:
        ids, words, misses, unknown = self.table.look_up(texts)
        if misses > words * _WORTH_LEARNING and self.table.words >= _FIRST_WORDS:
            self._learn(itertools.islice(unknown, math.ceil(words * _LEARNT_ANYWAY)))
        elif misses:
            self._learn(unknown)
            ids, _, misses, _ = self.table.look_up(texts)
        if not misses:
            return ids
        rows = np.flatnonzero(ids.stops < 0)
        return ids.with_texts(rows, self._encode([texts[row] for row in rows.tolist()]))

    def _learn(self, words: Iterable[str]) -> None:
        if distinct := list(dict.fromkeys(words)):
            self.table.add(distinct, self._encode(distinct, special_tokens=False).lists())
