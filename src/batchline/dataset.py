"""Dataset: the public face of a node."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from batchline import checks, preview, subsets, task, tree
from batchline.cache import Cache
from batchline.collation import Collator, column_of, is_array
from batchline.collation.collator import Padding
from batchline.errors import OutOfRange, UsageError
from batchline.executors import Prefetcher
from batchline.executors.inline import Inline
from batchline.executors.scan import checked
from batchline.nodes import Concat, Map, Node, Take, WithColumns
from batchline.ops import Fields, Op
from batchline.ops.fields import Rename, Select
from batchline.ops.functions import UserFunction, as_op
from batchline.rng import Draws, Rows, derive, permute
from batchline.task import Job
from batchline.tree import Key


class Dataset:
    """Rows that can be read in any order. It never changes: each method returns a view.

    Get one from a source, such as `bl.read_images` or `bl.from_arrays`.
    """

    def __init__(self, node: Node, batch_functions: tuple[UserFunction, ...] = ()) -> None:
        self.node = node
        self.batch_functions = batch_functions

    def __len__(self) -> int:
        return len(self.node)

    def __repr__(self) -> str:
        return f"<{preview.summary(self.node)}>"

    def _repr_html_(self) -> str:
        """The first rows, before any `map_batch`, for notebooks."""
        return preview.as_html(self.node)

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, where the source has class folders."""
        return None if self.node.classes is None else list(self.node.classes)

    def __getitem__(self, index: Any) -> Any:
        """One finished row (None if it is dropped), or the subset at a slice, list or mask."""
        if isinstance(index, slice):
            return self._take(range(len(self))[index])
        if isinstance(index, str):
            raise UsageError(f"A Dataset is indexed by row. For a field, use select({index!r}).")
        if not isinstance(index, int) and (isinstance(index, Sequence) or np.ndim(index)):
            return self._take(self._rows(index))
        is_usual = type(index) is int and 0 <= index < len(self)
        rows = np.array([index], np.int64) if is_usual else self._rows([index])
        return self._row(_run(self._row_job(), rows))

    def __iter__(self) -> Iterator[Any]:
        """The rows in order, without the dropped ones."""
        with closing(Prefetcher(Inline(self._row_job()))) as results:
            results.start(0, map(range, range(len(self)), itertools.count(1)))
            yield from (self._row(result) for result in map(checked, results) if result.rows)

    def gather(self, rows: Any, pad: Padding = None) -> Any:
        """The rows at a list, mask or slice, as one batch with the draws of seed 0, epoch 0."""
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else self._rows(rows)
        result = _run(job := self._job(pad), rows)
        return result.batch if result.rows else task.blank(replace(job, fill_to=0))

    def lookup(self, field: Key, keys: Iterable[Any]) -> Dataset:
        """The row whose `field` equals each key, in the order of the keys."""
        return self._take(subsets.rows_with(self._row_node("lookup"), field, keys))

    def split(self, weights: Iterable[float], seed: int = 0) -> list[Dataset]:
        """Disjoint random parts, sized by the weights and rounded down. The last takes the rest."""
        if isinstance(weights, str | Mapping) or not isinstance(weights, Iterable):
            raise UsageError(f"weights must be a list such as [8, 2], not {weights!r}.")
        # Exact arithmetic: in floats, 0.7 of 90 rows is 62.
        given = [checks.number("A weight", weight, low=0) for weight in weights]
        shares = [Fraction(weight).limit_denominator(10**6) for weight in given]
        if not any(shares):
            raise UsageError(f"weights must hold a positive number, not {given!r}.")
        sizes = [len(self) * share // sum(shares) for share in shares]
        last = max(index for index, share in enumerate(shares) if share)
        sizes[last] += len(self) - sum(sizes)
        key = derive(checks.integer("seed", seed), "split")
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self._take(permute(np.arange(*part), len(self), key)) for part in bounds]

    def filter(
        self, fn: Callable[[Any], Any], batched: bool = False, key: str | None = None
    ) -> Dataset:
        """Keep the rows for which `fn` is true, in one parallel pass that is made now.

        Args:
            fn: A function of a row. Images are decoded only if it reads them.
            batched: Call `fn` on batches instead, for a bool per row.
            key: Store the answer under this name, and use it again while the data is unchanged.
                Choose a new key when `fn` changes its meaning.
        """
        function = UserFunction(checks.function("filter's fn", fn))
        return self._take(subsets.rows_where(self._fixed_node("filter"), function, batched, key))

    def map(self, *ops: Op | Callable[..., Any]) -> Dataset:
        """Apply built-in ops, or pure functions from row to row, in turn.

        A function with an `rng` parameter gets a NumPy Generator of its own for each row and
        epoch. Returning `bl.DROP` drops the row.
        """
        node = self._row_node("map")
        for op in ops:
            node = Map(node, as_op(op))
        return Dataset(node)

    def map_batch(self, fn: Callable[..., Any]) -> Dataset:
        """Apply a function to each collated batch, in the workers. It may take `rng` too."""
        function = UserFunction(checks.function("map_batch's fn", fn))
        return Dataset(self.node, (*self.batch_functions, function))

    def select(self, *fields: Key, as_tuple: bool = False) -> Dataset:
        """Keep these fields, in this order."""
        return Dataset(Map(self._row_node("select"), Select(fields, as_tuple)))

    def rename(self, /, **new_to_old: Key) -> Dataset:
        """Rename fields. Naming the positions of tuple rows makes them dicts."""
        return Dataset(Map(self._row_node("rename"), Rename(new_to_old)))

    def with_columns(self, /, **arrays: Any) -> Dataset:
        """Add or replace fields, from arrays or lists with a value for each row."""
        columns = {name: column_of(name, values) for name, values in arrays.items()}
        for name, column in columns.items():
            if len(column) != len(self):
                raise UsageError(f"{name} has {len(column)} rows, but the dataset has {len(self)}.")
        return Dataset(WithColumns(self._row_node("with_columns"), columns))

    def with_index(self) -> Dataset:
        """Add `index`, each row's number in this dataset."""
        return Dataset(WithColumns(self._row_node("with_index"), {"index": None}))

    def cache(self, path: str | os.PathLike[str]) -> Dataset:
        """Store rows as they are at this point in a folder, filling it as they are first read.

        It is keyed on the source and the ops, so it never serves a stale row.
        """
        return Dataset(Cache(self._fixed_node("cache"), path))

    def _take(self, rows: range | Rows) -> Dataset:
        return Dataset(Take(self.node, rows), self.batch_functions)

    def _row_job(self) -> Job:
        """Not kept, as a Dataset's attributes count in the digest of code that refers to it."""
        return self._job() if self.batch_functions else Job(self.node, task.as_rows)

    def _row(self, result: task.Result) -> Any:
        if not result.rows:
            return None
        return tree.map_leaves(_first, result.batch) if self.batch_functions else result.batch[0]

    def _job(self, pad: Padding = None) -> Job:
        return Job(self.node, Collator(pad), batch_functions=self.batch_functions)

    def _rows(self, index: Any) -> Rows:
        """A checked copy of a list of row numbers, or the rows that a mask chooses."""
        rows = np.asarray(index)
        if rows.dtype == bool and rows.shape == (len(self),):
            return np.flatnonzero(rows)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise UsageError(
                f"Rows are chosen by integers, or by a bool for each of the {len(self)} rows, "
                f"not by {rows.dtype} of shape {rows.shape}."
            )
        # Negative numbers wrap to large ones, so one comparison passes the usual list.
        if (usual := rows.astype(np.int64)).view(np.uint64).max(initial=0) < len(self):
            return usual
        if (outside := rows[(rows >= len(self)) | (rows < -len(self))]).size:
            raise OutOfRange(f"Row {outside[0]} is outside this dataset of {len(self)} rows.")
        return np.where(usual < 0, usual + len(self), usual)

    def _row_node(self, method: str) -> Node:
        if self.batch_functions:
            raise UsageError(f"{method} acts on rows, so it must come before map_batch.")
        return self.node

    def _fixed_node(self, method: str) -> Node:
        if self.node.random_ops:
            raise UsageError(
                f"{method} after a random op would hold one epoch's draws for ever. "
                "Move it before the random ops."
            )
        return self._row_node(method)


def concat(*datasets: Dataset) -> Dataset:
    """The rows of several datasets with the same fields and classes, one after the other."""
    if not datasets or not all(isinstance(data, Dataset) for data in datasets):
        raise UsageError(f"concat takes Datasets, as in concat(a, b), not {datasets!r:.80}.")
    nodes = [data._row_node("concat") for data in datasets]
    fields = [_fields(node) for node in nodes]
    _require_equal("fields", fields, set, "Use select or rename.")
    remedy = "Pass the same classes= to each, so that labels agree."
    _require_equal("classes", [node.classes for node in nodes], list, remedy)
    return Dataset(Concat(nodes, order=next(filter(None, fields), None)))


def _run(job: Job, rows: Rows) -> task.Result:
    return checked(task.make(job, 0, [rows])[0])


def _require_equal(
    what: str, values: Sequence[Sequence[Any] | None], view: Callable[[Any], Any], remedy: str
) -> None:
    known = [(index, value) for index, value in enumerate(values) if value is not None]
    for (a, first), (b, second) in itertools.pairwise(known):
        if view(first) != view(second):
            raise UsageError(
                f"concat needs equal {what}, but dataset {a} has {checks.listed(first)} and "
                f"dataset {b} has {checks.listed(second)}. {remedy}"
            )


def _fields(node: Node) -> Fields:
    """The node's fields, from its first row if need be."""
    if node.fields is not None or not len(node):
        return node.fields
    first = np.zeros(1, np.int64)
    try:
        table = node.read(first, Draws(0, first))
    except UsageError:
        raise
    except Exception:  # a bad row is reported when its turn comes
        return None
    return tuple(table.columns) if len(table) else None


def _first(field: Any) -> Any:
    has_rows = isinstance(field, list) or (is_array(field) and field.ndim)
    return field[0] if has_rows and len(field) == 1 else field
