"""Rows and batches of any structure and framework, as flat rows of NumPy values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchline import tree
from batchline.collation import is_array

Flat = dict[str, Any]  # by path, such as "label/boxes"

LABEL = re.compile(r"(label|class|cls|target|categor(y|ie))s?(/text)?$|^(y|\d)$")


def flattened(row: Any, path: str = "") -> Flat:
    if hasattr(row, "getbands"):  # a Pillow image, whose palette may hold a mask's ids
        return {path: np.asarray(row if row.mode in ("L", "P") else row.convert("RGB"))}
    if tree.form_of(type(row)) is None:
        return {path: _on_host(row) if is_array(row) else row}
    row = row._asdict() if hasattr(row, "_asdict") else row
    items = enumerate(row) if isinstance(row, tuple) else row.items()
    parts = (flattened(value, f"{path}/{key}" if path else str(key)) for key, value in items)
    return {name: value for part in parts for name, value in part.items()}


def unbatched(batch: Any) -> Iterator[Flat]:
    """The real rows of a batch."""
    is_fields = isinstance(batch, list) and len({np.ndim(x) for x in batch if is_array(x)}) > 1
    flat = flattened(tuple(batch) if is_fields else batch)  # as torch's own collation gives
    shapes = {key: value.shape for key, value in flat.items() if isinstance(value, np.ndarray)}
    sized = {k: v for k, v in flat.items() if isinstance(v, list) or shapes.get(k)}
    # Images of rank 5 are [devices, rows, ...], or have several frames or views in each row.
    if outer := next((shape[:2] for shape in shapes.values() if len(shape) == 5), None):
        split = [key for key, shape in shapes.items() if shape[:2] == outer]
        sized = {key: flat[key].reshape(math.prod(outer), *shapes[key][2:]) for key in split}
    count = max(map(len, sized.values()), default=0)
    for index in range(count):
        row = flattened({key: value[index] for key, value in sized.items() if len(value) == count})
        if np.all(row.pop("batch_mask", True)):
            yield row


def _on_host(array: Any) -> Any:
    if hasattr(array, "detach"):  # torch and Paddle, whose bfloat16 NumPy lacks
        array = array.detach().cpu()
        array = array.float() if "bfloat16" in str(array.dtype) else array
    host = np.asarray(array)
    return host.astype(np.float32) if host.dtype.name == "bfloat16" else host
