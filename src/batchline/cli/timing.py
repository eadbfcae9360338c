"""Timing any loader in this process: the first batch, samples per second, and memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from batchline.progress import progress

_WARM_UP = 0.4  # of the timed seconds


def timed(
    sizes: Iterator[int], seconds: float, label: str, when_warm: Callable[[], object] = object
) -> dict[str, float]:
    """Take from a stream that makes a batch and gives its size, as fast as it goes."""
    with progress(label, None, delay=0) as advance:
        started = perf_counter()
        next(sizes)
        first = perf_counter() - started
        rate(sizes, _WARM_UP * seconds, advance)
        when_warm()
        return {"first_batch_seconds": first, "samples_per_second": rate(sizes, seconds, advance)}


def rate(sizes: Iterator[int], seconds: float, advance: Callable[[int], None]) -> float:
    """Samples per second, over about that long."""
    count, started = 0, perf_counter()
    for size in sizes:
        count += size
        advance(size)
        if perf_counter() - started >= seconds:
            break
    return count / (perf_counter() - started)


def memory_bytes() -> int:
    """Of this process and its workers. On Linux, shared pages count once and mapped files not."""
    import psutil

    total = 0
    for process in (me := psutil.Process()), *me.children(recursive=True):
        with suppress(psutil.Error, OSError):  # it has just ended
            rollup = Path(f"/proc/{process.pid}/smaps_rollup")
            text = rollup.read_text() if rollup.exists() else ""
            owned = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)
            total += 1024 * sum(map(int, owned)) or process.memory_info().rss
    return total
