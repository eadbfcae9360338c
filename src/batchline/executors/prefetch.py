"""Keeping an executor busy, within a budget of memory."""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from time import perf_counter

from batchline.executors.base import TASKS_PER_WORKER, Executor, Pending
from batchline.task import Outcome, Result, Span

BUDGET_BYTES = 256 << 20  # for batches made ahead; one is, however large
_TASK_SECONDS = 0.02  # small batches share a task, up to these limits
_TASK_SECONDS_WITH_WAITS = 0.2  # a task waits for the GIL about as often, whatever its size
_TASK_BYTES = 32 << 20
_TASK_LISTS = 400  # more outlive the garbage collector's young generations, and bring on full ones
_TASK_BATCHES = 128
_REMOTE_TASK_SCALE = 4  # talking to a process takes the GIL four times a task, at up to 5 ms each


class Prefetcher:
    """Gives the results of a stream of spans in order, having them made ahead.

    It learns the batches' size and cost as they arrive, and so how many should share a task, how
    many tasks fit the budget, and how many workers must share each for none to be idle.
    """

    def __init__(self, executor: Executor, prefetch: int | None = None) -> None:
        self.executor = executor
        self.stages: Counter[str] = Counter()
        self.waited = 0.0
        self.first: tuple[float, dict[str, float]] | None = None  # the first task's wait and stages
        self.task_seconds = self.blocked = 0.0  # of the later tasks
        self._prefetch = prefetch
        self._batches_per_task = 1
        self._tasks_ahead = 1
        self._batch_bytes = 0.0
        self._is_short_of_memory = False
        self._epoch = 0
        self._spans: Iterator[Span] = iter(())
        self._pending: deque[Pending] = deque()
        self._ready: deque[Result] = deque()

    def start(self, epoch: int, spans: Iterable[Span]) -> None:
        """Forget what was made ahead, and go on with these spans."""
        self.executor.abandon()
        self._pending.clear()
        self._ready.clear()
        self._epoch, self._spans = epoch, iter(spans)

    def __iter__(self) -> Prefetcher:
        return self

    def __next__(self) -> Result:
        if not self._ready:
            started = perf_counter()
            # A consumer that is waiting holds one batch and not two, which leaves room for a task.
            self._submit_up_to(self._tasks_ahead + 1 if self._is_short_of_memory else 1)
            if not self._pending:
                raise StopIteration
            outcome = self._pending.popleft().result()
            self.waited += perf_counter() - started
            self._count(outcome)
            self._ready.extend(outcome.results)
            self._adapt(outcome)
            self._submit_up_to(self._tasks_ahead)
        return self._ready.popleft()

    def close(self) -> None:
        self.start(0, ())
        self.executor.close()

    def _submit_up_to(self, count: int) -> None:
        sharers = -(-self.executor.workers // max(self._tasks_ahead, 1))
        while len(self._pending) < count:
            if not (spans := list(itertools.islice(self._spans, self._batches_per_task))):
                return
            self._pending.append(self.executor.submit(self._epoch, spans, sharers))

    def _count(self, outcome: Outcome) -> None:
        self.stages.update(outcome.stages)
        if self.first:
            self.task_seconds += outcome.seconds
            self.blocked += outcome.blocked
        else:
            self.first = self.waited, outcome.stages

    def _adapt(self, outcome: Outcome) -> None:
        self._batch_bytes = size = max(outcome.batch_bytes, 0.9 * self._batch_bytes, 1)
        working = outcome.seconds - outcome.blocked
        load = max(working / _TASK_SECONDS, outcome.seconds / _TASK_SECONDS_WITH_WAITS, 1e-9)
        useful = TASKS_PER_WORKER * self.executor.workers
        scale, budget = 1, BUDGET_BYTES
        if self.executor.is_remote:  # a process weighs that much, and whole batches suit it best
            scale, budget = _REMOTE_TASK_SCALE, BUDGET_BYTES * self.executor.workers
        lists = max(outcome.batch_lists, 1)
        most = min(
            scale * len(outcome.results) / load,
            scale * _TASK_LISTS / lists,
            min(_TASK_BYTES, budget / (useful + 1)) / size,  # leaving tasks for every worker
            2 * self._batches_per_task,  # so a loop that soon stops has not read far ahead
            _TASK_BATCHES,
        )
        if self._prefetch is None:
            self._batches_per_task = max(int(most), 1)
            affordable = max(int(budget / (size * self._batches_per_task)), 1)
            self._tasks_ahead = min(affordable, useful)
            self._is_short_of_memory = affordable < useful
        else:
            self._batches_per_task = max(int(min(most, self._prefetch / (useful + 1))), 1)
            room = self._prefetch - (self._batches_per_task - 1)  # the rest of the task in hand
            self._tasks_ahead = room // self._batches_per_task if useful else 0
