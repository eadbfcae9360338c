"""The executor that chooses for itself, and changes its mind when the GIL is in the way."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from batchline.executors import gil
from batchline.executors.base import Executor, Pending, Untransferable
from batchline.executors.cpus import usable_cpus
from batchline.executors.inline import Inline
from batchline.executors.threads import Threads
from batchline.task import Job, Outcome, Span

if TYPE_CHECKING:
    from batchline.executors.processes import Processes

# Moving takes all of these, measured over one look.
_LEAST_WAITING = 0.1  # the share of the time for which the consumer waits
_LEAST_GIL_USE = 0.6  # the share of the time for which the GIL is taken
_LEAST_GAIN = 1.5  # the CPUs that processes could use, over those that the threads do

_GLANCE_SECONDS = 0.1
_LOOK_SECONDS = 0.4
_LEAST_SAMPLES = 16
_LONGEST_REST_SECONDS = 2.0
_FETCH_BYTES_PER_SECOND = 2e9  # from a worker to the parent
_FETCH_SECONDS_PER_BATCH = 1e-4
_FETCH_SECONDS_PER_OBJECT = 3e-8
_MOST_JOB_BYTES = 1 << 30  # threads use a dataset in memory in place; processes need one copy
_WORTH_SECONDS = 5.0  # a pass with less left would be over before processes have paid off
_SHUT_OUT_CPUS = 0.3  # threads that get less are held up by another, not by their own imports
_FULL_GIL_USE = 0.9


class _Usage(NamedTuple):
    """Seconds: on the clock, of the threads' work, of the consumer's wait, and of fetching."""

    seconds: float
    running: float
    queued: float  # for a CPU
    waited: float
    fetching: float  # which the batches would have needed, had processes made them

    def since(self, start: _Usage) -> _Usage:
        return _Usage(*(now - then for now, then in zip(self, start, strict=True)))

    def leaves_room(self, cpus: int, *, with_queued: bool = False) -> bool:
        """Whether batches are wanted sooner, and processes would have the CPUs to make them."""
        used = self.running + self.queued * with_queued
        return (
            self.waited > _LEAST_WAITING * self.seconds
            and cpus * self.seconds > _LEAST_GAIN * (used + self.fetching)
            and 2 * self.fetching <= self.running  # else a batch is about as quickly made here
        )


class Auto(Executor):
    """Threads, until processes would be faster. A user's dataset object starts in processes.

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
        self._first: tuple[float, int] | None = None  # when the first task ended, and its rows
        self._rest = _GLANCE_SECONDS
        self._next_look = perf_counter() + self._rest
        self._rows_done = 0
        self._fetching = 0.0
        self._waiting = (0.0, math.inf)  # seconds of finished waits, and the start of this one
        if job.node.is_foreign and rows is None:
            self._move()
        if not self._processes:
            self._stay()

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._current.name

    @property
    def note(self) -> str:  # type: ignore[override]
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
        started = perf_counter()
        self._waiting = (self._waiting[0], started)
        if started > self._next_look and isinstance(self._local, Threads):
            self._next_look = math.inf
            self._looker = threading.Thread(
                target=self._look, args=[self._local], name="batchline-look", daemon=True
            )
            self._looker.start()
        try:
            outcome = self._from_somewhere(task)
        finally:
            self._waiting = (self._waited(), math.inf)
        self._rows_done += sum(map(len, task.spans))
        self._first = self._first or (perf_counter(), self._rows_done)
        each = _FETCH_SECONDS_PER_BATCH + outcome.batch_bytes / _FETCH_BYTES_PER_SECOND
        each += outcome.batch_objects * _FETCH_SECONDS_PER_OBJECT
        self._fetching += each * len(outcome.results)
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

    def _waited(self) -> float:
        finished, since = self._waiting
        return finished + max(perf_counter() - since, 0)

    def _is_worth_moving(self) -> bool:
        if self._refusal or self._rows is None:
            return not self._refusal
        since, uncounted = self._first or (math.inf, 0)  # the first task also pays for imports
        elapsed, done = perf_counter() - since, max(self._rows_done - uncounted, 1)
        seconds_left = (self._rows - self._rows_done) * elapsed / done
        return elapsed > _LOOK_SECONDS and seconds_left > _WORTH_SECONDS

    def _look(self, threads: Threads) -> None:
        """Watch the threads for a moment, from one more, and move if that would help."""
        if self._is_starved(threads.threads) and self._is_worth_moving():
            self._move(in_advance=True)
        else:
            self._rest = min(2 * self._rest, _LONGEST_REST_SECONDS)
            self._next_look = perf_counter() + self._rest

    def _is_starved(self, threads: Sequence[threading.Thread]) -> bool:
        def totals() -> _Usage:
            running, queued = gil.busy_seconds(threads)
            return _Usage(perf_counter(), running, queued, self._waited(), self._fetching)

        cpus, start = min(self._wanted, usable_cpus()), totals()
        # A glance costs the threads nothing, and is enough for most.
        if self._closed.wait(_GLANCE_SECONDS) or not totals().since(start).leaves_room(cpus):
            return False
        samples, is_warming_up = list[bool](), False
        while len(samples) < _LEAST_SAMPLES or perf_counter() - start.seconds < _LOOK_SECONDS:
            if self._closed.is_set():
                return False
            samples.append(gil.is_gil_taken())
            is_warming_up = is_warming_up or gil.is_warming_up(threads)
        usage = totals().since(start)
        is_shut_out = usage.running + usage.queued < _SHUT_OUT_CPUS * usage.seconds
        gil_use = sum(samples) / len(samples)
        return (
            # On a crowded machine, only a GIL that is hardly ever free is surely to blame.
            usage.leaves_room(cpus, with_queued=gil_use < _FULL_GIL_USE)
            and gil_use > _LEAST_GIL_USE
            and (is_shut_out or not is_warming_up)
        )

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
