"""Remembering the ids of words, for tokenizers whose configuration proves that this is exact.

A text's ids are those of its words, end to end, if nothing reaches across a space: normalizers
treat each side alone, the first pre-tokenizer cuts there and drops the space, and no added token
holds or swallows one. Models see one piece at a time. Whatever is not listed here is not trusted.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from typing import Any

from batchline.text.ids import ID_BYTES, packed

MOST_WORDS = 1 << 17
LONGEST_WORD = 32  # characters; longer ones seldom come again

# A word costs about three times as much alone as in a text. So texts with more new words than that
# are encoded whole, and only a few of their words are learnt, which keeps that case cheap too.
_COST_ALONE = 3
_LEARNT_ONE_IN = 64

_LOCAL_NORMALIZERS = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer"}
_SQUEEZE_SPACES = {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_CLIP_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
_CLIP_SPLITS = [
    {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}
    for pattern in (_CLIP_PIECES, r"<\|startoftext\|>|<\|endoftext\|>|" + _CLIP_PIECES)
]
_LOCAL_PRE_TOKENIZERS = {*_SPACE_DROPPERS, "ByteLevel", "Digits", "Punctuation", "Split"}

Part = dict[str, Any]


class WordMemo:
    """Encodes texts from a bounded memo of words. Threads share it without a lock."""

    def __init__(
        self, encode: Callable[..., list[bytes]], before: bytes, after: bytes, kept: slice
    ) -> None:
        self._encode = encode
        self._before, self._after, self._kept = before, after, kept
        self._known: dict[str, bytes] = {}  # replaced when full: a reader never loses an entry

    @classmethod
    def if_exact(cls, backend: Any, encode: Callable[..., list[bytes]]) -> WordMemo | None:
        """A memo that gives what `encode(texts, special_tokens=True)` does with this backend."""
        frame = _frame(_settings(backend.post_processor))
        if frame is None or not _stops_at_spaces(backend):
            return None
        before, after = map(packed, frame)
        kept = slice(None)
        if truncation := backend.truncation:
            room = truncation["max_length"] * ID_BYTES - len(before + after)
            kept = slice(room) if truncation["direction"] == "right" else slice(-room, None)
        return cls(encode, before, after, kept)

    def __call__(self, texts: list[str]) -> list[bytes]:
        known = self._known
        look_up, before, after, kept = known.__getitem__, self._before, self._after, self._kept
        rows: list[bytes] = []
        unknown: dict[int, list[str]] = {}
        for text in texts:
            words = text.split(" ")
            try:
                rows.append(before + b"".join(map(look_up, words))[kept] + after)
            except KeyError:
                unknown[len(rows)] = words
                rows.append(b"")
        if not unknown:
            return rows
        words = list(itertools.chain.from_iterable(unknown.values()))
        new = list(dict.fromkeys(itertools.filterfalse(known.__contains__, words)))
        if len(new) * _COST_ALONE <= len(words):
            learnt = self._learn(new)
            for row, words in unknown.items():
                ids = [learnt[word] if word in learnt else known[word] for word in words]
                rows[row] = before + b"".join(ids)[kept] + after
        else:
            self._learn([w for w in new[: len(words) // _LEARNT_ONE_IN + 1] if _is_short(w)])
            for row, whole in zip(unknown, self._encode([texts[i] for i in unknown]), strict=True):
                rows[row] = whole
        return rows

    def _learn(self, words: list[str]) -> dict[str, bytes]:
        learnt = dict(zip(words, self._encode(words, special_tokens=False), strict=True))
        if len(self._known) + len(learnt) > MOST_WORDS:
            self._known = {}
        self._known.update({w: learnt[w] for w in words[:MOST_WORDS] if _is_short(w)})
        return learnt


def _is_short(word: str) -> bool:
    return len(word) <= LONGEST_WORD


def _stops_at_spaces(backend: Any) -> bool:
    normalizers = _steps(_settings(backend.normalizer), "normalizers")
    splitters = _steps(_settings(backend.pre_tokenizer), "pretokenizers")
    return (
        all(step["type"] in _LOCAL_NORMALIZERS or step == _SQUEEZE_SPACES for step in normalizers)
        and any(step["type"] in _SPACE_DROPPERS or step in _CLIP_SPLITS for step in splitters[:1])
        and all(step["type"] in _LOCAL_PRE_TOKENIZERS for step in splitters)
        and all(_is_in_a_word(t, backend) for t in backend.get_added_tokens_decoder().values())
    )


def _is_in_a_word(token: Any, backend: Any) -> bool:
    """Whether an added token is found, and treated, alike in a text and in its word alone."""
    content = token.content
    if token.normalized and backend.normalizer is not None:
        content = backend.normalizer.normalize_str(content)
    return content.split() == [content] and not (token.lstrip or token.rstrip)


def _frame(processor: Part | None) -> tuple[list[int], list[int]] | None:
    """The ids that go before and after every text, if that is all that the processor does."""
    if processor is None or processor["type"] == "ByteLevel":
        return [], []
    if processor["type"] in ("BertProcessing", "RobertaProcessing"):
        return [processor["cls"][1]], [processor["sep"][1]]
    if processor["type"] != "TemplateProcessing":
        return None
    sides: list[list[int]] = [[]]
    for piece in processor["single"]:
        if "Sequence" in piece:
            sides.append([])
        else:
            sides[-1] += processor["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
    return (sides[0], sides[1]) if len(sides) == 2 else None


def _settings(part: Any) -> Part | None:
    return None if part is None else json.loads(part.__getstate__())


def _steps(part: Part | None, sequence: str) -> list[Part]:
    if part is None:
        return []
    if part["type"] != "Sequence":
        return [part]
    return [step for inner in part[sequence] for step in _steps(inner, sequence)]
