"""Tasks run by other processes of this machine, which are started afresh and never forked."""

from __future__ import annotations

import multiprocessing.process
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

from loky.backend import get_context

from batchline import workspace
from batchline.buffers import Pool
from batchline.executors import pickling, shared, worker
from batchline.executors.base import Untransferable
from batchline.executors.remote import WORKER_ENVIRONMENT, Remote, WorkerLost
from batchline.task import Job

_MOST_FAILED_STARTS = 3
_POLL_SECONDS = 0.05
# By default glibc gives a batch's rows back to the system, and faults them in for the next.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


class Processes(Remote):
    """Each worker has a pipe of its own, so one that dies takes no lock and no other with it."""

    name = "processes"

    def __init__(self, job: Job, workers: int, parts: pickling.Parts | None = None) -> None:
        if multiprocessing.current_process().daemon:
            raise Untransferable("this is a daemon process, which may not have children")
        self._job_parts: Any = shared.published(parts or pickling.dump_job(job))
        self._choosing = threading.Lock()
        self._is_open = True
        self._processes = [_Worker(self._job_parts) for _ in range(workers)]
        super().__init__(job, workers)

    def wait_until_ready(self, given_up: threading.Event) -> None:
        """Return when the workers have the job, or raise why they cannot have it."""
        calls = [self._post(lambda: self._call(_nothing)) for _ in self._processes]
        while wait(calls, _POLL_SECONDS).not_done:
            if given_up.is_set():
                return
        for call in calls:
            call.result()

    def abandon(self) -> None:
        super().abandon()
        for process in self._processes:
            process.cancel()

    def close(self) -> None:
        self._is_open = False
        processes, self._processes, self._job_parts = self._processes, [], None
        for process in processes:
            process.kill()
        super().close()
        for process in processes:
            process.ending()

    def _exchange(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        failed_starts = 0
        while True:
            process = self._least_busy()
            try:
                return pickling.load_reply(process.call(function, arguments, self._pool))
            except _NotRun:
                failed_starts += not process.is_ready
                if self._is_open and failed_starts == _MOST_FAILED_STARTS:
                    reason = f"workers die as they start ({process.ending()})"
                    raise Untransferable(reason) from None
            finally:
                with self._choosing:
                    process.load -= 1

    def _least_busy(self) -> _Worker:
        with self._choosing:
            processes, job_parts = self._processes, self._job_parts
            for index, process in enumerate(processes):
                if process.is_dead and self._is_open:
                    processes[index] = _Worker(job_parts)
            if not self._is_open:
                for process in processes:  # `close` takes no lock, and may have missed a new one
                    process.kill()
                    process.ending()
                raise workspace.Cancelled
            chosen = min(processes, key=lambda process: process.load)
            chosen.load += 1
            return chosen


def _nothing(job: Job) -> None:
    pass


class _NotRun(Exception):
    """The worker died before it came to this call."""


class _Worker:
    """The parent's end of a worker. Its descriptors close when the last thread lets go of it."""

    def __init__(self, job_parts: Any) -> None:
        self.load = 0
        self.is_ready = self.is_dead = False
        self._refusal: pickling.Parts | None = None
        self._sent = self._read = 0
        self._sending = threading.Lock()
        self._latest: threading.Event | None = None  # set when the latest call has its reply
        self._outbox = shared.shared_file()
        context = get_context("loky")
        self._calls, calls = context.Pipe()
        cancels, self._cancels = context.Pipe(duplex=False)
        malloc = {name: os.environ.get(name, value) for name, value in _MALLOC.items()}
        self._process = context.Process(
            target=worker.serve,
            args=(os.getpid(), calls, cancels, self._outbox, job_parts),
            name="batchline",
            env={**WORKER_ENVIRONMENT, **malloc},
        )
        with calls, cancels:
            self._process.start()
        # Else multiprocessing would wait for it at exit, here and in every fork of this process.
        multiprocessing.process._children.discard(self._process)  # type: ignore[attr-defined]

    def call(self, function: Any, arguments: tuple[Any, ...], pool: Pool) -> pickling.Parts:
        """Send a call now, and read its reply after those of the calls before it."""
        done = threading.Event()
        with self._sending:
            message = pickle.dumps((function, arguments, self._sent - self._read))
            earlier, self._latest = self._latest, done
            self._sent += 1
            with suppress(OSError):  # reading will tell
                self._calls.send_bytes(message)
        try:
            if earlier:
                earlier.wait()
            else:
                self._await_start(pool)
            if self._refusal:
                return self._refusal
            if self.is_dead:
                raise _NotRun
            reply = self._receive(pool)
            self._read += 1
            return reply
        except BaseException:
            self.is_dead = True
            self.kill()
            raise
        finally:
            done.set()

    def cancel(self) -> None:
        """Have the calls so far stop at their next row."""
        if self._sent > self._read and not self._refusal:
            with suppress(OSError):
                self._cancels.send(self._sent)

    def kill(self) -> None:
        if self._process.is_alive():
            with suppress(OSError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def ending(self) -> str:
        """Wait for the process to end, and say how it did."""
        self._process.join()
        code = self._process.exitcode
        if code is not None and code < 0 and sys.platform != "win32":
            return f"signal {-code}, {signal.strsignal(-code)}"
        return f"exit code {code}"

    def _await_start(self, pool: Pool) -> None:
        try:
            greeting = self._receive(pool)
        except WorkerLost:
            raise _NotRun from None
        self.is_ready = True
        if pickling.load_reply(greeting) is not None:
            self._refusal = greeting

    def _receive(self, pool: Pool) -> pickling.Parts:
        try:
            message = self._calls.recv_bytes()
        except (EOFError, OSError):
            self.is_dead = True
            self._process.join(1)  # it may be on its way out, with a code of its own
            self.kill()
            raise WorkerLost(self.ending()) from None
        return shared.fetched(self._outbox, pickle.loads(message), pool)
