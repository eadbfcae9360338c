"""`bl.show`: a picture of a batch, as the model will see it."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

from batchline import checks
from batchline.dataset import Dataset
from batchline.drawing import fields, grid
from batchline.drawing.tiles import tiles_of
from batchline.errors import UsageError
from batchline.loader import Loader
from batchline.vision.followers import BOX_FORMATS

if TYPE_CHECKING:
    from PIL.Image import Image


def show(
    batch: Any, data: Dataset | None = None, *, boxes: str | None = None, rows: int = 32
) -> Image:
    """Draw images with their labels, boxes and masks, and with normalisation undone.

    A notebook displays the Pillow image that this returns. Elsewhere, call its `save` or `show`.

    Args:
        batch: A batch in any framework, a list of rows, a Loader for its next batch, or a Dataset
            for its first rows.
        data: The batch's dataset, which knows the classes' names, the normalisation and the
            boxes' format. Without it, the last two are told from the values.
        boxes: "xyxy", "yxyx", "xywh" or "cxcywh", where the dataset declares none.
        rows: The most rows to draw.
    """
    checks.one_of("boxes", boxes, (None, *BOX_FORMATS))
    checks.integer("rows", rows, 1)
    if isinstance(batch, Loader):
        batch, data = batch.peek(), batch.dataset
    if isinstance(batch, Dataset):
        data, found = batch, map(fields.flattened, batch)
    elif data is None or isinstance(data, Dataset):
        found = fields.unbatched(batch)  # type: ignore[assignment]
    else:
        raise UsageError(f"data must be a Dataset, not {data!r:.40}. To save, use show(...).save.")
    if not (tiles := tiles_of(list(itertools.islice(found, rows)), data, boxes)):
        raise UsageError(
            "There is no image to draw: no row has an [H, W, C] or [C, H, W] array, or an image "
            "file's bytes. To draw a single row, put it in a list."
        )
    return grid.drawn(tiles)
