"""The layouts recipe in the shape that a Scenic trainer takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from batchline.recipes.layouts import layouts


class Splits(NamedTuple):
    train_iter: Iterator[Any]
    valid_iter: Iterator[Any]
    test_iter: None
    meta_data: dict[str, Any]


def layout_splits(
    train_patterns: Any,
    eval_patterns: Any,
    batch_size: int,
    eval_batch_size: int,
    max_size: int = 1333,
    max_boxes: int = 50,
    *,
    task_name: str = "layout_denoise",
    **options: Any,
) -> Splits:
    """Endless iterators over `layouts` for training and evaluation, and their shapes and counts."""
    train = layouts(train_patterns, batch_size, True, max_size, max_boxes, **options)
    valid = layouts(eval_patterns, eval_batch_size, False, max_size, max_boxes, **options)
    meta_data = {
        "task_name": task_name,
        "num_train_examples": len(train.dataset),
        "num_eval_examples": len(valid.dataset),
    }
    for name, shape, dtype in (
        ("input", [max_size, max_size, 3], np.float32),
        ("obj_bbx", [max_boxes, 4], np.float32),
        ("obj_desc_id", [max_boxes, 10], np.int64),
        ("obj_resource_id", [max_boxes, 10], np.int64),
        ("obj_name_id", [max_boxes, 10], np.int64),
        ("obj_mask", [max_boxes], np.int32),
    ):
        meta_data |= {f"{name}_shape": [-1, *shape], f"{name}_dtype": dtype}
    return Splits(train.repeat(), valid.repeat(), None, meta_data)
