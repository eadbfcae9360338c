"""The Loader: epochs of batches that can be stopped and resumed."""

from __future__ import annotations

import functools
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from batchline import checks, executors, task
from batchline.collation import Collator
from batchline.collation.collator import Padding
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError
from batchline.loader import state
from batchline.loader.feed import Feed
from batchline.loader.frameworks import hand_over
from batchline.loader.report import Report
from batchline.loader.schedule import LAST, Schedule
from batchline.loader.state import Cursor
from batchline.ops.functions import UserFunction
from batchline.order import Order, Sequential, Shuffled
from batchline.task import Job, Result

_ERRORS_KEPT = 1000


class Loader:
    """Batches of a dataset. Each `for` loop is a new epoch, and each batch is the caller's to keep.

    A batch depends only on the dataset, the seed, the epoch and its position: never on `workers`,
    `executor` or `prefetch`.

    Args:
        shuffle: True for a new uniform order in each epoch, or an order from `bl.order`.
        last: What becomes of a last batch that is not full. "short" delivers it, "drop" leaves it
            out, and "pad" fills it with zeros and adds `batch_mask` to every batch.
        pad: A `bl.Pad` for each field whose rows differ in shape.
        collate: A function from a list of rows to a batch, in place of stacking.
        to: "numpy" or "torch".
        workers: By default, the CPUs that this process may use. 0 runs inline.
        executor: "auto" or "threads".
        prefetch: The most batches to make ahead. By default, what keeps the workers busy within
            256 MB.
        max_errors: How many bad rows to leave out in each epoch, before raising `bl.DataError`.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int,
        *,
        shuffle: bool | Order = False,
        seed: int = 0,
        last: str = "short",
        pad: Padding = None,
        collate: Callable[..., Any] | None = None,
        to: str = "numpy",
        workers: int | None = None,
        executor: str = "auto",
        prefetch: int | None = None,
        max_errors: int = 0,
    ) -> None:
        if not isinstance(data, Dataset):
            raise UsageError(
                f"A Loader needs a batchline Dataset, not a {type(data).__name__}. "
                "Wrap it with bl.from_dataset, or bl.from_arrays."
            )
        self._dataset = data
        self._schedule = Schedule(
            len(data),
            checks.integer("batch_size", batch_size, 1),
            checks.one_of("last", last, LAST),
        )
        self._order = _order(shuffle, data)
        seed = checks.integer("seed", seed)
        assemble, functions = _collation(data, pad, collate)
        self._job = Job(
            data.node,
            assemble,
            seed,
            functools.partial(self._order.rows, data.node, seed),
            functions,
            fill_to=self.batch_size if last == "pad" else None,
            max_errors=checks.integer("max_errors", max_errors),
        )
        self._hand_over = hand_over(to)
        self._executor = checks.one_of("executor", executor, executors.EXECUTORS)
        self._workers = None if workers is None else checks.integer("workers", workers)
        self._prefetch = None if prefetch is None else checks.integer("prefetch", prefetch)

        self._cursor = Cursor(0, 0)  # what has been delivered
        self._next_loop = Cursor(0, 0)
        self._resumed: Cursor | None = None  # a loaded state, until a loop takes it up
        self._iterators = 0  # how many have been made
        self._newest_claim = 0  # the only one that may go on; older ones are stale
        self._is_looping = False  # whether that one still may
        self._feed: Feed | None = None
        self._counts: Counter[str] = Counter()
        self._errors: deque[DataError] = deque(maxlen=_ERRORS_KEPT)

    @property
    def dataset(self) -> Dataset:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._schedule.batch_size

    @property
    def epoch(self) -> int:
        """The epoch of the latest loop, or the one that was set or loaded."""
        return self._cursor.epoch

    @property
    def step(self) -> int:
        """The steps taken in that epoch."""
        return min(-(-self._cursor.position // self._schedule.global_size), len(self))

    @property
    def sampler(self) -> Loader:
        """Where trainers look for `set_epoch`."""
        return self

    def __len__(self) -> int:
        """The steps in an epoch."""
        return self._schedule.steps()

    def __repr__(self) -> str:
        return f"<Loader at epoch {self.epoch}, step {self.step:,} of {len(self):,}>"

    def __iter__(self) -> Iterator[Any]:
        self._iterators += 1
        return _Loop(self, self._iterators)

    def repeat(self) -> Iterator[Any]:
        """Epoch after epoch, without end."""
        while True:
            is_whole, delivered = self._next_loop.position == 0, self._counts["batches"]
            yield from self
            if is_whole and delivered == self._counts["batches"]:
                raise self._no_batch()

    def peek(self) -> Any:
        """The batch that the next loop will start with. This changes nothing."""
        for epoch, position in self._next_loop, (self._next_loop.epoch + 1, 0):
            for span in self._schedule.spans(position):
                [result] = task.run(self._job, epoch, [span]).results
                if self._is_deliverable(result, errors_before=0):
                    return self._hand_over(result.batch)
        raise self._no_batch()

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. It never rewinds a loaded state, and is never needed."""
        start = Cursor(checks.integer("epoch", epoch), 0)
        is_resumed = self._resumed is not None and self._resumed.epoch == start.epoch
        self._cursor = self._next_loop = self._resumed if self._resumed and is_resumed else start

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-able record of what has been delivered."""
        return state.dump(self._cursor, self._run)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next loop go on from a state. `strict=False` accepts another dataset or seed."""
        self._cursor = self._resumed = cursor = state.load(state_dict, self._run, strict)
        is_over = cursor.position > 0 and not self._schedule.steps(cursor.position)
        self._next_loop = Cursor(cursor.epoch + 1, 0) if is_over else cursor
        self._is_looping = False

    def report(self) -> Report:
        """What has been delivered and left out so far, and where the time went."""
        prefetcher = self._feed and self._feed.prefetcher
        return Report(
            executor=prefetcher.executor.name if prefetcher else "not started",
            workers=prefetcher.executor.workers if prefetcher else 0,
            batches=self._counts["batches"],
            rows=self._counts["rows"],
            dropped=self._counts["dropped"],
            errors=list(self._errors),
            stages=dict(prefetcher.stages) if prefetcher else {},
            waited=prefetcher.waited if prefetcher else 0.0,
        )

    def close(self) -> None:
        """Stop the workers and free their memory. Using the loader again starts new ones."""
        if self._feed:
            self._feed.close()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_feed": None}

    @functools.cached_property
    def _run(self) -> state.Run:
        node = self._dataset.node
        return state.Run(len(node), node.identity(), self._job.seed, self._order.identity())

    def _claim(self, iterator: int) -> Cursor:
        """Start a loop, and say where."""
        self._schedule.check(self._next_loop.position)
        self._cursor, self._resumed = self._next_loop, None
        self._next_loop = Cursor(self._cursor.epoch + 1, 0)
        self._newest_claim, self._is_looping = iterator, True
        return self._cursor

    def _running_feed(self) -> Feed:
        feed = self._feed
        if feed is None or not feed.close.alive or feed.process != os.getpid():
            executor = executors.start(self._job, self._executor, self._workers)
            feed = self._feed = Feed(executor, self._schedule, self._prefetch)
        return feed

    def _is_deliverable(self, result: Result, errors_before: int) -> bool:
        allowed = self._job.max_errors
        if len(result.errors) > allowed - errors_before:
            error = result.errors[allowed - errors_before]
            if allowed:
                error.remedy = f"That is more than max_errors={allowed} bad rows in this epoch."
            raise error
        if result.failure:
            raise result.failure
        return result.batch is not None

    def _no_batch(self) -> UsageError:
        return UsageError(
            f"An epoch of {len(self._dataset)} rows at batch_size={self.batch_size} and "
            f"last={self._schedule.last!r} has no batch, or all its rows are dropped."
        )


class _Loop(Iterator[Any]):
    """One epoch. Not a generator, which after an error would end as if the epoch had."""

    def __init__(self, loader: Loader, number: int) -> None:
        self._loader = loader
        self._number = number
        self._cursor: Cursor | None = None
        self._errors = 0
        self._is_over = False

    def __next__(self) -> Any:
        loader = self._loader
        if self._is_over:
            raise StopIteration
        if self._number < loader._newest_claim or (self._cursor and not loader._is_looping):
            raise RuntimeError(
                "This iterator is stale: the loader has since started another loop or loaded a "
                "state. Use one loop at a time, or a loader for each."
            )
        cursor = self._cursor = self._cursor or loader._claim(self._number)
        while loader._schedule.steps(cursor.position):
            result, cursor = loader._running_feed().get(cursor)
            is_deliverable = loader._is_deliverable(result, self._errors)
            batch = loader._hand_over(result.batch)
            self._cursor = loader._cursor = cursor
            self._errors += len(result.errors)
            loader._errors.extend(result.errors)
            loader._counts["rows"] += result.rows
            loader._counts["dropped"] += result.dropped
            if is_deliverable:
                loader._counts["batches"] += 1
                return batch
        self._is_over = True
        raise StopIteration


def _order(shuffle: Any, data: Dataset) -> Order:
    if isinstance(shuffle, Order):
        shuffle.check(data.node)
        return shuffle
    if shuffle not in (True, False):
        raise UsageError(f"shuffle must be True, False or an order from bl.order, not {shuffle!r}.")
    return Shuffled() if shuffle else Sequential()


def _collation(
    data: Dataset, pad: Padding, collate: Callable[..., Any] | None
) -> tuple[task.Assemble, tuple[UserFunction, ...]]:
    if collate is None:
        collator = Collator(pad)
        collator.check(data.node.fields)
        return collator, data.batch_functions
    if pad is not None:
        raise UsageError(
            "pad has no effect beside collate. Call bl.collate(rows, pad) in it instead."
        )
    return task.as_rows, (UserFunction(checks.function("collate", collate)), *data.batch_functions)
