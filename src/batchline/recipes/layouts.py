"""UI screenshots with boxes from TFRecords, batched as Scenic's layout denoising expects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

import batchline as bl
from batchline import vision

LAYOUT_LABELS = (  # indexed by a batch's `labels`
    *("padding", "invalid", "image", "pictogram", "button", "text", "label", "text input", "map"),
    *("check box", "switch", "pager indicator", "slider", "radio button", "spinner"),
    *("progress bar", "advertisement", "drawer", "navigation bar", "toolbar", "list item"),
    *("card view", "container", "date picker", "number stepper"),
)

_IMAGE, _LABEL, _NODE = "image/encoded", "image/object/class/label", "image/view_hierarchy/node_id"
_CORNERS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
_WORDS = {
    "desc_id": "image/view_hierarchy/description/word_id",
    "resource_id": "image/view_hierarchy/attributes/id/word_id",
    "name_id": "image/view_hierarchy/class/name/word_id",
}
_PER_OBJECT = ("boxes", "labels", "binary_labels", "obj_mask", *_WORDS)


def layouts(
    patterns: Any,
    batch_size: int,
    train: bool,
    max_size: int = 1333,
    max_boxes: int = 50,
    input_range: tuple[float, float] | None = None,
    node_ids: bool = False,
    **options: Any,
) -> bl.Loader:
    """Batches of `inputs` [B, max_size, max_size, 3], `padding_mask`, `batch_mask` and `label`.

    Training shuffles, varies the size and gives only full batches. Evaluation pads its last.
    """
    sizes = [max(int(s * (max_size / 1333)), 1) for s in range(480 if train else 800, 801, 32)]
    resize = vision.RandomResize(sizes, max_size, antialias=False)
    pad = {name: bl.Pad(axis=0, to=max_boxes) for name in _PER_OBJECT}
    pad["image"] = bl.Pad((0, 1), max_size, mask="padding_mask", mask_dtype="float32")

    features = {_IMAGE: bl.Feature(bytes, ()), _LABEL: bl.Feature("int64", (-1,))}
    features |= {name: bl.Feature("float32", (-1,)) for name in _CORNERS}
    features |= {name: bl.Feature("int64", (-1, 10)) for name in _WORDS.values()}
    features |= {_NODE: bl.Feature(bytes, (-1,))} if node_ids else {}
    data = bl.read_tfrecord(patterns, features).filter(
        lambda row: _is_real(row).any() and len(row[_LABEL]) < max_boxes,
        key=f"layouts with fewer than {max_boxes} objects",
    )
    if not len(data):
        raise ValueError(f"No record of {patterns!r} has a real box and under {max_boxes} objects.")
    data = data.map(
        _objects,
        vision.Decode(exif=False),
        vision.Boxes("boxes", "xyxy", normalized=True),
        vision.Size("orig_size"),
        resize,
        vision.Size("size"),
        vision.ConvertBoxes("cxcywh", normalized=True),
        _normalize(input_range),
    ).map_batch(_nested)
    options = {"shuffle": bool(train), "last": "drop" if train else "pad", **options}
    return bl.Loader(data, batch_size, pad=pad, **options)


def _is_real(row: Mapping[str, Any]) -> Any:
    """For each object, whether it has an area and is not the root."""
    count = len(row[_LABEL])
    for name in *_CORNERS, *_WORDS.values(), *([_NODE] if len(row.get(_NODE, ())) else []):
        if len(row[name]) != count:
            raise bl.DataError(f"{name} is for {len(row[name])} objects, but {_LABEL} for {count}")
    x0, y0, x1, y1 = (row[name] for name in _CORNERS)
    return (x1 > x0) & (y1 > y0) & (row[_LABEL] >= 0)


def _objects(row: Mapping[str, Any]) -> dict[str, Any]:
    keep = _is_real(row)
    raw = row[_LABEL][keep]
    objects = {
        "image": row[_IMAGE],
        "boxes": np.stack([row[name][keep] for name in _CORNERS], axis=1),
        "labels": raw + 1,
        "binary_labels": np.where(raw == 0, 2, 1).astype(np.int32),
        "obj_mask": np.ones(len(raw), np.int32),
        **{name: row[feature][keep] for name, feature in _WORDS.items()},
    }
    if _NODE in row:
        objects["node_id"] = [node for node, kept in zip(row[_NODE], keep, strict=False) if kept]
    return objects


def _normalize(input_range: tuple[float, float] | None) -> vision.Normalize:
    if input_range is None:  # 0.48, not ImageNet's 0.485: trained models depend on it
        return vision.Normalize((0.48, 0.456, 0.406), (0.229, 0.224, 0.225), "HWC")
    low, high = input_range
    if low == high:
        raise ValueError(f"input_range needs two different values, not {input_range!r}.")
    return vision.Normalize(low / (low - high), 1 / (high - low), "HWC")


def _nested(label: dict[str, Any]) -> dict[str, Any]:
    batch = {"inputs": label.pop("image"), "padding_mask": label.pop("padding_mask")}
    label |= {name: label[name].astype(np.int32) for name in ("orig_size", "size")}
    return batch | {"batch_mask": np.ones(len(label["size"]), np.float32), "label": label}
