"""Ops: steps from a table to a table."""

from batchline.ops.base import Fields, Op, applied

__all__ = ["Fields", "Op", "applied"]
