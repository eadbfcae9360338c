"""Lightning takes a plain Loader. This mends the checkpoints from which it would skip rows."""

from __future__ import annotations

from typing import Any

import lightning


class ExactResume(lightning.Callback):  # type: ignore[misc]
    """Resume with the very next batch, wherever the checkpoint was saved.

    Lightning restores the loader's state, but then names the epoch from its own counters. Those run
    an epoch ahead, with any loader, in a checkpoint saved at an epoch's start, at its end under
    `max_steps`, or after stopping within it.
    """

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if "loops" not in checkpoint:  # weights only
            return
        loop = checkpoint["loops"]["fit_loop"]
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        if epochs["current"]["started"] > epochs["current"]["processed"]:
            return  # saved within an epoch, and counted as such

        was_cut_short = batches["current"]["ready"] > 0 and not batches["is_last_batch"]
        for counts in epochs["current"], epochs["total"]:
            counts["ready"] = counts["started"]
            counts["processed"] = counts["completed"] = counts["started"] - was_cut_short
        if not was_cut_short:
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
