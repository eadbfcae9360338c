"""Executors run tasks; the prefetcher decides which, and keeps their results in order."""

from __future__ import annotations

from batchline import checks
from batchline.executors.auto import Auto
from batchline.executors.base import Executor
from batchline.executors.cpus import usable_cpus
from batchline.executors.inline import Inline
from batchline.executors.prefetch import Prefetcher
from batchline.executors.threads import Threads
from batchline.task import Job

__all__ = ["EXECUTORS", "Executor", "Prefetcher", "checked_kind", "start"]

EXECUTORS = ("auto", "threads", "processes", "ray")


def checked_kind(kind: str) -> str:
    """Refuse an executor that does not exist or is not installed."""
    if checks.one_of("executor", kind, EXECUTORS) == "ray":
        checks.installed("ray", 'executor="ray"', "batchline[ray]")
    return kind


def start(job: Job, kind: str = "auto", workers: int | None = None) -> Executor:
    if workers == 0:
        return Inline(job)
    if checked_kind(kind) == "ray":
        from batchline.executors.ray import Ray

        return Ray(job, workers)
    if kind == "processes":
        from batchline.executors.processes import Processes

        return Processes(job, workers or usable_cpus())
    return (Auto if kind == "auto" else Threads)(job, workers or usable_cpus())
