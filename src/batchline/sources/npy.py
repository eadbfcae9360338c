"""NumPy files, one for each row."""

from __future__ import annotations

import functools
import io
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchline.columns import Array, Objects, Ragged
from batchline.dataset import Dataset
from batchline.digest import digest
from batchline.errors import DataError
from batchline.rng import Draws, Rows
from batchline.sources.file_rows import FileRows
from batchline.storage.access import open_file, stamp_of
from batchline.storage.cache_folder import Stored
from batchline.storage.files import read_files
from batchline.storage.limits import require_usual_record
from batchline.storage.names import packed, unpacked
from batchline.storage.patterns import Patterns, as_texts, matching, shared_start
from batchline.storage.remote import is_url
from batchline.storage.watching import Watch, watched
from batchline.table import Table

_EXTENSIONS = ("npy",)


def read_npy(patterns: Patterns) -> Dataset:
    """A row for each .npy file: `array`, in the file's own shape and dtype, and `path`.

    For one file that holds all the rows, use `from_arrays(x=np.load(path, mmap_mode="r"))`.
    """
    texts = as_texts(patterns)
    if not all(map(os.path.isdir, folders := list(map(os.path.expanduser, texts)))):
        return Dataset(NpyFiles(_names(matching(texts, _EXTENSIONS))))

    def search(watch: Watch) -> Stored:
        return _names(matching(texts, _EXTENSIONS, watch.entries))

    key = digest(list(map(os.path.abspath, folders)))
    return Dataset(NpyFiles(watched("npy-listing-1", key, texts[0], search)))


def _names(paths: Sequence[str]) -> Stored:
    """The start that all the folders share, and the rest of each path."""
    one_of_each = {path.rpartition("/")[0] or path: path for path in paths}.values()
    root = shared_start(list(map(os.path.dirname, one_of_each)))
    return {
        "root": packed([root]),
        "names": packed([path[len(root) :] for path in paths]),
        "is_remote": np.array(any(map(is_url, one_of_each))),
    }


class NpyFiles(FileRows):
    fields = ("array", "path")

    def __init__(self, found: Stored) -> None:
        super().__init__(unpacked(found["root"])[0], found["names"])
        self._is_remote = bool(found["is_remote"])

    def read(self, rows: Rows, draws: Draws) -> Table:
        paths = self.paths(rows)
        contents = map(_fetched, paths) if self._is_remote else read_files(paths)
        arrays = [parsed(data, path) for data, path in zip(contents, paths, strict=True)]
        dtype, rank = arrays[0].dtype, arrays[0].ndim
        is_alike = all(array.dtype == dtype and array.ndim == rank for array in arrays)
        is_numeric = is_alike and dtype.kind in "biufc"
        column = Ragged.of(arrays) if is_numeric else Objects.of(arrays)
        return Table.of({"array": column, "path": Objects.of(paths)})

    def identity(self) -> str:
        return digest(self.names.packed)

    def fingerprint(self) -> str:
        return digest(self.identity(), self.root, np.concatenate(list(self.stamps())))


def parsed(data: bytes | memoryview, path: str | None) -> Array:
    """The array in a .npy file's bytes, in native byte order. It may be a view of them."""
    if data[:6] != np.lib.format.MAGIC_PREFIX:
        kind = "an .npz archive" if data[:2] == b"PK" else "not a .npy file"
        raise DataError(f"it is {kind}", path)
    width = 2 if data[6:7] == b"\x01" else 4
    start = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
    try:
        shape, is_fortran, dtype = _header(bytes(data[:start]))
    except Exception as error:  # it is parsed as Python source, which fails in many ways
        raise DataError(f"its header is damaged ({error})", path) from error
    if min(shape, default=0) < 0:
        raise DataError(f"its header is damaged (the shape is {shape})", path)
    if dtype.hasobject:
        remedy = "Save numbers or fixed-width text instead."
        raise DataError("it holds pickled objects, which are never loaded", path, remedy=remedy)
    # An array without bytes may still claim any shape, which padding or a loop would act on.
    if (claimed := math.prod(filter(None, shape)) * (dtype.itemsize or 1)) > len(data):
        require_usual_record(claimed, path)
    if (size := math.prod(shape) * dtype.itemsize) > len(data) - start:
        raise DataError(f"it is cut short, at {len(data) - start} of {size} bytes of data", path)
    array: Array = np.ndarray(shape, dtype, data, start, order="F" if is_fortran else "C")
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


@functools.lru_cache(maxsize=1024)  # NumPy parses it as Python source, which outlasts the read
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file, format = io.BytesIO(header), np.lib.format
    is_short = format.read_magic(file) == (1, 0)
    return (format.read_array_header_1_0 if is_short else format.read_array_header_2_0)(file)


def _fetched(path: str) -> bytes:
    require_usual_record((stamp := stamp_of(path)).size, path)
    with open_file(path, stamp) as file:
        return file.read()
