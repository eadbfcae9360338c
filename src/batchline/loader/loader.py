"""The Loader: epochs of batches that can be stopped and resumed."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

from batchline import checks, executors, task
from batchline.collation.collator import Padding
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError
from batchline.loader import arguments, ranks, state
from batchline.loader.epochs import Epochs, stale
from batchline.loader.feed import DeviceFeed, Feed
from batchline.loader.handover import HandOver, Target
from batchline.loader.report import Report, Tally
from batchline.loader.schedule import LAST, Schedule
from batchline.loader.state import Cursor
from batchline.order import Order
from batchline.task import Job, Result


class Loader:
    """Batches of a dataset. Each `for` loop is a new epoch, and each batch is the caller's to keep.

    A batch depends only on the dataset, the seed, the epoch and its position: never on `workers`,
    `executor` or `prefetch`.

    Args:
        batch_size: The rows in each rank's batch.
        shuffle: True for a new uniform order in each epoch, or an order from `bl.order`.
        last: What becomes of a last batch that is not full. "short" delivers it, "drop" leaves it
            out, and "pad" fills it with zeros and adds `batch_mask` to every batch.
        pad: A `bl.Pad` for each field whose rows differ in shape.
        collate: A function from a list of rows to a batch, in place of stacking.
        to: "numpy", "torch", "jax", "tensorflow" or "paddle".
        device: A torch device, or a JAX device or sharding. Batches go there a step ahead.
        local_devices: Reshape [B, ...] to [D, B/D, ...], as `jax.pmap` takes it.
        rank: With `world_size`, this process's share of each global batch. By default both come
            from a JAX sharding, a running `torch.distributed` or `jax.distributed`, or torchrun.
        workers: By default, this rank's share of the CPUs that it may use. 0 runs inline.
        executor: "threads", "processes", "ray" for a Ray cluster, or "auto", which starts on
            threads and moves to processes when the GIL holds them back.
        prefetch: The most batches to make ahead. By default, what keeps the workers busy within
            256 MB.
        max_errors: How many bad rows to leave out in each epoch, before raising `bl.DataError`.
    """

    batch_sampler = None  # Lightning reads it wherever it finds a sampler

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
        device: Any = None,
        local_devices: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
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
        self._alone = Schedule(
            len(data),
            checks.integer("batch_size", batch_size, 1),
            checks.one_of("last", last, LAST),
        )
        self._order = arguments.order(shuffle, data)
        seed = checks.integer("seed", seed)
        assemble, functions = arguments.collation(data, pad, collate)
        self._job = Job(
            data.node,
            assemble,
            seed,
            functools.partial(self._order.rows, data.node, seed),
            functions,
            fill_to=self.batch_size if last == "pad" else None,
            max_errors=checks.integer("max_errors", max_errors),
        )
        self._target = Target(to, device, local_devices)
        self._target.check_padding(pad)
        self._given = ranks.given(rank, world_size) or self._target.framework().ranks()
        self._detected: ranks.Ranks | None = None
        self._executor = executors.checked_kind(executor)
        self._workers = None if workers is None else checks.integer("workers", workers)
        self._prefetch = None if prefetch is None else checks.integer("prefetch", prefetch)
        self._epochs = Epochs()
        self._tally = Tally()
        self._feed: Feed | None = None
        self._target.check(self._schedule() if self._given else self._alone, 0)

    @property
    def dataset(self) -> Dataset:
        """The Dataset that was given as `data`."""
        return self._dataset

    @property
    def batch_size(self) -> int:
        """The rows in each rank's batch."""
        return self._alone.batch_size

    @property
    def last(self) -> str:
        """What becomes of a last batch that is not full: "short", "drop" or "pad"."""
        return self._alone.last

    @property
    def rank(self) -> int:
        """This process's rank, as given or detected."""
        return self._schedule().rank

    @property
    def world_size(self) -> int:
        """The number of ranks, as given or detected."""
        return self._schedule().world_size

    @property
    def epoch(self) -> int:
        """The epoch of the latest loop, or the one that was set or loaded."""
        return self._epochs.cursor.epoch

    @property
    def step(self) -> int:
        """The steps taken in that epoch: `len(loader) - step` remain."""
        return len(self) - self._schedule().steps(self._epochs.cursor.position)

    @property
    def sampler(self) -> Loader:
        """Where trainers look for `set_epoch`."""
        return self

    def __len__(self) -> int:
        """The steps in an epoch."""
        return self._schedule().steps()

    def __repr__(self) -> str:
        return f"<Loader at epoch {self.epoch}, step {self.step:,} of {len(self):,}>"

    def __iter__(self) -> Iterator[Any]:
        return _Loop(self)

    def repeat(self) -> Iterator[Any]:
        """Epoch after epoch, without end."""
        while True:
            start, delivered = self._epochs.next_start(self._schedule()), self._tally.batches
            yield from self
            if start.position == 0 and delivered == self._tally.batches:
                raise self._no_batch()

    def peek(self) -> Any:
        """The batch that the next loop will start with. This changes nothing."""
        schedule = self._checked_schedule()
        start = self._epochs.next_start(schedule)
        for epoch, position in start, (start.epoch + 1, 0):
            for span in schedule.spans(position):
                [result] = task.run(self._job, epoch, [span]).results
                if self._is_deliverable(result, schedule, errors_before=0):
                    return HandOver(self._target, schedule)(result)
        raise self._no_batch()

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. It never rewinds a loaded state, and is never needed."""
        self._epochs.choose(checks.integer("epoch", epoch))

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-able record of what has been delivered, equal on all ranks."""
        return state.dump(self._epochs.cursor, self._run)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next loop go on from a state. `strict=False` accepts another dataset or seed."""
        self._epochs.load(state.load(state_dict, self._run, strict))

    def report(self) -> Report:
        """What has been delivered and left out so far, where the time went, what to change."""
        return self._tally.report(self._feed.prefetcher if self._feed else None)

    def close(self) -> None:
        """Stop the workers and free their memory. Using the loader again starts new ones."""
        if feed := self._feed:
            self._feed = None
            self._tally.retire(feed.prefetcher)
            feed.close()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_feed": None, "_detected": None, "_tally": Tally()}

    @functools.cached_property
    def _run(self) -> state.Run:
        node = self._dataset.node
        return state.Run(len(node), node.identity(), self._job.seed, self._order.identity())

    def _schedule(self) -> Schedule:
        """Looks for ranks until there are some: a trainer may start them after `len(loader)`."""
        found = self._detected = self._given or self._detected or ranks.detected()
        return replace(self._alone, **found._asdict()) if found else self._alone

    def _checked_schedule(self) -> Schedule:
        """Every rank refuses an impossible epoch alike, before any can wait for another."""
        schedule = self._schedule()
        position = self._epochs.next_start(schedule).position
        schedule.check(position)
        self._target.check(schedule, position)
        return schedule

    def _running_feed(self, schedule: Schedule) -> Feed:
        feed = self._feed
        is_running = feed and feed.process == os.getpid() and feed.close.alive
        if feed and is_running and (feed.schedule is schedule or feed.schedule == schedule):
            return feed
        self.close()
        hand_over = HandOver(self._target, schedule)
        executor = executors.start(self._job, self._executor, self._workers)
        kind = Feed if self._target.device is None or self._prefetch == 0 else DeviceFeed
        self._feed = kind(executors.Prefetcher(executor, self._prefetch), schedule, hand_over)
        return self._feed

    def _is_deliverable(self, result: Result, schedule: Schedule, errors_before: int) -> bool:
        allowed = self._job.max_errors
        if len(result.errors) > allowed - errors_before:
            error = result.errors[allowed - errors_before]
            if allowed:
                error.remedy = f"That is more than max_errors={allowed} bad rows in this epoch."
            raise error
        if result.failure:
            raise result.failure
        if result.batch is None and schedule.world_size > 1:
            raise DataError(
                f"Every row of a batch of rank {schedule.rank} is dropped or bad, so the batch is "
                "empty, and the other ranks would wait for its step",
                remedy='Pass last="pad", which masks such a batch, or use Dataset.filter.',
            ) from next(iter(result.errors), None)
        return result.batch is not None

    def _no_batch(self) -> UsageError:
        return UsageError(
            f"An epoch of {len(self._dataset)} rows at batch_size={self.batch_size} and "
            f"last={self.last!r} has no batch, or all its rows are dropped."
        )


class _Loop(Iterator[Any]):
    """One epoch. Not a generator, which after an error would end as if the epoch had."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._ticket = loader._epochs.ticket()
        self._schedule = loader._alone  # these two are settled at the first step
        self._cursor: Cursor | None = None
        self._errors = 0
        self._is_over = False

    def __next__(self) -> Any:
        loader = self._loader
        epochs, tally = loader._epochs, loader._tally
        if self._is_over:
            raise StopIteration
        if self._cursor is None:
            self._schedule = loader._checked_schedule()
            self._cursor = epochs.claim(self._ticket, self._schedule)
            tally.first = tally.first or perf_counter()
        elif epochs.running != self._ticket:
            raise stale()
        schedule, cursor = self._schedule, self._cursor
        while schedule.steps(cursor.position):
            result, batch, cursor = loader._running_feed(schedule).get(cursor)
            is_deliverable = loader._is_deliverable(result, schedule, self._errors)
            self._cursor = epochs.cursor = cursor
            for error in result.errors:
                self._errors += 1
                tally.errors.append(error.without_frames())  # which would keep its task's batches
            tally.rows += result.rows
            tally.dropped += result.dropped
            if is_deliverable:
                tally.batches += 1
                tally.latest = perf_counter()
                return batch
        self._is_over, epochs.running = True, None
        raise StopIteration
