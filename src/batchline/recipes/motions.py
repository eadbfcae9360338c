"""Motion clips of varying length, batched as MotionCLIP expects."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import batchline as bl

_PAD = {"inp": bl.Pad(axis="all", lengths="lengths")}
_OPTIONAL = ("clip_image", "clip_text", "clip_path", "all_categories")


def motions(dataset: Any, batch_size: int, **options: Any) -> bl.Loader:
    """Batches of `collate_motions`, from any indexable of dicts or None. It does not shuffle."""
    data = bl.from_dataset(dataset).map(_boxed).map_batch(_finished)
    return bl.Loader(data, batch_size, pad=_PAD, **options)


def collate_motions(rows: Iterable[Mapping[str, Any] | None]) -> dict[str, Any]:
    """Pad clips into a batch, for any loader. Torch tensors in give torch tensors out.

    `inp` [J, F, T] becomes `x`, padded on every axis, with `lengths` and a bool `mask` over T.
    `target` becomes `y` and `clip_image` becomes `clip_images`. Rows that are None are left out.
    """
    boxed = [None if row is None else _boxed(dict(row)) for row in rows]
    if all(row is None for row in boxed):
        x, numbers = np.zeros((0, 0, 0, 0), np.float32), np.zeros(0, np.int64)
        return {"x": x, "y": numbers, "lengths": numbers.copy(), "mask": np.zeros((0, 0), bool)}
    batch, torch = _finished(bl.collate(boxed, _PAD)), sys.modules.get("torch")
    if torch and any(row and torch.is_tensor(row["inp"]) for row in boxed):
        batch |= {k: torch.from_numpy(v) for k, v in batch.items() if isinstance(v, np.ndarray)}
    return batch


def _boxed(row: Any) -> Any:
    """Put each optional value in a list, which collation checks for but leaves as it is."""
    return row | {key: [row[key]] for key in _OPTIONAL if key in row}


def _finished(batch: dict[str, Any]) -> dict[str, Any]:
    batch |= {key: [value for [value] in batch[key]] for key in _OPTIONAL if key in batch}
    if "clip_image" in batch:
        batch["clip_images"] = bl.collate(batch.pop("clip_image"), bl.Pad(axis="all"))
    batch["x"], batch["y"] = batch.pop("inp"), batch.pop("target")
    batch["lengths"] = lengths = batch["lengths"][:, -1].copy()
    batch["mask"] = np.arange(batch["x"].shape[-1]) < lengths[:, None]
    return batch
