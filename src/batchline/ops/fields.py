"""Ops that choose and name fields, without looking at any value."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from batchline import checks
from batchline.errors import UsageError
from batchline.ops.base import Fields, Op
from batchline.rng import Draws
from batchline.table import Table
from batchline.tree import Key


@dataclass(frozen=True)
class Select(Op):
    fields: tuple[Key, ...]
    as_tuple: bool = False

    def __post_init__(self) -> None:
        if not self.fields or not all(isinstance(field, Hashable) for field in self.fields):
            raise UsageError(f'select takes names, as in select("a", "b"), not {self.fields!r}.')

    def fields_after(self, fields: Fields) -> Fields:
        for field in self.fields:
            checks.field(field, fields)
        if self.as_tuple:
            return tuple(range(len(self.fields)))
        # A number is a position in tuple rows, and positions are counted afresh.
        return self.fields if all(isinstance(field, str) for field in self.fields) else None

    def apply(self, table: Table, draws: Draws) -> Table:
        for field in self.fields:
            table.require(field)
        if self.as_tuple or table.form is not dict:
            return table.chosen(dict(enumerate(self.fields)), tuple)
        return table.chosen({field: field for field in self.fields}, dict)


@dataclass(frozen=True)
class Rename(Op):
    new_to_old: Mapping[str, Key]

    def fields_after(self, fields: Fields) -> Fields:
        return None if fields is None else tuple(self._sources(fields))

    def apply(self, table: Table, draws: Draws) -> Table:
        for field in self.new_to_old.values():
            table.require(field)
        return table.chosen(self._sources(tuple(table.columns)), dict)

    def _sources(self, fields: tuple[Key, ...]) -> dict[Key, Key]:
        """The old name of each field, by its new name and in the old order."""
        for new, old in self.new_to_old.items():
            checks.field(old, fields)
            if new in fields and new not in self.new_to_old.values():
                raise UsageError(f"Renaming {old!r} would overwrite {new!r}. Select it away first.")
        sources: dict[Key, Key] = {}
        for old in fields:
            renamed: dict[Key, Key] = {new: old for new, o in self.new_to_old.items() if o == old}
            sources.update(renamed or {old: old})
        return sources
