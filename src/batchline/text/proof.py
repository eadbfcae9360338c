"""Proving from a tokenizer's configuration that a text's ids are its words' ids, end to end.

That holds if nothing reaches across a space: normalizers treat each side alone, the first
pre-tokenizer cuts there and drops the space, and no added token holds or swallows one. Models see
one piece at a time. Whatever is not listed here is not trusted.
"""

from __future__ import annotations

import json
import sys
from typing import Any, NamedTuple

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


class Frame(NamedTuple):
    """How a text's ids are finished: cut to `room`, and put between special tokens."""

    before: list[int]
    after: list[int]
    room: int = sys.maxsize
    cuts_left: bool = False


def stops_at_spaces(backend: Any) -> bool:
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


def frame_of(backend: Any) -> Frame | None:
    """None if the post-processor does more than put fixed ids before and after every text."""
    if (sides := _special_ids(backend)) is None:
        return None
    if not (truncation := backend.truncation):
        return Frame(*sides)
    room = truncation["max_length"] - sum(map(len, sides))
    return Frame(*sides, room, truncation["direction"] == "left") if room > 0 else None


def _special_ids(backend: Any) -> tuple[list[int], list[int]] | None:
    processor = _settings(backend.post_processor)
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
