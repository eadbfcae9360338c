"""A Loader as the data of Keras 3's `fit`, `evaluate` and `predict`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

import batchline as bl

Fields = str | Sequence[str] | None


class KerasDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Each pass that Keras completes is an epoch of the loader, on any backend.

    The loader decides the order, so `fit`'s `shuffle` has no effect. Under `last="pad"` the mask is
    the sample weight, unless there is another one: that is zero in padding rows already.

    Args:
        x, y, sample_weight: The name of a field, or several names for a dict of those fields.
            Leave them out if batches are tuples already: (x,), (x, y) or (x, y, sample_weight).
    """

    def __init__(
        self, loader: bl.Loader, x: Fields = None, y: Fields = None, sample_weight: Fields = None
    ) -> None:
        super().__init__()
        if not isinstance(loader, bl.Loader):
            raise ValueError(f"KerasDataset needs a bl.Loader, not a {type(loader).__name__}.")
        if x is None and (y, sample_weight) != (None, None):
            raise ValueError("Name the input's field with x= as well.")
        self.loader = loader
        self._fields = x, y, sample_weight
        self._batches: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self.loader)

    @property
    def num_batches(self) -> int:
        # Keras gives no other sign of starting a pass: its epoch hooks also run within one, under
        # `steps_per_epoch`. It abandons a pass that it only read for shapes, so replay that epoch.
        self._check_sharding()
        if self._batches is not None and self.loader.step < len(self):
            self.loader.set_epoch(self.loader.epoch)
        self._batches = None
        return len(self)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """The next batch, whatever the index: Keras shuffles those, which would defeat prefetch."""
        if self._batches is None:
            self._batches = iter(self.loader)
        if (batch := next(self._batches, None)) is None:
            raise ValueError(
                f"Keras expects {len(self)} batches in each epoch, and the loader had fewer. "
                'Where whole batches are dropped use data.filter or last="pad", and resume with '
                "set_epoch rather than from a state within an epoch."
            )
        parts, mask = self._parts(batch)
        if mask is None or len(parts) != 2:
            return parts
        # Keras lines weights up with a loss's last axes, so [B] would miss a loss of [B, T].
        weights = keras.tree.map_structure(lambda y: mask[(..., *[None] * (y.ndim - 1))], parts[1])
        return (*parts, weights)

    def _parts(self, batch: Any) -> tuple[tuple[Any, ...], Any]:
        """The batch as (x,), (x, y) or (x, y, sample_weight), and its mask or None."""
        is_padded = self.loader.last == "pad"
        if isinstance(batch, Mapping) != (self._fields[0] is not None):
            raise ValueError(
                "Name the fields of dict batches, and of no others, as in "
                'KerasDataset(loader, x="image", y="label").'
            )
        if isinstance(batch, Mapping):
            x, y, weight = (_picked(batch, names) for names in self._fields)
            parts = keras.utils.pack_x_y_sample_weight(x, y, weight)
            parts = parts if isinstance(parts, tuple) else (parts,)
            return parts, batch["batch_mask"] if is_padded else None
        parts = batch if isinstance(batch, tuple) else (batch,)
        return (parts[:-1], parts[-1]) if is_padded else (parts, None)

    def _check_sharding(self) -> None:
        distribution = keras.distribution.distribution()
        if getattr(distribution, "auto_shard_dataset", False) and (
            self.loader.world_size > 1 or getattr(distribution, "num_data_shards", 1) > 1
        ):
            raise ValueError(
                "The Loader shards rows among processes, so Keras must not shard them again. "
                "Build the distribution with auto_shard_dataset=False."
            )


def _picked(batch: Mapping[str, Any], names: Fields) -> Any:
    if names is None:
        return None
    for name in [names] if isinstance(names, str) else names:
        if name not in batch:
            raise KeyError(f"There is no field {name!r}. The fields are {list(batch)}.")
    return batch[names] if isinstance(names, str) else {name: batch[name] for name in names}
