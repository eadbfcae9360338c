"""Recipes for folders of images."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import batchline as bl
from batchline import vision

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def faces(
    root: str | os.PathLike[str],
    batch_size: int,
    load_size: int = 64,
    fine_size: int = 64,
    flip: bool = True,
    *,
    draft: bool = False,
    **options: Any,
) -> bl.Loader:
    """Shuffled batches of `image`, float32 [B, 3, fine_size, fine_size] in [-1, 1], for GANs.

    Each image is resized to a square of `load_size`, cropped in the middle, and maybe mirrored.
    """
    ops: list[Any] = [vision.Resize((load_size, load_size))]
    if fine_size > load_size:
        raise ValueError(f"fine_size={fine_size} must not be more than load_size={load_size}.")
    if fine_size < load_size:
        margin = (load_size - fine_size) // 2  # CenterCrop would round this, not floor it
        ops.append(vision.Crop(margin, margin, fine_size, fine_size))
    if flip:
        ops.append(vision.RandomFlip())
    data = bl.read_images(root, classes=False, draft=draft).select("image")
    data = data.map(*ops, vision.Normalize(0.5, 0.5))
    return bl.Loader(data, batch_size, **{"shuffle": True, **options})


def imagenet(
    root: str | os.PathLike[str],
    batch_size: int,
    train: bool,
    size: int = 224,
    *,
    classes: Sequence[str] | None = None,
    draft: bool = False,
    **options: Any,
) -> bl.Loader:
    """Batches of `image`, float32 [B, 3, size, size], and `label` where there are class folders.

    Training shuffles, takes a random resized crop and mirrors. Evaluation resizes the short side
    to 8/7 of `size` and crops the middle.
    """
    if train:
        ops = [vision.RandomResizedCrop(size), vision.RandomFlip()]
    else:
        ops = [vision.Resize(size * 8 // 7), vision.CenterCrop(size)]
    data = bl.read_images(root, classes, draft=draft)
    data = data.select("image", "label") if data.classes else data.select("image")
    data = data.map(*ops, vision.Normalize(IMAGENET_MEAN, IMAGENET_STD))
    return bl.Loader(data, batch_size, **{"shuffle": bool(train), **options})
