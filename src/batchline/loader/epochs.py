"""Epochs: what has been delivered, where the next loop starts, and which loop may go on."""

from __future__ import annotations

from batchline.loader.schedule import Schedule
from batchline.loader.state import Cursor


class Epochs:
    """A loader's place in its run. It moves when a batch is delivered, never when one is made.

    Attributes:
        cursor: What a saved state says.
        running: The ticket of the one loop that may go on, if any.
    """

    def __init__(self) -> None:
        self.cursor = Cursor(0, 0)
        self.running: int | None = None
        self._chosen: Cursor | None = None  # the next loop's start, where no loaded state decides
        self._loaded: Cursor | None = None  # until a loop takes it up
        self._tickets = 0
        self._newest_claim = 0

    def next_start(self, schedule: Schedule) -> Cursor:
        if self._chosen:
            return self._chosen
        epoch, position = self.cursor
        return Cursor(epoch + 1, 0) if position and not schedule.steps(position) else self.cursor

    def choose(self, epoch: int) -> None:
        """Make the next loop this epoch, without rewinding a loaded state or a running loop."""
        loaded = self._loaded
        self._chosen = loaded if loaded and loaded.epoch == epoch else Cursor(epoch, 0)
        if self.running is None or epoch != self.cursor.epoch:
            self.cursor = self._chosen

    def load(self, cursor: Cursor) -> None:
        self.cursor = self._loaded = cursor
        self._chosen = self.running = None

    def ticket(self) -> int:
        """A number for a new loop, which has claimed nothing yet."""
        self._tickets += 1
        return self._tickets

    def claim(self, ticket: int, schedule: Schedule) -> Cursor:
        """Start a loop, and say where. All older loops become stale."""
        if ticket < self._newest_claim:
            raise stale()
        self.cursor, self._loaded = self.next_start(schedule), None
        self._chosen = Cursor(self.cursor.epoch + 1, 0)
        self.running = self._newest_claim = ticket
        return self.cursor


def stale() -> RuntimeError:
    return RuntimeError(
        "This iterator is stale: the loader has since started another loop or loaded a state. "
        "Use one loop at a time, or a loader for each."
    )
