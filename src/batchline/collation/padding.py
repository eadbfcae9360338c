"""Padding: rows to one shape, and short batches to full size."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from batchline import checks, tree, workspace
from batchline.collation.values import Mismatch, as_numpy, is_array
from batchline.collation.writing import written
from batchline.columns import Array, Dense, Ragged
from batchline.errors import UsageError
from batchline.rng import Rows

BATCH_MASK = "batch_mask"


@dataclass(frozen=True)
class Pad:
    """How to bring a field's rows to one shape. Padding goes at the end of each axis.

    Args:
        axis: An axis of a row (the batch axis does not count), a tuple of axes, or "all".
        to: The size to pad to, or one per axis. None is the batch's largest. A longer row is an
            error, never cut.
        value: What to pad with.
        lengths: The name of a field to add, int64 [B] for one axis and [B, axes] otherwise.
        mask: The name of a field to add, [B, *padded sizes], true where the row is real.
        mask_dtype: That field's dtype.
    """

    axis: int | tuple[int, ...] | str = -1
    to: int | tuple[int | None, ...] | None = None
    value: Any = 0
    lengths: str | None = None
    mask: str | None = None
    mask_dtype: Any = "bool"

    def __post_init__(self) -> None:
        axes, sizes = _as_tuple(self.axis), _as_tuple(self.to)
        for axis in () if self.axis == "all" else axes:
            checks.integer('axis, if not "all",', axis, None)
        for size in sizes:
            checks.integer("to", 0 if size is None else size)
        if self.axis != "all" and len(sizes) not in (1, len(axes)):
            raise UsageError(
                f"to={self.to} must give one size, or one for each of axis={self.axis}."
            )
        if np.ndim(self.value) or np.asarray(self.value).dtype.kind not in "biufc":
            raise UsageError(f"value must be a number, not {self.value!r}.")
        for argument, name in ("lengths", self.lengths), ("mask", self.mask):
            if not isinstance(name, str | None):
                raise UsageError(f"{argument} must be the name of a field to add, not {name!r}.")
        if self.lengths is not None and self.lengths == self.mask:
            raise UsageError(f"lengths and mask need different names; both are {self.mask!r}.")
        try:
            np.dtype(self.mask_dtype)
        except TypeError:
            raise UsageError(f"mask_dtype must be a dtype, not {self.mask_dtype!r}.") from None

    def axes(self, rank: int) -> list[int]:
        axes = range(rank) if self.axis == "all" else _as_tuple(self.axis)
        inside = {axis % rank: None for axis in axes if -rank <= axis < rank}
        if len(inside) < len(axes) or len(_as_tuple(self.to)) not in (1, len(axes)):
            raise UsageError(
                f"{self} does not fit rows with {rank} axes (not counting the batch's)."
            )
        return list(inside)

    def shapes(self, shapes: Rows, bounds: Sequence[int]) -> Rows:
        """The shape that each batch's rows are padded to, given the shapes of all rows."""
        padded: Rows = np.maximum.reduceat(shapes, bounds[:-1])
        axes, sizes = self.axes(shapes.shape[1]), _as_tuple(self.to)
        for axis, size in zip(axes, sizes * len(axes), strict=False):
            if size is not None:
                if (longest := padded[:, axis].max()) > size:
                    problem = f"has length {longest} on axis {axis}, more than Pad's to={size}"
                    remedy = "Raise `to`, or shorten or filter out such rows."
                    raise Mismatch(int(shapes[:, axis].argmax()), problem, remedy)
                padded[:, axis] = size
        return padded

    def fill(self, dtype: np.dtype[Any]) -> Any:
        with np.errstate(all="ignore"):
            fill = np.asarray(self.value).astype(dtype)[()]
        overflows = dtype.kind == "f" and np.isinf(fill) and np.isfinite(self.value)
        if overflows or (dtype.kind in "biu" and fill.item() != self.value):
            raise UsageError(f"Pad's value={self.value} does not fit {dtype}. Widen the field.")
        return fill

    def added_fields(
        self, shapes: Rows, padded: Rows, bounds: Sequence[int]
    ) -> dict[str, list[Array]]:
        """The lengths and the mask of each batch, where they are asked for."""
        axes = self.axes(shapes.shape[1])
        lengths, added = shapes[:, axes], {}
        if self.lengths is not None:
            whole = _owned(lengths[:, 0] if isinstance(self.axis, Integral) else lengths)
            added[self.lengths] = [whole[start:stop] for start, stop in itertools.pairwise(bounds)]
        if self.mask is not None:
            added[self.mask] = written(_ones(lengths, self.mask_dtype), bounds, padded[:, axes])
        return added


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _owned(array: Array) -> Array:
    out = workspace.empty(array.shape, array.dtype)
    out[...] = array
    return out


def _ones(shapes: Rows, dtype: Any) -> Ragged:
    """A column of ones in these shapes. Padded with zeros, it is a mask."""
    if shapes.shape[1] == 1:
        lengths = shapes[:, 0]
        return Ragged.cut(np.ones(lengths.max(), dtype), np.zeros_like(lengths), lengths)
    one = np.ones((), dtype)
    return Ragged.of([np.broadcast_to(one, shape) for shape in shapes.tolist()])


def with_fields(batch: Any, rows: int) -> Any:
    """A batch like `[images, labels]` as the tuple that it stands for, not as a list of rows."""
    arrays = [field for field in batch if is_array(field)] if type(batch) is list else []
    is_fields = arrays and all(tuple(array.shape[:1]) == (rows,) for array in arrays)
    return tuple(batch) if is_fields and len(batch) > 1 else batch


def masked(batch: Any, rows: int) -> Any:
    """The batch with a `batch_mask` that is true for each of its rows, unless it has one."""
    if isinstance(batch, Mapping) and BATCH_MASK in batch:
        return batch
    return tree.extended(batch, BATCH_MASK, _owned(np.ones(rows, bool)))


def filled(batch: Any, rows: int, keep: int, size: int) -> Any:
    """The first `keep` of a batch's `rows` rows, then zeros (None in lists) up to `size`."""

    def fill(field: Any) -> Any:
        if isinstance(field, list):
            if len(field) == rows:
                return field[:keep] + [None] * (size - keep)
            return [filled(item, rows, keep, size) for item in field]  # such as several views
        has_shape = is_array(field) or isinstance(field, np.ndarray)
        if not has_shape or tuple(field.shape[:1]) != (rows,):
            return field
        if not is_array(field):
            blank = None if field.dtype == object else ""
            blanks = np.full((size - keep, *field.shape[1:]), blank, field.dtype)
            return np.concatenate([field[:keep], blanks])
        if hasattr(field, "new_zeros"):  # a torch tensor stays one, as it does in full batches
            tensor = field.new_zeros((size, *field.shape[1:]))
            tensor[:keep] = field[:keep]
            return tensor
        column = Dense(as_numpy(field)[:keep])
        out = workspace.empty((size, *field.shape[1:]), column.dtype)
        column.write(out)
        return out

    return batch if rows == keep == size else tree.map_leaves(fill, batch)
