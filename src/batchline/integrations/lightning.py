"""Lightning takes a plain Loader. This mends the checkpoints from which it would skip rows.

Lightning restores the loader's state, but then names the epoch from its own counters. Those run an
epoch ahead, with any loader, in a checkpoint saved at an epoch's start, at its end under
`max_steps`, or after stopping within it.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from typing import Any

_STATE_KEYS = {"version", "epoch", "position", "rows", "dataset", "seed", "order"}


def _callback(package: str) -> Any:
    class ExactResume(importlib.import_module(package).Callback):  # type: ignore[misc]
        def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: Any) -> None:
            loop = checkpoint.get("loops", {}).get("fit_loop", {})
            if any(map(_is_loaders, loop.get("state_dict", {}).get("combined_loader", []))):
                _mend(loop)

        def __reduce__(self) -> tuple[Any, ...]:  # the spawning strategies pickle their Trainer
            return _callback, (package,)

    return ExactResume()


# Entry points, which every Trainer calls. Lightning is published under both names.
for_lightning = functools.partial(_callback, "lightning.pytorch")
for_pytorch_lightning = functools.partial(_callback, "pytorch_lightning")


def _is_loaders(state: Any) -> bool:
    return isinstance(state, Mapping) and state.keys() >= _STATE_KEYS


def _mend(loop: dict[str, Any]) -> None:
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if epochs["current"]["started"] > epochs["current"]["processed"]:
        return  # saved within an epoch, and counted as such

    was_cut_short = batches["current"]["ready"] > 0 and not batches["is_last_batch"]
    for counts in epochs["current"], epochs["total"]:
        counts["ready"] = counts["started"]
        counts["processed"] = counts["completed"] = counts["started"] - was_cut_short
    if not was_cut_short:
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
