"""One parallel pass over a dataset, for `filter`, `lookup`, the writers and `check`."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from batchline.executors import Prefetcher
from batchline.executors.auto import Auto
from batchline.executors.cpus import usable_cpus
from batchline.progress import progress
from batchline.task import Job, Result

_BATCH_SIZE = 64


def scan(job: Job, label: str) -> Generator[tuple[int, Any], None, None]:
    """Yield each batch in order, after the number of the first row that it was to hold."""
    with closing(results_of(job, label, _BATCH_SIZE)) as results:
        for span, result in results:
            if checked(result).rows:
                yield span.start, result.batch


def results_of(
    job: Job, label: str, batch_size: int, workers: int | None = None
) -> Generator[tuple[range, Result], None, None]:
    """Yield each span of rows in order, with whatever came of it."""

    def spans() -> Iterator[range]:
        return (rows[first : first + batch_size] for first in rows[::batch_size])

    rows = range(len(job.node))
    executor = Auto(job, usable_cpus() if workers is None else workers, len(rows))
    with closing(Prefetcher(executor)) as results, progress(label, len(rows)) as advance:
        results.start(0, spans())
        for span, result in zip(spans(), results, strict=True):
            yield span, result
            advance(len(span))


def checked(result: Result) -> Result:
    """The result, unless it has a bad row."""
    if failure := result.errors[0] if result.errors else result.failure:
        raise failure
    return result
