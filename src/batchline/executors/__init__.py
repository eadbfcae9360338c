"""Executors run tasks; the prefetcher decides which, and keeps their results in order."""

from __future__ import annotations

from batchline.executors.base import Executor
from batchline.executors.cpus import usable_cpus
from batchline.executors.inline import Inline
from batchline.executors.prefetch import Prefetcher
from batchline.executors.threads import Threads
from batchline.task import Job

__all__ = ["EXECUTORS", "Executor", "Prefetcher", "start"]

EXECUTORS = ("auto", "threads")


def start(job: Job, kind: str = "auto", workers: int | None = None) -> Executor:
    workers = usable_cpus() if workers is None else workers
    if workers == 0 or (kind == "auto" and job.node.is_foreign):
        return Inline(job)
    return Threads(job, workers)
