"""What every op is."""

from __future__ import annotations

from abc import ABC, abstractmethod

from batchline import workspace
from batchline.rng import Draws
from batchline.table import Table
from batchline.tree import Key

Fields = tuple[Key, ...] | None  # None: not known until a row is read


class Op(ABC):
    """A step from a table to a table, written as a frozen dataclass.

    No row's result may depend on its neighbours: the same rows arrive in different company with
    different workers. An op just raises; the task finds out which row was to blame.
    """

    @abstractmethod
    def apply(self, table: Table, draws: Draws) -> Table:
        """Transform one or more rows. `draws` has a row for each."""

    def fields_after(self, fields: Fields) -> Fields:
        """The fields that this op leaves. It refuses here those that it cannot work on."""
        return None

    def files(self, table: Table) -> list[str]:
        """The files that this op opens for these rows. Stored results are keyed on their stamps."""
        return []

    @property
    def is_random(self) -> bool:
        return False

    @property
    def name(self) -> str:
        return type(self).__name__


def applied(op: Op, table: Table, draws: Draws) -> Table:
    """Apply an op and time it. `draws` has a row for each slot."""
    if not len(table):
        return table
    with workspace.stage(op.name):
        return op.apply(table, draws.take(table.slots))
