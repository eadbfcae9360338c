"""What every executor is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future

from batchline.task import Outcome, Span


class Executor(ABC):
    """Runs tasks of one job. Which executor does so never changes a batch."""

    name: str
    workers: int

    @abstractmethod
    def submit(self, epoch: int, spans: Sequence[Span], workers: int) -> Future[Outcome]:
        """Start `task.run`, which up to `workers` workers may share."""

    @abstractmethod
    def abandon(self) -> None:
        """Stop the tasks submitted so far, without waiting."""

    @abstractmethod
    def close(self) -> None:
        """Stop the workers. A finalizer may call this, from any thread."""
