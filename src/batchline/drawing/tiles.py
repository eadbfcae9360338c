"""Finding the images in rows, and what belongs on each: a caption, boxes and masks."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import preview, vision
from batchline.columns import Array
from batchline.dataset import Dataset
from batchline.drawing.fields import Flat
from batchline.drawing.levels import as_levels
from batchline.errors import DataError
from batchline.vision.followers import BOX_FORMATS, BoxesOf
from batchline.vision.pictures import Decoding, Encoded, load

_CHANNELS = (1, 3, 4)
_LABEL = re.compile(r"(label|class|cls|target|categor(y|ie))s?(/text)?$|^(y|\d)$")
_DETECTION_API = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]


@dataclass
class Tile:
    pixels: Array  # uint8 [H, W, C]
    caption: str
    boxes: list[tuple[Array, str]]  # xyxy in pixels, and a name
    masks: list[Array]  # [H, W] ids


def tiles_of(rows: Sequence[Flat], data: Dataset | None, box_format: str | None) -> list[Tile]:
    """A tile for each image of each row."""
    ops = preview.ops_of(data.node) if data else ()
    known = [(op.mean, op.std) for op in ops if isinstance(op, vision.Normalize)]
    classes, declared = (data.classes, _declared_boxes(data)) if data else (None, {})
    images = [dict(_images(row)) for row in rows]
    alike = defaultdict(list)
    for index, found in enumerate(images):
        for name, image in found.items():
            alike[name, image.shape[2]].append(index)
    levels = {}
    for (name, _), indexes in alike.items():
        undone = as_levels([images[i][name] for i in indexes], known[-1] if known else None)
        levels.update({(i, name): pixels for i, pixels in zip(indexes, undone, strict=True)})

    tiles = []
    for index, (row, found) in enumerate(zip(rows, images, strict=True)):
        others = {name: value for name, value in row.items() if name not in found}
        for place, (name, image) in enumerate(found.items()):
            if place:
                tiles.append(Tile(levels[index, name], name, [], []))
                continue
            boxes = list(_boxes(others, _unpadded_size(others, image), declared, box_format))
            masks = [
                m for key, value in others.items() if (m := _mask(key, value, image)) is not None
            ]
            tiles.append(Tile(levels[index, name], _caption(others, classes), boxes, masks))
    return tiles


def decoded(value: Any) -> Array | None:
    """The pixels, if these are an image file's bytes, alone or in a TFRecord's list of one."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, bytes):
        with suppress(DataError):
            load([picture := Encoded(Decoding(), None, value)])
            return picture.pixels()
    return None


def _images(row: Flat) -> Iterator[tuple[str, Array]]:
    """The images as [H, W, C]. Without any, the first [H, W] field counts as a grey one."""
    planes, count = [], 0
    for name, value in row.items():
        array = value if isinstance(value, np.ndarray) else decoded(value)
        if array is None or not array.size or array.dtype.kind not in "biuf":
            continue
        if array.ndim == 2 and min(array.shape) > 4:
            planes.append((name, array[..., None]))
        elif array.ndim == 3 and not (count and ("mask" in name or array.dtype.kind in "bi")):
            if array.shape[2] not in _CHANNELS or (
                array.shape[0] in _CHANNELS[:2] and array.shape[2] > 3
            ):
                array = array.transpose(1, 2, 0)
            if array.shape[2] in _CHANNELS:
                count += 1
                yield name, array
    yield from () if count else planes[:1]


def _mask(name: str, value: Any, image: Array) -> Array | None:
    if not isinstance(value, np.ndarray) or "pad" in name:
        return None
    is_ids = value.dtype.kind in "biu" or (value.dtype.kind == "f" and "mask" in name)
    size = image.shape[:2]
    if is_ids and value.shape in (size, (1, *size), (*size, 1)):
        return (
            value.reshape(size).round().astype(np.int64)
            if value.dtype.kind == "f"
            else value.reshape(size).astype(np.int64)
        )
    if is_ids and value.shape[1:] == size and len(value):  # one for each object
        ids: Array = ((value > 0.5) * np.arange(1, len(value) + 1)[:, None, None]).max(axis=0)
        return ids
    return None


def _declared_boxes(data: Dataset) -> dict[str, BoxesOf]:
    for row in range(min(len(data), 8)):
        with suppress(Exception):  # a bad row
            if len(table := preview.table_at(data.node, row)):
                return {str(k): v for k, v in table.declared.items() if isinstance(v, BoxesOf)}
    return {}


def _unpadded_size(row: Flat, image: Array) -> Array:
    """Height and width, from `vision.Size`'s field or else up to where floats are all zero."""
    for name, value in row.items():
        if name.rpartition("/")[2] == "size" and np.shape(value) == (2,):
            return np.minimum(value, image.shape[:2])
    filled = np.nonzero(image.any(axis=2)) if image.min() < 0 else ()
    return np.array([axis.max() + 1 for axis in filled] or image.shape[:2])


def _boxes(
    row: Flat, size: Array, declared: dict[str, BoxesOf], format: str | None
) -> Iterator[tuple[Array, str]]:
    if all(name in row for name in _DETECTION_API):
        row = {**row, "boxes": np.stack([row[name] for name in _DETECTION_API], axis=-1)}
    for name, value in row.items():
        known = declared.get(name) or declared.get(name.rpartition("/")[2])
        if not (known or "box" in name) or name in _DETECTION_API or np.shape(value)[-1:] != (4,):
            continue
        boxes = np.asarray(value, np.float64).reshape(-1, 4)
        is_fraction = known.normalized if known else boxes.max(initial=0) <= 1.01
        guess = (
            "xyxy" if (boxes[:, 2:] >= boxes[:, :2]).all() else "cxcywh" if is_fraction else "xywh"
        )
        corners = boxes @ BOX_FORMATS[known.format if known else format or guess]
        corners *= size[[1, 0, 1, 0]] if is_fraction else 1
        fields = sorted(filter(_LABEL.search, row), key=lambda key: not key.endswith("text"))
        lists = [row[key] for key in [*(known.aligned if known else ()), *fields] if key in row]
        names = next((x for x in lists if np.shape(x) == (len(boxes),)), [""] * len(boxes))
        for box, label in zip(corners, names, strict=True):
            if (box[2:] > box[:2]).all() and np.isfinite(box).all():  # else it is padding
                yield box, _text(label)


def _caption(row: Flat, classes: Sequence[str] | None) -> str:
    def named(label: int) -> str:
        return classes[label] if classes and 0 <= label < len(classes) else str(label)

    for value in (row[name] for name in row if _LABEL.search(name)):
        if isinstance(value, str):
            return value
        label = np.asarray(value if isinstance(value, int | np.ndarray | np.generic) else None)
        if label.ndim == 0 and label.dtype.kind in "biuf":
            return named(int(label)) if label.dtype.kind in "iu" else _text(label)
        if label.ndim == 1 and label.dtype.kind == "f" and np.isclose(label.sum(), 1):  # mixed
            most = np.argsort(-label)[:2]
            return ", ".join(f"{label[i]:.0%} {named(i)}" for i in most if label[i] > 0.005)
    texts = {name: value for name, value in row.items() if isinstance(value, str)}
    name = min(texts, key=lambda name: name in ("path", "__key__"), default=None)
    return "" if name is None else os.path.basename(texts[name]) if name == "path" else texts[name]


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else preview.brief(value)
