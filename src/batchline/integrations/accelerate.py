"""A Loader in an accelerate training loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import GradientState
from accelerate.utils import find_batch_size, recursively_apply, send_to_device

import batchline as bl


class PreparedLoader:
    """What `accelerator.prepare` would make of a DataLoader, except that nothing is sharded twice.

    Batches arrive as tensors on the accelerator's device, and the accelerator is told of an epoch's
    last one, so that `accumulate` ends with it.
    """

    def __init__(self, loader: bl.Loader, accelerator: Accelerator) -> None:
        self.loader = loader
        self.dataset = loader.dataset
        self._device = accelerator.device
        # The accelerator reads these two from the loader that it is iterating.
        self.end_of_dataloader = False
        self.remainder = 0  # where `gather_for_metrics` cuts the last step; 0 for nowhere

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        loader, state = self.loader, GradientState()
        if loader.last == "pad":
            self.remainder = len(loader.dataset) % (loader.batch_size * loader.world_size)
        state._add_dataloader(self)
        try:
            for batch in loader:
                # Looking ahead for the end would put a saved state one batch too far.
                self.end_of_dataloader = loader.step == len(loader)
                yield send_to_device(torch.utils.data.default_convert(batch), self._device)
        finally:
            state._remove_dataloader(self)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)


def gather_rows(accelerator: Accelerator, values: Any, mask: Any = None) -> Any:
    """Every rank's real rows, joined in rank order. All ranks must call it.

    Args:
        values: A tensor [B, ...], or dicts and tuples of them. B may differ between ranks.
        mask: The batch's `batch_mask` [B], if it has one.
    """
    if mask is None:
        mask = torch.ones(find_batch_size(values))
    mask = mask.to(accelerator.device, torch.uint8)
    mask, values = accelerator.gather(accelerator.pad_across_processes((mask, values)))
    return recursively_apply(lambda tensor: tensor[mask.bool()], values)
