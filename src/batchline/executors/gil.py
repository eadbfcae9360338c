"""Measuring whether threads are starved of the GIL."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

_NAP_SECONDS = 0.008
_SAMPLED_THREADS = 2  # they all serve one queue, and each one that is read costs the GIL thrice


def is_gil_taken() -> bool:
    """Sleep a little, and say whether another thread had the GIL on waking."""
    switches, started = _voluntary_switches(), time.perf_counter()
    time.sleep(_NAP_SECONDS)
    if waits := _voluntary_switches() - switches:
        return waits > 1  # one for the sleep itself. Unlike a clock, this ignores a busy machine.
    return time.perf_counter() - started > _NAP_SECONDS + sys.getswitchinterval()


def _voluntary_switches() -> int:
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def busy_seconds(threads: Sequence[threading.Thread]) -> tuple[float, float]:
    """For how long the threads have so far been running, and ready to run but for a CPU."""
    sample = threads[:_SAMPLED_THREADS]
    try:
        running, queued = map(sum, zip(*map(_busy_nanoseconds, sample), strict=True))
    except OSError:
        return time.process_time(), 0.0  # too much, which errs towards staying on threads
    scale = len(threads) / len(sample) / 1e9
    return running * scale, queued * scale


def _busy_nanoseconds(thread: threading.Thread) -> list[int]:
    with Path(f"/proc/self/task/{thread.native_id}/schedstat").open("rb", buffering=0) as file:
        return [int(number) for number in file.read(100).split()[:2]]


def is_warming_up(modules_before: int) -> bool:
    """Whether some thread has been importing or is compiling, which needs the GIL but soon ends.

    Their stacks would tell, but walking a running thread's frames can crash CPython 3.11.
    """
    if len(sys.modules) != modules_before:
        return True
    compiler = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if compiler is None:
        return False
    if is_free := compiler._lock.acquire(blocking=False):
        compiler._lock.release()
    return not is_free
