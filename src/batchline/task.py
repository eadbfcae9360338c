"""Tasks: from positions in an epoch to finished batches. Only here are bad rows isolated."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from batchline import tree, workspace
from batchline.clock import Clock
from batchline.collation import filled, is_array, masked, with_fields
from batchline.digest import sampled_rows
from batchline.errors import DataError, UsageError
from batchline.nodes import Node
from batchline.ops.functions import UserFunction
from batchline.rng import Draws, Rows, derive
from batchline.table import Table, merge

# The positions of one batch. Those past the end lie in later epochs, and a task's ranges rise.
Span = range | Rows
Assemble = Callable[[Table, Sequence[int]], Iterable[Any]]

_OBJECT_BYTES = 48  # a number or an empty string, and the reference to it
_ROWS_AT_HAND = 128  # so few are still in the CPU's cache for `collate`, and their memory is reused
_SKIP_REMEDY = "Run `batchline check` to list bad rows, or pass max_errors= to skip them."


@dataclass(frozen=True)
class Job:
    """All that decides a batch, besides its epoch and positions. Executors get it once.

    Attributes:
        assemble: Makes a batch of the table's rows from each bound to the next.
        rows_at: Gives the rows at an epoch's positions. Without it a position is a row.
        batch_functions: Applied in turn to each batch.
        fill_to: The size to which batches are filled and masked, if any.
        max_errors: How many bad rows to get past in one batch before giving up.
    """

    node: Node
    assemble: Assemble
    seed: int = 0
    rows_at: Callable[[int, Rows], Rows] | None = None
    batch_functions: tuple[UserFunction, ...] = ()
    fill_to: int | None = None
    max_errors: int = 0


@dataclass(slots=True)
class Result:
    """One batch, or why there is none."""

    batch: Any = None
    rows: int = 0  # real ones
    dropped: int = 0
    errors: Sequence[DataError] = ()  # the bad rows that were left out
    failure: Exception | None = None  # to raise when this batch's turn comes

    def __reduce__(self) -> tuple[Any, ...]:  # several times as fast as pickling slots
        return Result, (self.batch, self.rows, self.dropped, self.errors, self.failure)


@dataclass(frozen=True)
class Outcome:
    """The results of one task, and what they cost."""

    results: list[Result]
    seconds: float
    batch_bytes: int
    stages: dict[str, float] = field(default_factory=dict)
    blocked: float = 0.0  # of `seconds`, those in which its thread slept, as on storage or the GIL
    batch_objects: int = 0
    batch_lists: int = 0


def run(job: Job, epoch: int, spans: Sequence[Span]) -> Outcome:
    """Make a batch for each span, and measure what that took."""
    clock = Clock()
    results = make(job, epoch, spans)
    size, objects, lists = _weight(results[0].batch)
    seconds, blocked = clock.read()
    return Outcome(results, seconds, size, workspace.stage_seconds(), blocked, objects, lists)


def make(job: Job, epoch: int, spans: Sequence[Span]) -> list[Result]:
    """A batch for each span. Small batches are made together, to share the fixed costs."""
    if len(spans) > 1:
        with suppress(Exception):  # it comes again below, where it is plain whose it is
            return _finished_all(job, epoch, spans, _attempt(job, epoch, spans))
    return _finished_all(job, epoch, spans, [_alone(job, epoch, span) for span in spans])


def as_rows(table: Table, bounds: Sequence[int]) -> Iterator[list[Any]]:
    """Assemble each batch as a list of rows. They are made a few batches at a time."""
    batches = len(bounds) - 1
    together = -(-_ROWS_AT_HAND * batches // len(table))
    for first in range(0, batches, together):
        offset, *_ = some = bounds[first : first + together + 1]
        with workspace.stage("collate"):
            rows = (table if together >= batches else table.take(slice(offset, some[-1]))).rows()
        for start, stop in itertools.pairwise(some):
            yield rows[start - offset : stop - offset]


def _alone(job: Job, epoch: int, span: Span) -> Result:
    with suppress(Exception):
        return next(_attempt(job, epoch, [span]))
    return _without_bad_rows(job, epoch, _positions([span]))


def _positions(spans: Sequence[Span]) -> Rows:
    """All in turn. A call of `arange` for each span would let go of the GIL each time."""
    if len(ranges := [span for span in spans if isinstance(span, range)]) < len(spans):
        return np.concatenate(spans) if len(spans) > 1 else np.asarray(spans[0])
    sizes, starts = [len(span) for span in ranges], [span.start for span in ranges]
    if starts[-1] + sizes[-1] - starts[0] == sum(sizes):  # no other rank has rows between them
        return np.arange(starts[0], starts[-1] + sizes[-1])
    return np.arange(sum(sizes)) + (starts - (np.cumsum(sizes) - sizes)).repeat(sizes)


def _attempt(job: Job, epoch: int, spans: Sequence[Span]) -> Iterator[Result]:
    positions = _positions(spans)
    if not positions.size:
        yield from (Result() for _ in spans)
        return
    rows, draws = rows_and_draws(job, epoch, positions)
    table = _read(job.node, rows, draws)
    asked = list(itertools.accumulate(map(len, spans), initial=0))
    bounds = asked if len(table) == len(rows) else np.searchsorted(table.slots, asked).tolist()
    try:
        with workspace.stage("collate"):
            made = iter(job.assemble(table, sorted(set(bounds))) if len(table) else ())
        for span, (start, stop) in zip(spans, itertools.pairwise(bounds), strict=True):
            count = stop - start
            yield Result(next(made) if count else None, count, len(span) - count)
    except DataError as error:
        if error.file is None and error.row is not None:  # collation knows only the slot
            raise _located(error, job.node, int(rows[error.row])) from None
        raise


def rows_and_draws(job: Job, epoch: int, positions: Rows) -> tuple[Rows, Draws]:
    """What the job's node is asked for, at some positions."""
    length = len(job.node)
    first, last = int(positions[0]) // length, int(positions[-1]) // length
    if first == last:
        epoch, positions = epoch + first, positions - first * length if first else positions
        return _rows_at(job, epoch, positions), Draws(derive(job.seed, epoch, "rows"), positions)
    later, positions = np.divmod(positions - first * length, length)
    epochs = range(epoch + first, epoch + last + 1)
    parts = itertools.pairwise(later.searchsorted(np.arange(len(epochs) + 1)).tolist())
    rows = [_rows_at(job, e, positions[a:b]) for e, (a, b) in zip(epochs, parts, strict=True)]
    keys = np.array([derive(job.seed, each, "rows") for each in epochs], np.uint64)
    return np.concatenate(rows), Draws(keys[later, None], positions)


def _rows_at(job: Job, epoch: int, positions: Rows) -> Rows:
    return job.rows_at(epoch, positions) if job.rows_at and positions.size else positions


def _read(node: Node, rows: Rows, draws: Draws) -> Table:
    def read(part: slice) -> Table:
        with workspace.stage("read"):
            table = node.read(rows[part], draws.take(part))
        return replace(table, slots=table.slots + part.start) if part.start else table

    # Each piece pays the fixed cost of every op.
    return merge(workspace.share(read, len(rows), pieces_per_thread=1))


def _without_bad_rows(job: Job, epoch: int, positions: Rows) -> Result:
    """Run each row by itself to find the bad ones, and then the others together."""
    errors: list[DataError] = []
    good = []
    for position in positions[:, None]:
        try:
            next(_attempt(job, epoch, [position]))
            good.append(position[0])
        except Exception as error:
            if isinstance(error, UsageError) and not _is_fault_of_row(job, error):
                return Result(failure=error)
            [row], _ = rows_and_draws(job, epoch, position)
            errors.append(_located(error, job.node, int(row)))
            if len(errors) > job.max_errors:
                return Result(errors=errors)
    try:
        return replace(next(_attempt(job, epoch, [np.array(good, np.int64)])), errors=errors)
    except Exception as error:  # the rows are good, but do not go together
        return Result(errors=errors, failure=error)


def _is_fault_of_row(job: Job, error: UsageError) -> bool:
    """Whether other rows get past what one did not, such as selecting a field that it lacks."""
    if isinstance(error, OSError) or isinstance(error.__cause__, OSError):  # a full disk, say
        return False
    in_order = replace(job, rows_at=None)
    for row in sampled_rows(len(job.node), most=16):
        with suppress(Exception):
            if next(_attempt(in_order, 0, [np.array([row])])).rows:
                return True
    return False


def _located(error: Exception, node: Node, row: int) -> DataError:
    file, row, byte = node.locate(row)
    if isinstance(error, DataError):
        located = DataError(
            error.cause, error.file or file, row, byte, error.remedy or _SKIP_REMEDY
        )
        located.__cause__ = error.__cause__
    else:
        located = DataError(f"{type(error).__name__}: {error}", file, row, byte, _SKIP_REMEDY)
        located.__cause__ = error
    return located


def _finished_all(
    job: Job, epoch: int, spans: Sequence[Span], results: Iterable[Result]
) -> list[Result]:
    if not job.batch_functions and job.fill_to is None:
        return list(results)
    return [_finished(job, epoch, *pair) for pair in zip(spans, results, strict=True)]


def _finished(job: Job, epoch: int, span: Span, result: Result) -> Result:
    """Apply the batch functions, and fill the batch to full size."""
    if result.failure or len(result.errors) > job.max_errors:
        return result
    try:
        if result.rows:
            batch = _mapped(job, epoch, span, result.batch)
            result.batch = _filled(job, batch, result.rows, is_real=True)
        elif job.fill_to is not None:
            result.batch = blank(job)
    except Exception as error:
        result.failure = error
    return result


def _mapped(job: Job, epoch: int, span: Span, batch: Any) -> Any:
    draws = None
    for function in job.batch_functions:
        if function.is_random and draws is None:
            later, position = divmod(int(span[0]), len(job.node))
            draws = Draws(derive(job.seed, epoch + later, "batches"), np.array([position]))
        with workspace.stage(function.name):
            [batch] = function((batch,), draws)
        if batch is None:
            raise UsageError(f"{function.name} returned None. It must return the batch.")
    return batch


def _filled(job: Job, batch: Any, rows: int, *, is_real: bool) -> Any:
    if job.fill_to is None:
        return batch
    batch = with_fields(batch, rows)
    # A batch function may have changed the number of rows; then its fields say how many there are.
    sized = [x for x in tree.leaves(batch) if isinstance(x, list) or (is_array(x) and x.ndim)]
    lengths = [len(x) for x in sized]
    rows = rows if rows in lengths or not lengths else lengths[0]
    if rows > job.fill_to > 0:
        raise UsageError(f'last="pad" cannot fill a batch of {rows} rows to {job.fill_to}.')
    return filled(masked(batch, rows) if job.fill_to else batch, rows, rows * is_real, job.fill_to)


def blank(job: Job) -> Any:
    """A batch of `job.fill_to` masked rows, shaped after the dataset's first good row."""
    in_order = replace(job, rows_at=None)
    for row in range(len(job.node)):
        result = _alone(in_order, 0, span := range(row, row + 1))
        if result.failure:
            raise result.failure
        if result.rows:
            return _filled(job, _mapped(job, 0, span, result.batch), 1, is_real=False)
    raise UsageError("The dataset has no good row, so an empty batch has no shape.")


def _weight(batch: Any) -> tuple[int, int, int]:
    """About how many bytes a batch takes, how many Python objects, and how many of them lists."""
    size = objects = lists = 0
    for leaf in tree.leaves(batch):
        size, objects = size + _OBJECT_BYTES, objects + 1
        if isinstance(leaf, list):
            sample = [_weight(item) for item in leaf[:: len(leaf) // 4 + 1]] or [(0, 0, 0)]
            inner = [len(leaf) * sum(each) // len(sample) for each in zip(*sample, strict=True)]
            size, objects, lists = size + inner[0], objects + inner[1], lists + inner[2] + 1
        else:
            size += len(leaf) if isinstance(leaf, bytes | str) else getattr(leaf, "nbytes", 0)
    return size, objects, lists
