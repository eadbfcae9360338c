"""What every executor is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from batchline.errors import UsageError, printable
from batchline.task import Outcome, Span

TASKS_PER_WORKER = 2  # one to run, and one at hand for when that is done


class Pending(Protocol):
    """A task that has been submitted."""

    def result(self) -> Outcome:
        """Wait for it."""


class Executor(ABC):
    """Runs tasks of one job. Which executor does so never changes a batch."""

    name: str
    workers: int
    note = ""  # for the report: why this is not the executor that one would expect
    is_remote = False  # whether the workers are other processes

    @abstractmethod
    def submit(self, epoch: int, spans: Sequence[Span], workers: int) -> Pending:
        """Start `task.run`, which up to `workers` workers may share."""

    @abstractmethod
    def abandon(self) -> None:
        """Stop the tasks submitted so far, without waiting."""

    @abstractmethod
    def close(self) -> None:
        """Stop the workers. A finalizer may call this, from any thread."""


class Untransferable(UsageError):
    """A job that cannot go to other processes, or a batch that cannot come back from them."""

    def __init__(self, reason: str, error: Exception | None = None) -> None:
        detail = "" if error is None else f" ({type(error).__name__}: {error})"
        self.reason = printable(reason + detail)
        super().__init__(self.reason)

    def __str__(self) -> str:
        return (
            f"Other processes cannot do this work, because {self.reason}. Create locks, files and "
            "connections on first use, keep them out of functions and rows, or pass "
            'executor="threads" or workers=0.'
        )


class WorkerTraceback(Exception):
    """The last cause of an exception from another process: its traceback there, as text."""
