"""Handing finished batches to a framework."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from batchline import checks, tree

FRAMEWORKS = ("numpy", "torch")


def hand_over(to: str) -> Callable[[Any], Any]:
    """The function that turns a batch's arrays into the framework's, without copying them."""
    if checks.one_of("to", to, FRAMEWORKS) == "numpy":
        return _unchanged
    checks.installed("torch", 'to="torch"')
    return functools.partial(tree.map_leaves, _torch_tensor)


def _unchanged(batch: Any) -> Any:
    return batch


def _torch_tensor(value: Any) -> Any:
    import torch

    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    if not (value.flags.c_contiguous and value.flags.writeable and value.dtype.isnative):
        value = np.array(value, value.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(value)
