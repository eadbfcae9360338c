"""Tasks run by the thread that asks for them."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future

from batchline import task
from batchline.buffers import Pool
from batchline.executors.base import Executor
from batchline.task import Job, Outcome, Span
from batchline.workspace import Workspace


class Inline(Executor):
    name = "inline"
    workers = 0

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pool = Pool()

    def submit(self, epoch: int, spans: Sequence[Span], workers: int) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(Workspace(self._pool).run(task.run, self._job, epoch, spans))
        return future

    def abandon(self) -> None:
        """Nothing runs between calls."""

    def close(self) -> None:
        self._pool.close()
