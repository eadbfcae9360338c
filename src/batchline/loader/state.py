"""The saved state: where a run is, and what it must be resumed on."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from numbers import Integral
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
        raise UsageError(f"A state is the dict from Loader.state_dict(), not {_shown(state)}.")
    if "version" in state and _count(state, "version") > VERSION:
        raise UsageError(f"This state has version {state['version']}. Upgrade batchline for it.")
    if missing := [key for key in ("version", *Cursor._fields, *Run._fields) if key not in state]:
        raise UsageError(
            f"This state lacks {checks.listed(missing)}. Pass the whole of Loader.state_dict()."
        )
    rows = _count(state, "rows")
    epoch, position = _count(state, "epoch"), _count(state, "position", most=rows)
    differences = [
        f"its {key} is {_shown(state[key])} and this loader's is {ours!r}"
        for key, ours in run._asdict().items()
        if not isinstance(state[key], str | Integral) or state[key] != ours
    ]
    if differences and strict:
        raise UsageError(
            f"This state is from another run: {'; '.join(differences)}. Build the loader as it "
            "was, or pass strict=False to go on from the same position anyway."
        )
    return Cursor(epoch, run.rows if position == rows > 0 else min(position, run.rows))


def _shown(value: Any) -> str:
    """A repr that is short, however large or deep the value."""
    return repr(value[:60]) if isinstance(value, str) else reprlib.repr(value)


def _count(state: Mapping[str, Any], key: str, most: int = 2**63 - 1) -> int:
    value = state[key]
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) <= most:
        raise UsageError(
            f"This state is damaged: its {key} is {_shown(value)}, not an integer from 0 to "
            f"{most}. Resume from an earlier checkpoint."
        )
    return int(value)
