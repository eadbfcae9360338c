"""LMDB databases, read in place."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from batchline.dataset import Dataset
from batchline.errors import UsageError
from batchline.sources.lmdb.columnar import Columnar, declared
from batchline.sources.lmdb.database import Database
from batchline.sources.lmdb.pairs import Pairs

if TYPE_CHECKING:
    from lmdb import Environment


def read_lmdb(
    path: str | os.PathLike[str] | Environment,
    columns: Mapping[str, Any] | None = None,
    cast: Mapping[str, Any] | None = None,
) -> Dataset:
    """The rows of an LMDB database. Nothing is written to it or beside it.

    Args:
        path: The database's folder or single file, or an `lmdb.Environment` that you have open.
        columns: The columns to read, stored as `<column>_<row>_data` and `<column>_shape`, each
            with its NumPy dtype, `str` or `bytes`. Without it, a row is the `key` and `value` of
            an entry, both bytes, in the order of the keys.
        cast: A wider dtype for some columns, such as `{"latents": "float32"}`. Values are widened
            on their way into the batch, which saves a copy.
    """
    if columns is None:
        if cast:
            raise UsageError("cast needs columns, to know which dtypes are stored.")
        return Dataset(Pairs(Database(path)))
    kinds = declared(columns, cast or {})
    return Dataset(Columnar(Database(path), kinds))
