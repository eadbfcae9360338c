"""A recipe for diffusion latents and their prompts, in LMDB."""

from __future__ import annotations

from typing import Any

import batchline as bl
from batchline import text

_IDS = ("text_input_ids_one", "text_input_ids_two")


def latents(
    path: Any, batch_size: int, tokenizer_one: Any, tokenizer_two: Any = None, **options: Any
) -> bl.Loader:
    """Shuffled batches from a database of float16 `latents` and of `prompts`, as DMD2 writes it.

    A batch has `images`, float32 [B, 4, h, w], and `text_input_ids_one`, int64 [B, 1, L], where L
    is the tokenizer's `model_max_length`. A second tokenizer adds `text_input_ids_two`.

    `path` is the database's folder or file, or an open `lmdb.Environment`.
    """
    data = bl.read_lmdb(path, {"latents": "float16", "prompts": str}, cast={"latents": "float32"})
    tokenizers = [tokenizer_one] if tokenizer_two is None else [tokenizer_one, tokenizer_two]
    for into, tokenizer in zip(_IDS, tokenizers, strict=False):
        data = data.map(text.Tokenize(tokenizer, "prompts", into))
    data = data.rename(images="latents").select("images", *_IDS[: len(tokenizers)])
    return bl.Loader(data.map_batch(_with_spare_axis), batch_size, **{"shuffle": True, **options})


def _with_spare_axis(batch: dict[str, Any]) -> dict[str, Any]:
    """Training code expects each row's ids as the tokenizer gives them for a list of one prompt."""
    return {name: field[:, None] if name in _IDS else field for name, field in batch.items()}
