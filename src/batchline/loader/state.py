"""The saved state: where a run is, and what it must be resumed on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from batchline import checks
from batchline.errors import UsageError

VERSION = 1


class Cursor(NamedTuple):
    epoch: int
    position: int  # the global rows delivered in it


class Run(NamedTuple):
    """What gives a cursor its meaning."""

    rows: int
    dataset: str
    seed: int
    order: str


def dump(cursor: Cursor, run: Run) -> dict[str, Any]:
    return {"version": VERSION, **cursor._asdict(), **run._asdict()}


def load(state: Any, run: Run, strict: bool) -> Cursor:
    if not isinstance(state, Mapping):
        raise UsageError(f"A state is the dict from Loader.state_dict(), not {state!r:.60}.")
    if missing := [key for key in ("version", *Cursor._fields, *Run._fields) if key not in state]:
        raise UsageError(
            f"This state lacks {checks.listed(missing)}. Pass the whole of Loader.state_dict()."
        )
    if checks.integer("The state's version", state["version"], 1) > VERSION:
        raise UsageError(f"This state has version {state['version']}. Upgrade batchline for it.")
    epoch, position, rows = (
        checks.integer(f"The state's {key}", state[key]) for key in ("epoch", "position", "rows")
    )
    if position > rows:
        raise UsageError(f"This state is damaged: its position, {position}, is past {rows}.")
    differences = [
        f"its {key} is {state[key]!r} and this loader's is {ours!r}"
        for key, ours in run._asdict().items()
        if state[key] != ours
    ]
    if differences and strict:
        raise UsageError(
            f"This state is from another run: {'; '.join(differences)}. Build the loader as it "
            "was, or pass strict=False to go on from the same position anyway."
        )
    return Cursor(epoch, run.rows if position == rows > 0 else min(position, run.rows))
