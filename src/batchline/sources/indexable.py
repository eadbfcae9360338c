"""Any object with a length and rows: a list, or a dataset written for another loader."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np

from batchline import workspace
from batchline.collation import with_tuples
from batchline.columns import Array
from batchline.dataset import Dataset
from batchline.digest import code_digest, digest, sampled_rows
from batchline.errors import UsageError
from batchline.nodes import Node
from batchline.ops.generators import Generator, global_generators, held_by, torchs_default
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.tree import DROP

_COMPARED_ROWS = 8


def from_dataset(obj: Any) -> Dataset:
    """Rows from `obj[i]`: dicts, tuples, nested or bare. A row that is None is dropped.

    The object may draw from generators of `random`, NumPy and torch, global or its own: they are
    seeded for each row, except under `executor="threads"`, where threads would share them. Where it
    has `__getitems__`, that is used for as long as it draws nothing and agrees with `obj[i]`.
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
        first = self._source[0] if self._length and not self.is_foreign else None
        self._order = tuple(first) if type(first) is dict else ()  # other rows may list theirs anew
        classes = getattr(source, "classes", None)
        self.classes = tuple(classes) if isinstance(classes, list | tuple) else None

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        # Another process imports generators of its own, and its copy may make new ones.
        return {name: value for name, value in vars(self).items() if name != "_held"}

    @cached_property
    def _held(self) -> list[Generator]:
        return held_by(self._source)

    def read(self, rows: Rows, draws: Draws) -> Table:
        is_seeded = self.is_foreign and workspace.current().owns_process
        with _Seeding(self._held, draws) if is_seeded else nullcontext() as seeding:
            numbers = rows.tolist()
            values = self._together(numbers, seeding) or self._in_turn(numbers, seeding)
        slots = [slot for slot, v in enumerate(values) if v is not None and v is not DROP]
        values = values if len(slots) == len(values) else [values[slot] for slot in slots]
        table = Table.from_rows(with_tuples(values), np.array(slots, np.int64))
        return table.ordered(self._order) if self._order else table

    def _in_turn(self, rows: list[int], seeding: _Seeding | None) -> list[Any]:
        values, source, cancelled = [], self._source, workspace.cancellation()
        for row, _ in zip(rows, seeding.turns() if seeding else rows, strict=True):
            if cancelled():
                raise workspace.Cancelled
            values.append(source[row])
        # The object may have imported torch only now, too late for it to be seeded.
        return self._in_turn(rows, seeding) if seeding and seeding.found_torch() else values

    def _together(self, rows: list[int], seeding: _Seeding | None) -> list[Any] | None:
        """The rows at once: from `__getitems__`, while that gives just what `obj[i]` would."""
        if not self.is_foreign:
            return list(map(self._source.__getitem__, rows))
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
        if not is_alike or (seeding and seeding.were_used()):
            self._reads_together = False
            return None
        self._is_compared = True
        return list(values)

    def identity(self) -> str:
        # Reading a foreign object could be slow or random, and a resume promises to read nothing.
        if self.is_foreign:
            telling: list[Any] = [list(self.classes)] if self.classes else []
            for outer, inner in itertools.pairwise(_layers(self._source)):
                telling.append([type(inner), vars(outer).get("indices")])
        else:
            telling = [self._source[row] for row in sampled_rows(len(self))]
        return digest(type(self._source), len(self), telling)

    def fingerprint(self) -> str:
        if not self.is_foreign:
            return digest(self._source)
        # What reading changes, such as a counter or a log, is no input and never matches again.
        samples, held = self._unchanged_by_reading(lambda: [self._source])
        if not held:
            attributes = getattr(self._source, "__dict__", {}).values
            samples, held = self._unchanged_by_reading(lambda: [type(self._source), *attributes()])
        return digest(self.identity(), samples, held)

    def _unchanged_by_reading(self, parts: Callable[[], list[Any]]) -> tuple[list[Any], list[str]]:
        """Some rows, and the digests of those parts that are the same after they are read."""
        before, samples = {code_digest(part, with_files=True) for part in parts()}, []
        for row in np.array(sampled_rows(len(self), most=16), np.int64)[:, None]:
            with suppress(Exception):  # a bad row is reported when its turn comes
                samples += self.read(row, Draws(0, row)).rows()
        after = (code_digest(part, with_files=True) for part in parts())
        return samples, [each for each in after if each in before]


def _layers(source: Any) -> Iterator[Any]:
    """An object, and those that it wraps in the way of torch's Subset."""
    while source is not None:
        yield source
        source = getattr(source, "__dict__", {}).get("dataset")


def _can_read_together(source: Any) -> bool:
    """Whether it has `__getitems__`, and is not known to let rows affect each other there.

    A Hugging Face dataset with a format or a transform does: it may pad to the longest row, or turn
    all of a column's integers into floats for the sake of one None.
    """
    for inner in _layers(source):
        if isinstance(format := getattr(inner, "format", None), dict) and format.get("type"):
            return False
    return callable(getattr(type(source), "__getitems__", None))


class _Seeding:
    """Seeds the global generators and an object's own for each row, and then puts them back."""

    def __init__(self, held: list[Generator], draws: Draws) -> None:
        self._saved: list[tuple[Generator, Any]] = []
        self._bits: list[Array] = []
        self._has_torch, self._global_bits = bool(torchs_default()), draws.fork("globals").bits()
        for generator in global_generators():
            self._add(generator, self._global_bits)
        for generator, bits in zip(
            held, draws.fork("held").bits(len(held)).T if held else (), strict=True
        ):
            self._add(generator, bits)

    def _add(self, generator: Generator, bits: Array) -> None:
        self._saved.append((generator, generator.state()))
        self._bits.append(bits)

    def turns(self) -> Iterator[Any]:
        """Each step seeds them all for the next row."""
        each = zip(self._saved, self._bits, strict=True)
        return zip(*(generator.seeding(bits) for (generator, _), bits in each), strict=True)

    def __enter__(self) -> _Seeding:
        return self

    def __exit__(self, *_: object) -> None:
        for generator, state in self._saved:
            generator.restore(state)

    def found_torch(self) -> bool:
        """Whether torch has been imported since the last call."""
        if self._has_torch or not torchs_default():
            return False
        self._has_torch = True
        self._add(global_generators()[-1], self._global_bits)
        return True

    def were_used(self) -> bool:
        return self.found_torch() or any(
            digest(generator.state()) != digest(state) for generator, state in self._saved
        )
