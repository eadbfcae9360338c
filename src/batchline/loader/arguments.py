"""What the Loader's `shuffle`, `pad` and `collate` stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchline import checks
from batchline.collation import Collator
from batchline.collation.collator import Padding
from batchline.dataset import Dataset
from batchline.errors import UsageError
from batchline.ops.functions import UserFunction
from batchline.order import Order, Sequential, Shuffled
from batchline.task import Assemble, as_rows


def order(shuffle: Any, data: Dataset) -> Order:
    if isinstance(shuffle, Order):
        shuffle.check(data.node)
        return shuffle
    if shuffle not in (True, False):
        raise UsageError(f"shuffle must be True, False or an order from bl.order, not {shuffle!r}.")
    return Shuffled() if shuffle else Sequential()


def collation(
    data: Dataset, pad: Padding, collate: Callable[..., Any] | None
) -> tuple[Assemble, tuple[UserFunction, ...]]:
    """How rows become a batch, and the functions that then apply to it."""
    if collate is None:
        collator = Collator(pad)
        collator.check(data.node.fields)
        return collator, data.batch_functions
    if pad is not None:
        raise UsageError(
            "pad has no effect beside collate. Call bl.collate(rows, pad) in it instead."
        )
    return as_rows, (UserFunction(checks.function("collate", collate)), *data.batch_functions)
