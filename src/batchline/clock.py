"""Telling a thread that waits from one that computes."""

from __future__ import annotations

import sys
from time import perf_counter, thread_time


class Clock:
    """Times the calling thread, from now on."""

    def __init__(self) -> None:
        self._start = _readings()

    def read(self) -> tuple[float, float]:
        """The seconds since the start, and those of them for which the thread slept."""
        seconds, cpu, sleeps, evictions = (
            now - then for now, then in zip(_readings(), self._start, strict=True)
        )
        # Time without a CPU is sleep, or on a busy machine the turns of other programs. A sleep
        # counts for more than an eviction, since the threads of a loader also evict each other.
        asleep = min(3 * sleeps / (sleeps + evictions), 1.0) if evictions else 1.0
        return seconds, max(seconds - cpu, 0.0) * asleep


def _readings() -> tuple[float, float, float, float]:
    if sys.platform != "linux":
        return perf_counter(), thread_time(), 0, 0
    import resource

    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return perf_counter(), thread_time(), usage.ru_nvcsw, usage.ru_nivcsw
