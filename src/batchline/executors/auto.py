"""The executor that chooses for itself, and changes its mind when the GIL is in the way."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from batchline.executors.base import TASKS_PER_WORKER, Executor, Pending, Untransferable
from batchline.executors.cpus import usable_cpus
from batchline.executors.inline import Inline
from batchline.executors.threads import Threads
from batchline.executors.watch import GLANCE_SECONDS, LOOK_SECONDS, Progress, Sight, Watch
from batchline.task import Job, Outcome, Span

if TYPE_CHECKING:
    from batchline.executors.processes import Processes

_LONGEST_REST_SECONDS = 2.0
_LONGEST_FIT_REST_SECONDS = 60.0
_LEAST_GAIN_FROM_FEWER = 1.1  # less may be noise, and more threads cope better with slow storage
_BUSY = 0.7  # CPUs for each thread; those that use less are waiting, for the GIL or for storage
_MOST_JOB_BYTES = 1 << 30  # threads use a dataset in memory in place; processes need one copy
_WORTH_SECONDS = 5.0  # a pass with less left would be over before processes have paid off


class Auto(Executor):
    """Threads, until fewer threads or processes would be faster.

    A user's dataset object starts in processes.

    Args:
        rows: How many rows there will be in all, if this is a single pass. Then processes are
            started only if enough work is left, and a dataset object starts inline.
    """

    def __init__(self, job: Job, workers: int, rows: int | None = None) -> None:
        self._job, self._wanted, self._rows = job, workers, rows
        self._local: Executor | None = None
        self._processes: Processes | None = None
        self._refusal = ""  # why processes are out of the question
        self._closed = threading.Event()
        self._looker: threading.Thread | None = None
        self._watch = Watch(self._closed)
        self._first: Progress | None = None
        self._rest, self._fit_rest = GLANCE_SECONDS, _LONGEST_REST_SECONDS
        self._next_look = self._next_fit = perf_counter() + self._rest
        if job.node.is_foreign and rows is None:
            self._move()
        if not self._processes:
            self._stay()

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._current.name

    @property
    def note(self) -> str:  # type: ignore[override]
        if not self._refusal and self.workers < self._wanted and self.name == Threads.name:
            return f"More than {self.workers} of {self._wanted} threads only took turns at the GIL."
        how = "inline" if self._job.node.is_foreign else "on threads"
        return self._refusal and f"This runs {how} and not in processes, because {self._refusal}."

    @property
    def workers(self) -> int:  # type: ignore[override]
        return self._current.workers

    @property
    def is_remote(self) -> bool:  # type: ignore[override]
        return self._current.is_remote

    @property
    def _current(self) -> Executor:
        current = self._processes or self._local
        assert current is not None
        return current

    def submit(self, epoch: int, spans: Sequence[Span], workers: int) -> Pending:
        return _Task(self, epoch, spans, workers)

    def abandon(self) -> None:
        for executor in filter(None, [self._local, self._processes]):
            executor.abandon()

    def close(self) -> None:
        self._closed.set()
        if self._looker and self._looker is not threading.current_thread():
            self._looker.join(_WORTH_SECONDS)
        for executor in filter(None, [self._local, self._processes]):
            executor.close()

    def _outcome(self, task: _Task) -> Outcome:
        """Wait for a task, on the consumer's thread."""
        if perf_counter() > self._next_look and isinstance(self._local, Threads):
            self._next_look = math.inf
            self._looker = threading.Thread(
                target=self._look, args=[self._local], name="batchline-look", daemon=True
            )
            self._looker.start()
        with self._watch:
            outcome = self._from_somewhere(task)
        self._watch.count(outcome, sum(map(len, task.spans)))
        self._first = self._first or self._watch.progress
        if task.executor is self._processes and self._local:  # its last task came before this one
            self._local.close()
            self._local = None
        elif isinstance(self._current, Inline) and self._wanted > 1 and self._is_worth_moving():
            self._move()
        return outcome

    def _from_somewhere(self, task: _Task) -> Outcome:
        if not (task.executor.is_remote and self._refusal):
            try:
                return task.future.result()
            except Untransferable as refusal:
                if not task.executor.is_remote:
                    raise
                self._stay()
                self._refusal, self._processes = refusal.reason, None
                task.executor.close()
        return self._current.submit(task.epoch, task.spans, 1).result()

    def _is_worth_moving(self) -> bool:
        if self._refusal or self._rows is None:
            return not self._refusal
        first, now = self._first or self._watch.progress, self._watch.progress
        elapsed = now.seconds - first.seconds  # without the first task, which pays for imports
        seconds_left = (self._rows - now.rows) * elapsed / max(now.rows - first.rows, 1)
        return elapsed > LOOK_SECONDS and seconds_left > _WORTH_SECONDS

    def _look(self, threads: Threads) -> None:
        """Watch the threads for a moment, from one more, and change what would help."""
        if sight := self._watch.look(threads.alive(), min(self._wanted, usable_cpus())):
            self._adjust(threads, sight)
        if not self._processes:
            self._rest = min(2 * self._rest, _LONGEST_REST_SECONDS)
            self._next_look = perf_counter() + self._rest

    def _adjust(self, threads: Threads, sight: Sight) -> None:
        # A lone thread that keeps letting go of the GIL shows no sign of what made it the fastest.
        are_few_and_busy = threads.workers < min(self._wanted, sight.cpus / _BUSY)
        if sight.needs_processes and self._is_worth_moving():
            self._move(in_advance=True)
        elif not (sight.is_gil_bound or are_few_and_busy):
            threads.resize(self._wanted)
        elif sight.cpus < _BUSY * self._wanted and perf_counter() > self._next_fit:
            self._fit(threads, sight.cpus)
            self._fit_rest = min(2 * self._fit_rest, _LONGEST_FIT_REST_SECONDS)
            self._next_fit = perf_counter() + self._fit_rest

    def _fit(self, threads: Threads, cpus_used: float) -> None:
        """Halve the threads while that is faster: handing the GIL on can cost more than work."""

        def pace(count: int) -> float:
            queued = TASKS_PER_WORKER * threads.workers * (count != threads.workers)
            threads.resize(count)
            return self._watch.pace(queued, TASKS_PER_WORKER * count + 2)

        best = self._wanted
        fastest = best > 1 and pace(best)
        while fastest and best > 1:
            fewer = min(best // 2, math.ceil(cpus_used))
            if (found := pace(fewer)) <= _LEAST_GAIN_FROM_FEWER * fastest:
                break
            best, fastest = fewer, found
        threads.resize(best)

    def _stay(self) -> None:
        if self._local is None:
            is_foreign = self._job.node.is_foreign
            self._local = Inline(self._job) if is_foreign else Threads(self._job, self._wanted)

    def _move(self, in_advance: bool = False) -> None:
        """Start processes. In advance, the threads go on working until those are ready."""
        from batchline.executors import pickling
        from batchline.executors.processes import Processes

        processes = None
        try:
            parts = pickling.dump_job(self._job)
            if in_advance and sum(part.nbytes for part in parts) > _MOST_JOB_BYTES:
                raise Untransferable("processes would need a copy of a large dataset in memory")
            if self._closed.is_set():
                return
            processes = Processes(self._job, self._wanted, parts)
            if in_advance:
                processes.wait_until_ready(self._closed)
            if not self._closed.is_set():
                self._processes, processes = processes, None
        except Untransferable as refusal:
            self._refusal = refusal.reason
        except OSError as error:
            self._refusal = f"processes cannot be started ({error})"
        finally:
            if processes:
                processes.close()


class _Task:
    """A task that is run again nearer by, if its batches turn out to be unable to travel."""

    def __init__(self, auto: Auto, epoch: int, spans: Sequence[Span], workers: int) -> None:
        self._auto, self.epoch, self.spans = auto, epoch, spans
        self.executor = auto._current
        self.future = self.executor.submit(epoch, spans, workers)

    def result(self) -> Outcome:
        return self._auto._outcome(self)
