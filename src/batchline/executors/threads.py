"""Tasks run by threads of this process."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from batchline import task, workspace
from batchline.buffers import Pool
from batchline.executors.base import Executor, Pending
from batchline.task import Job, Outcome, Span

_JOIN_SECONDS = 5.0  # workers stop at their next row; one stuck in a user's function is left behind

_Work = tuple[Future[Any], Callable[[], Any]]


class Threads(Executor):
    """A pool of its own: the standard one joins its threads at exit before they can be stopped."""

    name = "threads"

    def __init__(self, job: Job, workers: int) -> None:
        self.workers = 0
        self._threads: list[threading.Thread] = []
        self._is_closed = False
        self._job = job
        self._pool = Pool()
        self._cancelled = threading.Event()
        self._unfinished: set[object] = set()
        self._queue: queue.SimpleQueue[_Work | None] = queue.SimpleQueue()  # safe in a finalizer
        self.resize(workers)

    def resize(self, workers: int) -> None:
        """Start more threads, or have some end after the tasks that are queued by now."""
        if self._is_closed:
            return
        self._threads = self.alive()
        for _ in range(self.workers - workers):
            self._queue.put(None)
        for _ in range(workers - self.workers):
            self._threads.append(
                threading.Thread(target=_serve, args=[self._queue], name="batchline", daemon=True)
            )
            self._threads[-1].start()
        self.workers = workers

    def alive(self) -> list[threading.Thread]:
        return [thread for thread in self._threads if thread.is_alive()]

    def submit(self, epoch: int, spans: Sequence[Span], workers: int) -> Pending:
        lent = workspace.Workspace(
            self._pool, self._cancelled, owns_process=False, threads=workers, recruit=self._post
        )

        def run() -> Outcome:
            try:
                workspace.checkpoint()
                if len(self._unfinished) >= self.workers:  # nobody is free to help
                    lent.threads = 1
                return self._run(epoch, spans)
            finally:
                self._unfinished.discard(ticket)

        reply, ticket = _Reply(), object()
        self._unfinished.add(ticket)
        self._queue.put((reply.future, lambda: lent.run(run)))
        return reply

    def abandon(self) -> None:
        cancelled, self._cancelled = self._cancelled, threading.Event()
        cancelled.set()  # last, as Ctrl-C in here can leave the event locked

    def close(self) -> None:
        self._is_closed = True
        self._cancelled.set()
        self._pool.close()
        for _ in self._threads:
            self._queue.put(None)
        # A daemon thread that is still inside a framework when the interpreter ends aborts it.
        deadline = time.monotonic() + _JOIN_SECONDS
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def _run(self, epoch: int, spans: Sequence[Span]) -> Outcome:
        return task.run(self._job, epoch, spans)

    def _post(self, function: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._queue.put((future, function))
        return future


class _Reply:
    """Waits on a plain lock. Ctrl-C in a Future's own wait can block its worker for ever."""

    def __init__(self) -> None:
        self.future: Future[Outcome] = Future()
        self._unfinished = unfinished = threading.Lock()
        unfinished.acquire()
        self.future.add_done_callback(lambda _: unfinished.release())

    def result(self) -> Outcome:
        with self._unfinished:
            return self.future.result()


def _serve(work: queue.SimpleQueue[_Work | None]) -> None:
    while _do(work.get()):
        pass


def _do(work: _Work | None) -> bool:
    """A function of its own, so that an idle thread holds no batch."""
    if work is None:
        return False
    future, function = work
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except workspace.Cancelled:  # a new one, as the traceback would keep the task's memory
            future.set_exception(workspace.Cancelled())
        except BaseException as error:
            future.set_exception(error)
    return True
