"""One parallel pass over a dataset, for `filter`, `lookup` and the writers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from batchline.executors import Prefetcher
from batchline.executors.auto import Auto
from batchline.executors.cpus import usable_cpus
from batchline.progress import progress
from batchline.task import Job, Result


def scan(job: Job, label: str, batch_size: int = 64) -> Iterator[tuple[int, Any]]:
    """Yield each batch in order, after the number of the first row that it was to hold."""
    length = len(job.node)
    starts = range(0, length, batch_size)
    spans = (range(first, min(first + batch_size, length)) for first in starts)
    executor = Auto(job, usable_cpus(), rows=length)
    with closing(Prefetcher(executor)) as results, progress(label, length) as advance:
        results.start(0, spans)
        for first, result in zip(starts, results, strict=True):
            if checked(result).rows:
                yield first, result.batch
            advance(result.rows + result.dropped)


def checked(result: Result) -> Result:
    """The result, unless it has a bad row."""
    if failure := result.errors[0] if result.errors else result.failure:
        raise failure
    return result
