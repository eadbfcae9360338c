"""The feed: a loader's running half, which has the workers and the batches made ahead."""

from __future__ import annotations

import itertools
import os
import weakref

from batchline.executors import Executor, Prefetcher
from batchline.loader.schedule import Schedule
from batchline.loader.state import Cursor
from batchline.task import Result


class Feed:
    """Gives the batch at any cursor, and is ready with it when cursors follow the schedule.

    The workers stop when it is closed or collected, and at exit.
    """

    def __init__(self, executor: Executor, schedule: Schedule, prefetch: int | None) -> None:
        self.prefetcher = Prefetcher(executor, prefetch)
        self.process = os.getpid()
        self.close = weakref.finalize(self, _close, self.prefetcher, self.process)
        self._schedule = schedule
        self._expected: Cursor | None = None

    def get(self, cursor: Cursor) -> tuple[Result, Cursor]:
        """The batch at a cursor, and the cursor after it."""
        schedule = self._schedule
        expected, self._expected = self._expected, None  # an interrupt leaves us lost, not wrong
        if cursor != expected:
            later = itertools.count(cursor.epoch + 1) if schedule.steps() else ()
            starts = itertools.chain([cursor], ((epoch, 0) for epoch in later))
            self.prefetcher.start((epoch, schedule.spans(position)) for epoch, position in starts)
        result = next(self.prefetcher)
        after = Cursor(cursor.epoch, schedule.after(cursor.position))
        self._expected = after if after.position < schedule.length else Cursor(cursor.epoch + 1, 0)
        return result, after


def _close(prefetcher: Prefetcher, process: int) -> None:
    if os.getpid() == process:  # a forked child has no workers to stop
        prefetcher.close()
