"""Loaders as the datasets of a Hugging Face Trainer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from accelerate.utils import recursively_apply

import batchline as bl
from batchline.integrations.accelerate import PreparedLoader, gather_rows


class LoaderMixin:
    """Lets a Trainer take a Loader wherever it takes a dataset. List it before the Trainer class.

    The loader's state is saved in each checkpoint, and evaluation counts each row once.
    """

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.add_callback(LoaderCheckpoint())

    def get_train_dataloader(self: Any) -> Any:
        if not isinstance(self.train_dataset, bl.Loader):
            return super().get_train_dataloader()  # type: ignore[misc]
        if self.train_dataset.last == "pad":
            raise ValueError('A Trainer would train on padding. Use last="short" or last="drop".')
        return _Inputs(self.train_dataset, self)

    def _init_training_state(self: Any, *args: Any, **kwargs: Any) -> tuple[int, int]:
        """The epochs and batches that are done. The Trainer would guess them from its step."""
        guess = super()._init_training_state(*args, **kwargs)  # type: ignore[misc]
        loader, is_resumed = self.train_dataset, self.state.global_step > 0
        if not isinstance(loader, bl.Loader) or not is_resumed or self.args.ignore_data_skip:
            return guess
        if (saved := self.state.stateful_callbacks.get(LoaderCheckpoint.__name__)) is None:
            raise ValueError(
                "This checkpoint was not trained from a Loader. "
                "Set ignore_data_skip=True to begin its epoch again."
            )
        loader.load_state_dict(saved)
        if saved["position"] == saved["rows"]:
            return loader.epoch + 1, 0
        # Round down: the Trainer copes with an epoch that ends early, but cuts one that runs on.
        batches = saved["position"] // (loader.batch_size * loader.world_size)
        return loader.epoch, batches - batches % self.args.gradient_accumulation_steps

    def get_resumed_dataloader(self: Any, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _Inputs):
            return dataloader  # its state is loaded, so there is nothing to skip
        return super().get_resumed_dataloader(dataloader, num_batches)  # type: ignore[misc]

    def get_eval_dataloader(self: Any, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if isinstance(data, bl.Loader):
            return _Inputs(data, self)
        return super().get_eval_dataloader(eval_dataset)  # type: ignore[misc]

    def get_test_dataloader(self: Any, test_dataset: Any) -> Any:
        if isinstance(test_dataset, bl.Loader):
            return _Inputs(test_dataset, self)
        return super().get_test_dataloader(test_dataset)  # type: ignore[misc]

    def evaluation_loop(self: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.gather_function, self.args.average_tokens_across_devices
        if isinstance(dataloader, _Inputs):
            dataloader.set_epoch(0)  # every evaluation sees the same batches
            self.gather_function = dataloader.gather
            # Each rank's loss must be its own rows' mean, since it is weighted by their number.
            self.args.average_tokens_across_devices = False
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)  # type: ignore[misc]
        finally:
            self.gather_function, self.args.average_tokens_across_devices = before


class Trainer(LoaderMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, for Loaders."""


class LoaderCheckpoint(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps the training loader's state in trainer_state.json. The mixin adds it."""

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if isinstance(inputs := objects["train_dataloader"], _Inputs):
            state.stateful_callbacks[LoaderCheckpoint.__name__] = inputs.loader.state_dict()


class _Inputs(PreparedLoader):
    """A loader's batches as a model's keyword arguments, without their padding rows."""

    def __init__(self, loader: bl.Loader, trainer: Any) -> None:
        super().__init__(loader, trainer.accelerator)
        replicas = trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size()
        if loader.world_size != (ranks := trainer.args.world_size // replicas):
            raise ValueError(
                f"The Loader has world_size={loader.world_size}, but the Trainer has {ranks} "
                "data-parallel ranks. Give the Loader the data-parallel rank and world_size."
            )
        trainer._set_signature_columns_if_needed()
        self._used = trainer._signature_columns if trainer.args.remove_unused_columns else None
        self._accelerator = trainer.accelerator
        self._is_real = True  # whether the latest batch has real rows
        self._rows = 0  # how many rows the model was given

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in super().__iter__():
            if not isinstance(batch, Mapping):
                raise ValueError(
                    f"A Trainer needs batches that are dicts, not {type(batch).__name__}. "
                    "Name the fields with data.map or data.map_batch."
                )
            inputs = {k: v for k, v in batch.items() if self._used is None or k in self._used}
            if "label" in inputs and "labels" not in inputs:  # as the default collator does
                inputs["labels"] = inputs.pop("label")
            if self.loader.last == "pad":
                inputs.pop("batch_mask", None)
                rows = batch["batch_mask"].nonzero().flatten().tolist()
                self._is_real = bool(rows)
                # A rank with no row still runs the model, which may hold collectives.
                inputs = _taken(inputs, rows or [0])
            self._rows = transformers.trainer_pt_utils.find_batch_size(inputs)
            yield inputs

    def gather(self, values: Any) -> Any:
        """Join the ranks' values for the real rows of the latest batch."""
        rows = torch.arange(self._rows)
        # The loss comes repeated args.eval_batch_size times, and other losses only once.
        values = recursively_apply(torch.atleast_1d, values)
        values = recursively_apply(lambda tensor: tensor[rows % len(tensor)], values)
        return gather_rows(self._accelerator, values, torch.full_like(rows, self._is_real))


def _taken(value: Any, rows: list[int]) -> Any:
    if isinstance(value, Mapping):
        return {key: _taken(item, rows) for key, item in value.items()}
    return [value[row] for row in rows] if isinstance(value, list) else value[rows]
