"""Any object with a length and rows: a list, or a dataset written for another loader."""

from __future__ import annotations

import random
import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from batchline import workspace
from batchline.collation import with_tuples
from batchline.dataset import Dataset
from batchline.digest import digest, sampled_rows
from batchline.errors import UsageError
from batchline.nodes import Node
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.tree import DROP

_COMPARED_ROWS = 8


def from_dataset(obj: Any) -> Dataset:
    """Rows from `obj[i]`: dicts, tuples, nested or bare. A row that is None is dropped.

    The object may use the global generators of `random`, NumPy and torch: they are seeded for each
    row, except under `executor="threads"`, where threads would share them. Where it has
    `__getitems__`, that is used for as long as it draws nothing and agrees with `obj[i]`.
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
        self._source: Any = list(source) if type(source) is list else source
        self._length = len(source)
        self._reads_together, self._is_compared = _can_read_together(source), False
        classes = getattr(source, "classes", None)
        self.classes = tuple(classes) if isinstance(classes, list | tuple) else None

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Rows, draws: Draws) -> Table:
        is_seeded = self.is_foreign and workspace.current().owns_process
        with _GlobalGenerators(draws) if is_seeded else nullcontext() as generators:
            values = self._together(rows.tolist(), generators) or [
                self._row(row, slot, generators) for slot, row in enumerate(rows.tolist())
            ]
        slots = [slot for slot, v in enumerate(values) if v is not None and v is not DROP]
        return Table.from_rows(with_tuples([values[s] for s in slots]), np.array(slots, np.int64))

    def _row(self, row: int, slot: int, generators: _GlobalGenerators | None) -> Any:
        workspace.checkpoint()
        if generators is None:
            return self._source[row]
        generators.seed(slot)
        value = self._source[row]
        # The object may import torch only now, too late for it to be seeded.
        return self._row(row, slot, generators) if generators.found_torch() else value

    def _together(self, rows: list[int], generators: _GlobalGenerators | None) -> list[Any] | None:
        """The rows at once: from `__getitems__`, while that gives just what `obj[i]` would."""
        if not self.is_foreign:
            return [self._source[row] for row in rows]
        if not self._reads_together or len(rows) < 2:
            return None
        try:
            values = self._source.__getitems__(rows)
            is_alike = isinstance(values, list) and len(values) == len(rows)
            if is_alike and not self._is_compared:
                alone = [self._source[row] for row in rows[:_COMPARED_ROWS]]
                is_alike = digest(alone) == digest(values[:_COMPARED_ROWS])
        except Exception:  # perhaps a bad row, which reading them one by one will find
            return None
        if not is_alike or (generators and generators.were_used()):
            self._reads_together = False
            return None
        self._is_compared = True
        return list(values)

    def identity(self) -> str:
        # Reading a foreign object could be slow or random, and a resume promises to read nothing.
        rows = [] if self.is_foreign else sampled_rows(len(self))
        return digest(type(self._source), len(self), [self._source[row] for row in rows])

    def fingerprint(self) -> str:
        if not self.is_foreign:
            return digest(self._source)
        samples = []
        for row in np.array(sampled_rows(len(self), most=16), np.int64)[:, None]:
            with suppress(Exception):  # a bad row is reported when its turn comes
                samples += self.read(row, Draws(0, row)).rows()
        return digest(self.identity(), samples)


def _can_read_together(source: Any) -> bool:
    """Whether it has `__getitems__`, and is not known to let rows affect each other there.

    A Hugging Face dataset with a format or a transform does: it may pad to the longest row, or turn
    all of a column's integers into floats for the sake of one None.
    """
    inner = source
    while inner is not None:
        if isinstance(format := getattr(inner, "format", None), dict) and format.get("type"):
            return False
        inner = getattr(inner, "__dict__", {}).get("dataset")  # as in torch's Subset
    return callable(getattr(type(source), "__getitems__", None))


class _GlobalGenerators:
    """Those of `random`, NumPy and torch: seeded for each row, and then put back as they were."""

    def __init__(self, draws: Draws) -> None:
        self._seeds: list[int] = draws.fork("globals").bits().tolist()
        self._torch: Any = None

    def __enter__(self) -> _GlobalGenerators:
        self._python_state, self._numpy_state = random.getstate(), np.random.get_state(False)
        self.found_torch()
        return self

    def __exit__(self, *_: object) -> None:
        random.setstate(self._python_state)
        np.random.set_state(self._numpy_state)
        if self._torch:
            self._torch.set_state(self._torch_state)

    def found_torch(self) -> bool:
        """Whether torch has been imported since the last call."""
        if self._torch:
            return False
        self._torch = getattr(sys.modules.get("torch"), "default_generator", None)
        self._torch_state = self._torch and self._torch.get_state()
        return self._torch is not None

    def seed(self, slot: int) -> None:
        # All three are Mersenne Twisters, so equal seeds would give them equal draws.
        bits = self._seeds[slot]
        random.seed(bits)
        np.random.seed(bits >> 32)
        if self._torch:
            self._torch.manual_seed(bits & 0xFFFFFFFF)

    def were_used(self) -> bool:
        return (
            self.found_torch()
            or random.getstate() != self._python_state
            or digest(np.random.get_state(False)) != digest(self._numpy_state)
            or (self._torch is not None and not self._torch.get_state().equal(self._torch_state))
        )
