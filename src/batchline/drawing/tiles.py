"""Finding the images in rows, and what belongs on each: a caption, boxes and masks."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import preview, vision
from batchline.columns import Array
from batchline.dataset import Dataset
from batchline.drawing.boxes import Box, boxes_of
from batchline.drawing.fields import LABEL, Flat
from batchline.drawing.levels import as_levels
from batchline.errors import DataError
from batchline.vision.pictures import Decoding, Encoded, load

_CHANNELS = (1, 3, 4)


@dataclass
class Tile:
    pixels: Array  # uint8 [H, W, C]
    caption: str
    boxes: list[Box]
    masks: list[Array]  # [H, W] ids


def tiles_of(rows: Sequence[Flat], data: Dataset | None, box_format: str | None) -> list[Tile]:
    """A tile for each image of each row."""
    pairs = [(row, found) for row in rows if (found := dict(_images(row)))]
    images = [found for _, found in pairs]
    others = [{k: v for k, v in row.items() if k not in found} for row, found in pairs]
    firsts = [next(iter(found.values())) for found in images]
    boxes, guessed = boxes_of(others, firsts, data, box_format)
    _undo_normalisation(images, data)
    tiles, classes = [], data.classes if data else None
    for row, found, own in zip(others, images, boxes, strict=True):
        (_, first), *rest = found.items()
        masks = [ids for item in row.items() if (ids := _mask(*item, first.shape[:2])) is not None]
        caption = f"{_caption(row, classes)} {guessed and f'({guessed}?)'}".strip()
        tiles += [Tile(first, caption, own, masks), *(Tile(i, name, [], []) for name, i in rest)]
    return tiles


def _undo_normalisation(rows: list[dict[str, Array]], data: Dataset | None) -> None:
    ops = preview.ops_of(data.node) if data else ()
    known = [(op.mean, op.std) for op in ops if isinstance(op, vision.Normalize)]
    alike = defaultdict(list)
    for row in rows:
        for name, image in row.items():
            alike[name, image.shape[2]].append(row)
    for (name, _), group in alike.items():
        levels = as_levels([row[name] for row in group], known[-1] if known else None)
        for row, pixels in zip(group, levels, strict=True):
            row[name] = pixels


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
            if array.shape[0] in _CHANNELS and array.shape[2] not in (1, 3, array.shape[0]):
                array = array.transpose(1, 2, 0)
            if array.shape[2] in _CHANNELS:
                count += 1
                yield name, array
    yield from () if count else planes[:1]


def _mask(name: str, value: Any, size: tuple[int, ...]) -> Array | None:
    """The ids, if this field is a mask of an image of that size, or a stack of one per object."""
    kinds = "biuf" if "mask" in name else "biu"
    if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds or "pad" in name:
        return None
    ids: Array | None = None
    if value.shape in (size, (1, *size), (*size, 1)):
        ids = np.nan_to_num(value.reshape(size) + 0.5).astype(np.int64)
    elif value.shape[1:] == size and len(value):
        ids = ((value > 0.5) * np.arange(1, len(value) + 1)[:, None, None]).max(axis=0)
    return ids


def _caption(row: Flat, classes: Sequence[str] | None) -> str:
    def named(label: int) -> str:
        return classes[label] if classes and 0 <= label < len(classes) else str(label)

    for value in (row[name] for name in row if LABEL.search(name)):
        if isinstance(value, str):
            return value
        label = np.asarray(value if isinstance(value, int | np.ndarray | np.generic) else None)
        if label.ndim == 0 and label.dtype.kind in "biuf":
            return named(int(label)) if label.dtype.kind in "iu" else preview.brief(label)
        if label.ndim == 1 and label.dtype.kind == "f" and np.isclose(label.sum(), 1):  # mixed
            most = np.argsort(-label)[:2]
            return ", ".join(f"{label[i]:.0%} {named(i)}" for i in most if label[i] > 0.005)
    texts = {name: value for name, value in row.items() if isinstance(value, str)}
    name = min(texts, key=lambda name: name in ("path", "__key__"), default=None)
    return "" if name is None else os.path.basename(texts[name]) if name == "path" else texts[name]
