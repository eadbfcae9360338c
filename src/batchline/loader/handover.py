"""The hand-over: from a finished batch to what the training step takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchline import checks, tree
from batchline.collation import as_numpy, is_array
from batchline.collation.collator import Padding
from batchline.errors import UsageError
from batchline.loader.frameworks import FRAMEWORKS, Framework
from batchline.loader.schedule import Schedule
from batchline.task import Result


@dataclass(frozen=True)
class Target:
    """The Loader's `to`, `device` and `local_devices`."""

    to: str
    device: Any
    local_devices: int | None

    def __post_init__(self) -> None:
        checks.one_of("to", self.to, FRAMEWORKS)
        if self.local_devices is not None:
            checks.integer("local_devices", self.local_devices, 1)
        self.framework()

    def framework(self) -> Framework:
        return FRAMEWORKS[self.to](self.device)

    def check(self, schedule: Schedule, position: int) -> None:
        """Refuse an epoch with a batch that could not be divided among the devices."""
        size, parts = schedule.batch_size, self.local_devices
        if parts and size % parts:
            raise UsageError(f"batch_size={size} must be a multiple of local_devices={parts}.")
        reason, remaining = self.needs_full_batches(), schedule.length - position
        if reason and schedule.last == "short" and remaining % schedule.global_size:
            raise UsageError(
                f"{reason} needs full batches, and {remaining} rows at a global batch size of "
                f'{schedule.global_size} end in a short one. Pass last="pad" or last="drop".'
            )
        self.framework().check(parts or size)

    def check_padding(self, pad: Padding) -> None:
        """Refuse shapes that hosts would have to agree on. JAX would hang where they differ."""
        pads = pad.values() if isinstance(pad, Mapping) else [pad] if pad else []
        sizes = [p.to if isinstance(p.to, tuple | list) else [p.to] for p in pads]
        ranks = self.framework().ranks()
        if ranks and ranks.world_size > 1 and any(None in size for size in sizes):
            raise UsageError(
                "Under a sharding over several hosts, each would pad to its own longest row, and "
                "their parts of one array would differ in shape. Give every bl.Pad a `to`."
            )

    def needs_full_batches(self) -> str | None:
        """The argument that does, if any."""
        if self.local_devices:
            return f"local_devices={self.local_devices}"
        return "A sharding" if self.framework().divides_batches else None


class HandOver:
    """Gives each result's batch in the target's form, or None where there is no batch."""

    def __init__(self, target: Target, schedule: Schedule) -> None:
        self._framework = target.framework()
        self._parts = target.local_devices
        self._size = schedule.batch_size
        self._needs_full = None if schedule.last == "pad" else target.needs_full_batches()

    def __call__(self, result: Result) -> Any:
        batch = self._divided(result)
        return None if batch is None else self._framework.convert(batch)

    def send(self, result: Result) -> Callable[[], Any]:
        """Start the transfer, and give the function that ends it."""
        batch = self._divided(result)
        return (lambda: None) if batch is None else self._framework.send(batch)

    def close(self) -> None:
        self._framework.close()

    def _divided(self, result: Result) -> Any:
        if result.batch is None or result.failure:
            return None
        if self._needs_full and result.rows < self._size:
            raise UsageError(
                f"{self._needs_full} needs full batches, but {self._size - result.rows} rows of "
                'this one are dropped or bad. Pass last="pad", which masks them.'
            )
        return tree.map_leaves(self._divide, result.batch) if self._parts else result.batch

    def _divide(self, field: Any) -> Any:
        """[B, ...] as [D, B/D, ...], and a list of B values as D lists."""
        parts = self._parts or 1
        if isinstance(field, list):
            size, odd = divmod(len(field), parts)
            return field if odd else [field[i * size : (i + 1) * size] for i in range(parts)]
        if not (is_array(field) or isinstance(field, np.ndarray)) or not len(field.shape):
            return field
        rows, *rest = field.shape
        if rows % parts:
            raise UsageError(
                f"A field of shape {tuple(field.shape)} cannot be divided among "
                f"local_devices={parts}. Give it a value for each row."
            )
        field = field if hasattr(field, "reshape") else as_numpy(field)  # TensorFlow's has none
        return field.reshape((parts, rows // parts, *rest))
