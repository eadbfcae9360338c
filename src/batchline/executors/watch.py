"""Watching a loader's threads and their consumer, to tell what holds them back."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from batchline.executors import gil
from batchline.task import Outcome

GLANCE_SECONDS = 0.1
LOOK_SECONDS = 0.4

_LEAST_WAITING = 0.1  # the share of the time for which the consumer waits
_LEAST_GIL_USE = 0.6  # the share of the time for which the GIL is taken
_LEAST_GAIN = 1.5  # the CPUs that processes could use, over those that the threads do
_FULL = 0.9
_SHUT_OUT_CPUS = 0.3  # threads that get less are held up by another, not by their own imports
_LEAST_SAMPLES = 16
_FETCH_BYTES_PER_SECOND = 2e9  # from a worker to the parent
_FETCH_SECONDS_PER_TASK = 1e-4
_FETCH_SECONDS_PER_BATCH = 1e-5
_FETCH_SECONDS_PER_OBJECT = 5e-8
_FETCH_SECONDS_PER_LIST = 4.5e-6  # with the dicts that it may hold, and its garbage collection
_POLL_SECONDS = 0.02
_LONGEST_PACE_SECONDS = 2.0


class Progress(NamedTuple):
    """What had been delivered when a task last was."""

    seconds: float
    tasks: int
    rows: int


class Sight(NamedTuple):
    """Threads whose batches are wanted sooner."""

    cpus: float  # that they use
    is_gil_bound: bool = False
    needs_processes: bool = False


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
        """Whether processes would have the CPUs to make batches sooner."""
        used = self.running + self.queued * with_queued
        return (
            cpus * self.seconds > _LEAST_GAIN * (used + self.fetching)
            and 2 * self.fetching <= self.running  # else a batch is about as quickly made here
        )


class Watch:
    """The consumer's thread tells it of each wait, and another thread asks it questions."""

    def __init__(self, closed: threading.Event) -> None:
        self.progress = Progress(perf_counter(), 0, 0)
        self._closed = closed
        self._fetching = 0.0
        self._waiting = (0.0, math.inf)  # seconds of finished waits, and the start of this one

    def __enter__(self) -> None:
        """The consumer waits for as long as this block lasts."""
        self._waiting = (self._waiting[0], perf_counter())

    def __exit__(self, *_: object) -> None:
        self._waiting = (self._waited(), math.inf)

    def count(self, outcome: Outcome, rows: int) -> None:
        self.progress = Progress(perf_counter(), self.progress.tasks + 1, self.progress.rows + rows)
        each = _FETCH_SECONDS_PER_BATCH + outcome.batch_bytes / _FETCH_BYTES_PER_SECOND
        each += outcome.batch_objects * _FETCH_SECONDS_PER_OBJECT
        each += outcome.batch_lists * _FETCH_SECONDS_PER_LIST
        self._fetching += _FETCH_SECONDS_PER_TASK + each * len(outcome.results)

    def look(self, threads: Sequence[threading.Thread], cpus: int) -> Sight | None:
        """Watch the threads for a moment. None if they keep up."""
        start = self._usage(threads)
        # A glance costs the threads nothing, and is enough for most.
        self._closed.wait(GLANCE_SECONDS)
        usage = self._usage(threads).since(start)
        if usage.waited <= _LEAST_WAITING * usage.seconds:
            return None
        if usage.running > _FULL * cpus * usage.seconds:
            return Sight(usage.running / usage.seconds)

        samples, is_warming_up = list[bool](), False
        modules = len(sys.modules)
        while len(samples) < _LEAST_SAMPLES or perf_counter() - start.seconds < LOOK_SECONDS:
            if self._closed.is_set():
                return None
            samples.append(gil.is_gil_taken())
            is_warming_up = is_warming_up or gil.is_warming_up(modules)
        usage, gil_use = self._usage(threads).since(start), sum(samples) / len(samples)
        is_shut_out = usage.running + usage.queued < _SHUT_OUT_CPUS * usage.seconds
        if usage.waited <= _LEAST_WAITING * usage.seconds or (is_warming_up and not is_shut_out):
            return None
        is_gil_bound = gil_use > _LEAST_GIL_USE
        # On a crowded machine, only a GIL that is hardly ever free is surely to blame.
        has_room = usage.leaves_room(cpus, with_queued=gil_use < _FULL)
        return Sight(usage.running / usage.seconds, is_gil_bound, is_gil_bound and has_room)

    def pace(self, skipped_tasks: int, least_tasks: int) -> float:
        """Rows per second, after some tasks have passed. 0 if tasks are too slow to tell soon."""
        deadline = perf_counter() + _LONGEST_PACE_SECONDS
        start = self._after(self.progress, skipped_tasks, 0, deadline)
        end = start and self._after(start, least_tasks, GLANCE_SECONDS, deadline)
        return (end.rows - start.rows) / (end.seconds - start.seconds) if start and end else 0.0

    def _after(
        self, start: Progress, tasks: int, seconds: float, deadline: float
    ) -> Progress | None:
        while not self._closed.wait(_POLL_SECONDS) and perf_counter() < deadline:
            now = self.progress
            if now.tasks >= start.tasks + tasks and now.seconds > start.seconds + seconds:
                return now
        return None

    def _usage(self, threads: Sequence[threading.Thread]) -> _Usage:
        running, queued = gil.busy_seconds(threads)
        return _Usage(perf_counter(), running, queued, self._waited(), self._fetching)

    def _waited(self) -> float:
        finished, since = self._waiting
        return finished + max(perf_counter() - since, 0)
