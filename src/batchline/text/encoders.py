"""Every kind of tokenizer behind one interface, as a private copy that threads can share."""

from __future__ import annotations

import copy
import json
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from batchline import checks, workspace
from batchline.digest import digest
from batchline.errors import UsageError
from batchline.text.ids import Ids
from batchline.text.words import WordMemo

_NO_LIMIT = 10**9  # transformers writes "none" as 1e30
_HOOKS = ("__call__", "_encode_plus", "_batch_encode_plus", "_switch_to_input_mode")


@dataclass(frozen=True)
class Encoder(ABC):
    """Gives the ids of each text: with special tokens, truncated, and not padded.

    Its fields say all that decides the ids. They are what is pickled, and what a digest sees.
    """

    max_length: int | None
    pad_id: int | None
    pads_left: bool

    @abstractmethod
    def __call__(self, texts: list[str]) -> Ids: ...

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def encoder_for(tokenizer: Any, max_length: int | None) -> Encoder:
    """`max_length=None` takes the tokenizer's own."""
    if "transformers" in sys.modules and hasattr(tokenizer, "model_max_length"):
        return _from_transformers(tokenizer, max_length)
    if "tokenizers" in sys.modules and hasattr(tokenizer, "encode_batch"):
        # The classes in tokenizers.implementations wrap a Tokenizer.
        backend = getattr(tokenizer, "_tokenizer", tokenizer)
        if isinstance(backend, sys.modules["tokenizers"].Tokenizer):
            return _from_tokenizers(backend, max_length)
    function = checks.function("tokenizer, if not one of Hugging Face's,", tokenizer)
    return Function(max_length, 0, False, function)


def _from_transformers(tokenizer: Any, max_length: int | None) -> Encoder:
    if max_length is None and tokenizer.model_max_length < _NO_LIMIT:
        max_length = int(tokenizer.model_max_length)
    _require_room(max_length, tokenizer.num_special_tokens_to_add())
    common = max_length, tokenizer.pad_token_id, tokenizer.padding_side == "left"
    hooks = [getattr(type(tokenizer), name) for name in _HOOKS if hasattr(type(tokenizer), name)]
    adds_no_step = all(hook.__module__.startswith("transformers.tokenization_") for hook in hooks)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if adds_no_step and backend is not None and (config := _config(backend)):
        return Native(*common, config, tokenizer.truncation_side, tokenizer.split_special_tokens)
    own = copy.deepcopy(tokenizer)
    return Wrapped(*common, _saved_digest(own), own)


def _from_tokenizers(backend: Any, max_length: int | None) -> Encoder:
    if not (config := _config(backend)):
        raise UsageError(
            "A tokenizer with parts written in Python cannot be copied. "
            "Pass a function instead: lambda text: tokenizer.encode(text).ids."
        )
    padding, truncation = backend.padding or {}, backend.truncation or {}
    max_length = max_length or truncation.get("max_length") or padding.get("length")
    _require_room(max_length, backend.num_special_tokens_to_add(False))
    usual_pads = (backend.token_to_id(token) for token in ("[PAD]", "<pad>"))
    pad_id = padding.get("pad_id", next((i for i in usual_pads if i is not None), None))
    pads_left, cut_side = padding.get("direction") == "left", truncation.get("direction", "right")
    return Native(max_length, pad_id, pads_left, config, cut_side, backend.encode_special_tokens)


def _require_room(max_length: int | None, special_tokens: int) -> None:
    if max_length is not None and max_length <= special_tokens:
        raise UsageError(
            f"max_length={max_length} leaves no room for text beside the tokenizer's "
            f"{special_tokens} special tokens."
        )


def _config(backend: Any) -> str | None:
    """A backend as JSON, less the padding and truncation that its latest call left behind."""
    try:
        config = json.loads(backend.to_str())
    except Exception:  # tokenizers raises nothing narrower for a part written in Python
        return None
    if config["model"].get("dropout"):
        raise UsageError(
            "The tokenizer has BPE dropout, whose draws cannot be seeded, so batches would differ "
            "from run to run. Set its model's dropout to None."
        )
    return json.dumps({**config, "padding": None, "truncation": None})


def _saved_digest(tokenizer: Any) -> str:
    """A digest of the files that a tokenizer saves, and of the settings that they may leave out."""
    probe = tokenizer("A b.")["input_ids"]  # this also resets what earlier calls left behind
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = {p.name: p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}
    return digest(files, probe, tokenizer.truncation_side, tokenizer.split_special_tokens)


@dataclass(frozen=True)
class Native(Encoder):
    """A tokenizer that is wholly in the `tokenizers` library, which runs without the GIL."""

    config: str = field(repr=False)
    cut_side: str
    splits_special_tokens: bool

    def __call__(self, texts: list[str]) -> Ids:
        return self._encode(texts)

    @cached_property
    def _encode(self) -> Callable[[list[str]], Ids]:
        backend = checks.installed("tokenizers", "Tokenize").Tokenizer.from_str(self.config)
        backend.encode_special_tokens = self.splits_special_tokens
        if self.max_length is not None:
            backend.enable_truncation(self.max_length, direction=self.cut_side)

        def encode(texts: list[str], special_tokens: bool = True) -> Ids:
            encodings = backend.encode_batch_fast(texts, add_special_tokens=special_tokens)
            return Ids.of(encoding.ids for encoding in encodings)

        return WordMemo.if_exact(backend, encode) or encode


@dataclass(frozen=True)
class Wrapped(Encoder):
    """A `transformers` tokenizer that does some of its work in Python."""

    saved: str = field(repr=False)
    tokenizer: Any = field(repr=False, compare=False)

    def __call__(self, texts: list[str]) -> Ids:
        options = {"truncation": self.max_length is not None, "max_length": self.max_length}
        with vars(self).setdefault("_lock", threading.Lock()):  # a call changes the tokenizer
            return Ids.of(self.tokenizer(texts, **options)["input_ids"])


@dataclass(frozen=True)
class Function(Encoder):
    """A user's function from one string to its ids."""

    function: Callable[[str], Any]

    def __call__(self, texts: list[str]) -> Ids:
        return Ids.of(self._ids(text)[: self.max_length].tolist() for text in texts)

    def _ids(self, text: str) -> Any:
        workspace.checkpoint()
        result = self.function(text)
        given = result["input_ids"] if isinstance(result, Mapping) else result
        ids = np.asarray(getattr(given, "ids", given))
        if ids.ndim == 0 or ids.size != ids.shape[-1] or (ids.size and ids.dtype.kind not in "iu"):
            raise UsageError(
                f"A tokenizer function must give the ids of one text, not {result!r:.80}."
            )
        return ids.reshape(-1)
