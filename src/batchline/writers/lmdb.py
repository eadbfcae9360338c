"""Writing a Dataset as an LMDB database of columns."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchline.collation import Collator, as_numpy, is_array
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError
from batchline.sources.lmdb.columnar import row_keys, shape_key
from batchline.storage.partial import partial_folder
from batchline.task import Job
from batchline.writers.base import already_exists, batches, target_of
from batchline.writers.fields import flat_fields

_FIRST_MAP_BYTES = 16 << 20  # doubled as needed: some systems refuse, or allocate, a huge map
_ONE_FORM = "An LMDB column has one dtype and one shape. Convert, resize or encode the field first."


class _Form(NamedTuple):
    """What all rows of a column share."""

    dtype: Any
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return getattr(self.dtype, "__name__", f"{self.dtype} of shape {self.shape}")


def write_lmdb(path: str | os.PathLike[str], data: Dataset) -> dict[str, Any]:
    """Store a dataset's rows in a new folder, which appears only once it is complete.

    Each field becomes a column, of arrays with one shape, of text or of bytes. Dropped rows are
    left out, and random ops make the draws of seed 0, epoch 0.

    Returns:
        The `columns` that `read_lmdb` needs, since the database stores no dtypes.
    """
    import lmdb

    folder = target_of("write_lmdb", path, data).resolve()
    _require_vacant(folder)
    with partial_folder(folder.parent) as scratch:
        partial = scratch / "database"
        with lmdb.open(str(partial), _FIRST_MAP_BYTES, lock=False, sync=False) as environment:
            forms = _fill(environment, data, folder)
            environment.sync(True)
        _require_vacant(folder)
        if folder.exists():
            folder.rmdir()
        partial.rename(folder)  # like rmdir, this fails on a folder that someone has just filled
    return {name: form.dtype for name, form in forms.items()}


def _require_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise already_exists(folder)


def _fill(environment: Any, data: Dataset, folder: Path) -> dict[str, _Form]:
    forms = {str(name): _Form(bytes) for name in data.node.fields or ()}  # if there is no row
    written = 0
    job = Job(data.node, Collator(), batch_functions=data.batch_functions)
    for first, batch in _batches(job, folder):
        columns = {name: _encoded(name, values) for name, values in flat_fields(batch).items()}
        found = {name: form for name, (form, _) in columns.items()}
        if written and (cause := _difference(found, forms)):
            raise DataError(cause, *data.node.locate(first), _ONE_FORM)
        if len(counts := {len(values) for _, values in columns.values()}) != 1:
            raise UsageError("To be written, a batch needs fields with a value for each row.")
        rows = range(written, written + counts.pop())
        forms, written = found, rows.stop
        entries: list[tuple[bytes, Any]] = []
        for name, (_, values) in columns.items():
            entries += zip(row_keys(name, rows), values, strict=True)
        _put(environment, entries)
    sizes = {name: " ".join(map(str, [written, *form.shape])) for name, form in forms.items()}
    _put(environment, [(shape_key(name), text.encode()) for name, text in sizes.items()])
    return forms


def _difference(forms: dict[str, _Form], earlier: dict[str, _Form]) -> str | None:
    for name in earlier | forms:
        if (now := forms.get(name, "missing")) != (before := earlier.get(name, "missing")):
            return f"field {name!r} is {now}, but in earlier rows it is {before}"
    return None


def _batches(job: Job, folder: Path) -> Iterator[tuple[int, Any]]:
    try:
        with closing(batches(job, folder)) as made:
            yield from made
    except DataError as error:
        if "pad=" in error.remedy:  # the Loader's remedy for unequal shapes
            error.remedy = _ONE_FORM
        raise


def _encoded(name: str, values: Any) -> tuple[_Form, list[Any]]:
    """The form of one field of a batch, and the bytes of each row."""
    if isinstance(values, list):
        if all(isinstance(value, str) for value in values):
            try:
                return _Form(str), [value.encode() for value in values]
            except UnicodeEncodeError as error:
                cause = f"field {name!r} holds {error.object!r:.200}, which UTF-8 cannot encode"
                raise DataError(cause, remedy="Turn the field into bytes with map.") from None
        if all(isinstance(value, bytes) for value in values):
            return _Form(bytes), values
    elif is_array(values) and (array := as_numpy(values)).ndim and array.dtype.kind in "biufc":
        stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        data, size = stored.reshape(-1).view(np.uint8).data, stored[:1].nbytes
        rows = [data[row * size : (row + 1) * size] for row in range(len(stored))]
        return _Form(stored.dtype.name, array.shape[1:]), rows
    kinds = sorted({type(v).__name__ for v in (values if isinstance(values, list) else [values])})
    raise UsageError(
        f"Field {name!r} holds {' and '.join(kinds)}, but an LMDB column holds arrays, numbers, "
        "text or bytes. Convert the field with map, or select the others."
    )


def _put(environment: Any, entries: list[tuple[bytes, Any]]) -> None:
    import lmdb

    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(entries)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
