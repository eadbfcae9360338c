"""Writing a Dataset as a TFRecord file."""

from __future__ import annotations

import gzip
import itertools
import os
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from batchline.columns import Chain, Column, Dense, Fresh, Objects, interleave
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError
from batchline.storage.partial import replacing
from batchline.storage.records import framed
from batchline.table import Table
from batchline.task import Job
from batchline.vision.images import Images
from batchline.vision.pictures import Encoded, load
from batchline.writers.base import already_exists, batches, target_of
from batchline.writers.examples import features_of, serialized


def write_tfrecord(path: str | os.PathLike[str], data: Dataset) -> int:
    """Store a dataset's rows in a new file, which appears only once it is complete.

    Each row becomes an Example. Integers and bools are stored as int64, floats as float32, and
    text as UTF-8; arrays are flattened. An image that no op has touched keeps its file's bytes. A
    list of arrays, or of lists of strings, is a feature list, and makes a SequenceExample. Dropped
    rows are left out, and random ops make the draws of seed 0, epoch 0.

    Args:
        path: A local path. If it ends in .gz, the file is compressed as TensorFlow's "GZIP".

    Returns:
        The number of records.
    """
    target, count = target_of("write_tfrecord", path, data), 0
    if data.batch_functions:
        raise UsageError("write_tfrecord stores rows, not batches. Use map in place of map_batch.")
    _require_absent(target)
    job = Job(data.node, _as_records)
    with replacing(target) as file, closing(batches(job, target)) as made:
        is_gzip = target.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if is_gzip else nullcontext(file) as out:
            for _, records in made:
                out.write(b"".join(records))
                count += len(records)
        file.flush()
        os.fsync(file.fileno())
        _require_absent(target)
    return count


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise already_exists(path)


def _as_records(table: Table, bounds: Sequence[int]) -> list[Any]:
    columns = {key: _as_stored(column) for key, column in table.columns.items()}
    records = [framed(serialized(row)) for row in replace(table, columns=columns).rows()]
    return [records[start:stop] for start, stop in itertools.pairwise(bounds)]


def _as_stored(column: Column) -> Column:
    """With an array's rows serialized together, and untouched images as their files' bytes."""
    if isinstance(column, Dense):
        with suppress(DataError):  # text, or a fault that is then found in its row
            return Fresh.of(features_of(column.array))
    if isinstance(column, Chain):
        return interleave([(places, _as_stored(part)) for places, part in column.groups()])
    if not isinstance(column, Images) or column.edited_plan is not None:
        return column
    pictures = column.pictures.tolist()
    if column.format != Images.of(pictures).format or set(map(type, pictures)) != {Encoded}:
        return column
    load(pictures)
    return Objects.of(bytes(picture.data) for picture in pictures)
