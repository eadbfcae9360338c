"""Finding the boxes in rows, and where they lie in pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from batchline import preview
from batchline.columns import Array
from batchline.dataset import Dataset
from batchline.drawing.fields import LABEL, Flat
from batchline.vision.followers import BOX_FORMATS, BoxesOf

_DETECTION_API = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
_SLACK = 0.01  # of an image's size


class Box(NamedTuple):
    corners: Array  # xyxy, in pixels
    name: str


def boxes_of(
    rows: Sequence[Flat], images: Sequence[Array], data: Dataset | None, format: str | None
) -> tuple[list[list[Box]], str]:
    """Each row's boxes, and their format if it had to be guessed."""
    declared, guessed = _declared(data) if data else {}, ""
    if any(_DETECTION_API[0] in row for row in rows):
        rows, declared = list(map(_joined, rows)), {"boxes": BoxesOf(None, "xyxy", True, ())}
    sizes = [_unpadded_size(*pair)[[1, 0, 1, 0]] for pair in zip(rows, images, strict=True)]
    found: list[list[Box]] = [[] for _ in rows]
    for name in dict.fromkeys(name for row in rows for name in row):
        known = declared.get(name) or declared.get(name.rpartition("/")[2])
        if not known and "box" not in name:
            continue
        values = [_as_boxes(row.get(name)) for row in rows]
        if not known:
            known = _guess(values, sizes, format)
            guessed = known.format if not format and any(map(len, values)) else guessed
        for row, boxes, size, kept in zip(rows, values, sizes, found, strict=True):
            corners = boxes @ BOX_FORMATS[known.format] * (size if known.normalized else 1)
            named = map(Box, corners, _names(row, known, len(boxes)))
            kept += [box for box in named if (box.corners[2:] > box.corners[:2]).all()]
    return found, guessed


def _declared(data: Dataset) -> dict[str, BoxesOf]:
    for row in range(min(len(data), 8)):
        with suppress(Exception):  # a bad row
            if len(table := preview.table_at(data.node, row)):
                names: dict[Any, str] = dict(enumerate(getattr(table.form, "_fields", ())))
                declared = {names.get(k, str(k)): v for k, v in table.declared.items()}
                return {name: v for name, v in declared.items() if isinstance(v, BoxesOf)}
    return {}


def _joined(row: Flat) -> Flat:
    """With the four features of TensorFlow's Object Detection API as one field."""
    with suppress(KeyError, ValueError):
        return {**row, "boxes": np.stack([row[name] for name in _DETECTION_API], axis=-1)}
    return row


def _as_boxes(value: Any) -> Array:
    with suppress(TypeError, ValueError):
        if (array := np.asarray(value, np.float64)).shape[-1:] == (4,):
            return np.nan_to_num(array.reshape(-1, 4))
    return np.empty((0, 4))


def _guess(values: list[Array], sizes: list[Array], format: str | None) -> BoxesOf:
    """The format in which the most boxes have an area and lie within their image."""
    boxes = np.concatenate(values)
    is_normalized = bool(boxes.max(initial=0) <= 1 + _SLACK)
    limits = 1 if is_normalized else np.repeat(sizes, list(map(len, values)), axis=0)

    def fitting(format: str) -> int:
        corners = boxes @ BOX_FORMATS[format] / limits
        is_inside = (abs(corners - 0.5) <= 0.5 + _SLACK).all(axis=1)
        return int(np.sum(is_inside & (corners[:, 2:] > corners[:, :2]).all(axis=1)))

    likeliest = ("xyxy", "cxcywh", "xywh") if is_normalized else ("xyxy", "xywh", "cxcywh")
    return BoxesOf(None, format or max(likeliest, key=fitting), is_normalized, ())


def _unpadded_size(row: Flat, image: Array) -> Array:
    """Height and width: `vision.Size`'s field, or else up to where normalised pixels are zero."""
    for name, value in row.items():
        if name.rpartition("/")[2] == "size" and isinstance(value, np.ndarray) and value.size == 2:
            return np.clip(value.ravel(), 1, image.shape[:2])
    filled = np.nonzero(image.any(axis=2)) if image.min() < 0 else ()
    return np.array([axis.max() + 1 for axis in filled] or image.shape[:2])


def _names(row: Flat, boxes: BoxesOf, count: int) -> Iterator[str]:
    labels = sorted(filter(LABEL.search, row), key=lambda name: not name.endswith("text"))
    values = (row[name] for name in map(str, [*labels, *boxes.aligned]) if name in row)
    lists = (value for value in values if isinstance(value, list) or np.ndim(value) == 1)
    for name in next((names for names in lists if len(names) == count), [""] * count):
        yield name.decode(errors="replace") if isinstance(name, bytes) else preview.brief(name)
