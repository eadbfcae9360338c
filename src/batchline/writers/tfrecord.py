"""Writing a Dataset as a TFRecord file."""

from __future__ import annotations

import gzip
import itertools
import os
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from batchline.collation import as_numpy, is_array
from batchline.columns import Chain, Column, Objects, interleave
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError, printable
from batchline.executors.scan import scan
from batchline.storage.examples import example_class
from batchline.storage.partial import replacing
from batchline.storage.records import framed
from batchline.storage.remote import is_url
from batchline.table import Table
from batchline.task import Job
from batchline.vision.images import Images
from batchline.vision.pictures import Encoded, load
from batchline.writers.fields import flat_fields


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
    if not isinstance(data, Dataset):
        kind = type(data).__name__
        raise UsageError(f"write_tfrecord takes a path and then a Dataset, not {kind}.")
    if data.batch_functions:
        raise UsageError("write_tfrecord stores rows, not batches. Use map in place of map_batch.")
    if is_url(os.fspath(path)):
        raise UsageError("write_tfrecord writes local files. Write one, and then upload it.")
    target, count = Path(path).expanduser(), 0
    _require_absent(target)
    batches = scan(Job(data.node, _as_records), f"Writing {target.name}")
    with replacing(target) as file, closing(batches):  # type: ignore[type-var]
        is_gzip = target.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if is_gzip else nullcontext(file) as out:
            for _, records in batches:
                out.write(b"".join(records))
                count += len(records)
        file.flush()
        os.fsync(file.fileno())
        _require_absent(target)
    return count


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(
            f"{printable(str(path))} already exists, and write_tfrecord never writes over "
            "anything. Remove it, or choose another path."
        )


def _as_records(table: Table, bounds: Sequence[int]) -> list[Any]:
    table = replace(table, columns={key: _as_stored(c) for key, c in table.columns.items()})
    records = [framed(_serialized(row)) for row in table.rows()]
    return [records[start:stop] for start, stop in itertools.pairwise(bounds)]


def _as_stored(column: Column) -> Column:
    """The same column, but with the bytes of their files in place of untouched images."""
    if isinstance(column, Chain):
        return interleave([(places, _as_stored(part)) for places, part in column.groups()])
    if not isinstance(column, Images) or column.edited_plan is not None:
        return column
    pictures = column.pictures.tolist()
    if column.format != Images.of(pictures).format or set(map(type, pictures)) != {Encoded}:
        return column
    load(pictures)
    return Objects.of(bytes(picture.data) for picture in pictures)


def _serialized(row: Any) -> bytes:
    example = example_class()()
    example.context.SetInParent()
    for name, value in flat_fields(row).items():
        if isinstance(value, list) and any(map(_is_step, value)):
            steps = example.feature_lists.feature_list[name].feature
            for step in value:
                _fill(steps.add(), name, step)
        elif value is not None:
            _fill(example.context.feature[name], name, value)
    return example.SerializeToString(deterministic=True)


def _is_step(item: Any) -> bool:
    if isinstance(item, list):
        return any(isinstance(value, str | bytes) for value in item)
    return is_array(item) and len(item.shape) > 0


def _fill(feature: Any, name: str, value: Any) -> None:
    if isinstance(value, np.ndarray) and not is_array(value):
        value = value.ravel().tolist()
    values = value if isinstance(value, list) else [value]
    if all(isinstance(item, str | bytes | bytearray) for item in values):
        if values:  # an empty list has no kind
            feature.bytes_list.value.extend(
                [item.encode() if isinstance(item, str) else bytes(item) for item in values]
            )
        return
    numbers = _numbers(name, value)
    if numbers.dtype.kind == "f":  # on the wire, a list of floats is one string of their bytes
        packed = type(feature.bytes_list)(value=[numbers.astype("<f4", copy=False).tobytes()])
        feature.float_list.MergeFromString(packed.SerializeToString())
    else:
        feature.int64_list.SetInParent()
        feature.int64_list.value.extend(numbers.tolist())


def _numbers(name: str, value: Any) -> Any:
    """The value as flat int64 or float32."""
    try:
        given = (as_numpy(value) if is_array(value) else np.asarray(value)).ravel()
    except ValueError:  # lists of unequal lengths
        given = np.array([None])
    if given.dtype.kind not in "biuf":
        cause = f"field {name!r} holds {value!r:.40}, which is not numbers, text or bytes"
        raise DataError(cause, remedy="Convert the field with map, or select the others.")
    if given.dtype in (np.float32, np.int64):
        return given
    is_float = given.dtype.kind == "f"
    with np.errstate(over="ignore"):
        stored = given.astype(np.float32 if is_float else np.int64)
    if (lost := np.isinf(stored) & np.isfinite(given) if is_float else stored != given).any():
        raise DataError(f"field {name!r} holds {given[lost][0]}, which {stored.dtype} cannot hold")
    return stored
