"""The life of a worker process."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from batchline.executors import pickling, shared
from batchline.executors.base import Untransferable
from batchline.workspace import Workspace

_WATCH_SECONDS = 0.5


@dataclass
class _Progress:
    """Calls are numbered from 0, as they arrive."""

    number: int = 0
    wanted_from: int = 0

    def is_set(self) -> bool:
        return self.number < self.wanted_from


def serve(
    parent: int,
    calls: Connection,
    cancels: Connection,
    outbox: shared.SharedFile | None,
    job_parts: tuple[shared.SharedFile | None, shared.Parcel],
) -> None:
    """Say whether the job could be loaded, and then answer calls in turn until the parent goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    if sys.platform != "win32":
        # The parent learns of our death when this closes, so no child of ours may hold it open.
        os.set_inheritable(calls.fileno(), False)
        os.register_at_fork(after_in_child=calls.close)
    progress, pool = _Progress(), shared.SharedPool(outbox)
    threading.Thread(target=_watch, args=[parent, cancels, progress], daemon=True).start()
    unread: deque[Any] = deque()  # replies that the parent may still be copying

    def answer(reply: Any) -> None:
        parcel, memory = pool.packed(pickling.dump_reply(reply))
        unread.append(memory)
        for stream in filter(None, [sys.stdout, sys.stderr]):  # we are stopped without notice
            stream.flush()
        calls.send_bytes(pickle.dumps(parcel))

    def run_next() -> Any:
        function, arguments, unread_count = pickle.loads(calls.recv_bytes())
        while len(unread) > unread_count:
            unread.popleft()
        try:
            return Workspace(pool, progress).run(function, job, *arguments)
        except BaseException as error:
            return error
        finally:
            progress.number += 1

    with suppress(EOFError, ConnectionError):
        try:
            job = pickling.load_job(shared.mapped(*job_parts))
        except Untransferable as error:
            return answer(error)
        gc.freeze()  # the collector need not walk the dataset and the frameworks again and again
        answer(None)
        while True:
            answer(run_next())
    os._exit(0)


def _watch(parent: int, cancels: Connection, progress: _Progress) -> None:
    """Take note of cancelled calls, and end the process when its parent has ended."""
    with suppress(EOFError, OSError):
        # The pipe alone would stay open for as long as any fork of the parent lives.
        while sys.platform == "win32" or os.getppid() == parent:
            if cancels.poll(_WATCH_SECONDS):
                progress.wanted_from = cancels.recv()
    os._exit(0)
