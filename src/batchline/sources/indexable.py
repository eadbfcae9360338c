"""Any object with a length and rows: a list, or a dataset written for another loader."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from batchline import workspace
from batchline.collation import is_array
from batchline.dataset import Dataset
from batchline.digest import digest, sampled_rows
from batchline.errors import UsageError
from batchline.nodes import Node
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.tree import DROP


def from_dataset(obj: Any) -> Dataset:
    """Rows from `obj[i]`: dicts, tuples, nested or bare. A row that is None is dropped.

    The object may use the global generators of `random`, NumPy and torch: they are seeded for each
    row, except under `executor="threads"`, where threads would share them.
    """
    if isinstance(obj, Dataset):
        return obj
    is_indexable = hasattr(obj, "__len__") and hasattr(obj, "__getitem__")
    if isinstance(obj, str | bytes):
        raise UsageError(
            f"from_dataset needs rows, not {obj!r:.60}. For files, use a read_ source."
        )
    if not is_indexable:
        raise UsageError(
            f"from_dataset needs __len__ and __getitem__, which a {type(obj).__name__} lacks. "
            "Make a list of an iterator's rows first."
        )
    if isinstance(obj, Mapping) and obj and 0 not in obj:
        raise UsageError(
            "from_dataset needs rows. For a dict of columns, use from_arrays(**columns)."
        )
    return Dataset(Indexable(obj))


class Indexable(Node):
    def __init__(self, source: Any) -> None:
        self.is_foreign = type(source) not in (list, tuple, range)
        self._source = list(source) if type(source) is list else source
        self._length = len(source)
        classes = getattr(source, "classes", None)
        self.classes = tuple(classes) if isinstance(classes, list | tuple) else None

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Rows, draws: Draws) -> Table:
        is_seeded = self.is_foreign and workspace.current().owns_process
        seeds = draws.fork("globals").bits().tolist() if is_seeded else []
        values, slots = [], []
        with _borrowed_generators() if is_seeded else nullcontext() as seed:
            for slot, row in enumerate(rows.tolist()):
                workspace.checkpoint()
                if seed:
                    seed(seeds[slot])
                if (value := self._source[row]) is not None and value is not DROP:
                    values.append(tuple(value) if _is_list_of_fields(value) else value)
                    slots.append(slot)
        return Table.from_rows(values, np.array(slots, np.int64))

    def identity(self) -> str:
        # Reading a foreign object could be slow or random, and a resume promises to read nothing.
        rows = [] if self.is_foreign else sampled_rows(len(self))
        return digest(type(self._source), len(self), [self._source[row] for row in rows])

    def fingerprint(self) -> str:
        if not self.is_foreign:
            return digest(self._source)
        rows = np.array(sampled_rows(len(self), most=16), np.int64)
        return digest(self.identity(), self.read(rows, Draws(0, rows)).rows())


def _is_list_of_fields(row: Any) -> bool:
    """Whether this is a row like `[image, label]`, which is meant as a tuple."""
    return type(row) is list and any(is_array(value) and value.ndim for value in row)


@contextmanager
def _borrowed_generators() -> Iterator[Callable[[int], None]]:
    """Give a function that seeds the global generators, and restore them afterwards."""
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    saved = random.getstate(), np.random.get_state(), torch and torch.get_state()

    def seed(bits: int) -> None:
        # All three are Mersenne Twisters, so equal seeds would give them equal draws.
        random.seed(bits)
        np.random.seed(bits >> 32)
        if torch:
            torch.manual_seed(bits & 0xFFFFFFFF)

    try:
        yield seed
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])
        if torch:
            torch.set_state(saved[2])
