"""The feed: a loader's running half, which has the workers and the batches made ahead."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from batchline.executors import Prefetcher
from batchline.loader.handover import HandOver
from batchline.loader.schedule import Schedule
from batchline.loader.state import Cursor
from batchline.task import Result


class Feed:
    """Gives the batch at any cursor, and is ready with it when cursors follow the schedule.

    The workers stop when it is closed or collected, and at exit.
    """

    def __init__(self, prefetcher: Prefetcher, schedule: Schedule, hand_over: HandOver) -> None:
        self.prefetcher = prefetcher
        self.schedule = schedule
        self.process = os.getpid()
        self.close = weakref.finalize(self, _close, prefetcher, hand_over, self.process)
        self._hand_over = hand_over
        self._expected: Cursor | None = None

    def get(self, cursor: Cursor) -> tuple[Result, Any, Cursor]:
        """The result at a cursor, its batch as the user gets it, and the cursor after it."""
        result, after = self._result(cursor)
        return result, self._hand_over(result), after

    def _result(self, cursor: Cursor) -> tuple[Result, Cursor]:
        schedule = self.schedule
        expected, self._expected = self._expected, None  # an interrupt leaves us lost, not wrong
        # Without workers, nothing of an epoch is read before its loop has begun.
        runs_on = self.prefetcher.executor.workers > 0
        if cursor != expected or not (runs_on or cursor.position):
            spans = schedule.spans_onward if runs_on else schedule.spans
            self.prefetcher.start(cursor.epoch, spans(cursor.position))
        result = next(self.prefetcher)
        after = Cursor(cursor.epoch, schedule.after(cursor.position))
        self._expected = after if after.position < schedule.length else Cursor(cursor.epoch + 1, 0)
        return result, after


class _Sent(NamedTuple):
    cursor: Cursor
    result: Result
    receive: Callable[[], Any]
    after: Cursor


class DeviceFeed(Feed):
    """A feed whose next batch travels to its device while the user works on this one."""

    _ahead: _Sent | None = None

    def get(self, cursor: Cursor) -> tuple[Result, Any, Cursor]:
        ahead, self._ahead = self._ahead, None
        sent = ahead if ahead and ahead.cursor == cursor else self._send(cursor)
        batch = sent.receive()
        if self._expected:
            with suppress(Exception):  # it is tried again in its turn, and raised then
                self._ahead = self._send(self._expected)
        return sent.result, batch, sent.after

    def _send(self, cursor: Cursor) -> _Sent:
        result, after = self._result(cursor)
        return _Sent(cursor, result, self._hand_over.send(result), after)


def _close(prefetcher: Prefetcher, hand_over: HandOver, process: int) -> None:
    if os.getpid() == process:  # a forked child has no threads or workers to stop
        prefetcher.close()
        hand_over.close()
