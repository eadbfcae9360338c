"""Parquet files."""

from __future__ import annotations

from collections.abc import Sequence

from batchline import checks
from batchline.dataset import Dataset
from batchline.sources.headers import chosen_columns
from batchline.storage.patterns import Patterns, matching


def read_parquet(
    patterns: Patterns, columns: Sequence[str] | None = None, *, window_mb: int = 256
) -> Dataset:
    """A field for each column. Images saved by Hugging Face `datasets` become lazy images.

    Numbers and lists of numbers are NumPy values of their stored dtype. All else is what pyarrow's
    `to_pylist` gives, and a null is None.

    Args:
        columns: The only columns to read, in this order.
        window_mb: The memory for decoded row groups, in each process. An order that needs more,
            or a full shuffle of all but small files, unpacks them into the cache folder instead.
    """
    checks.installed("pyarrow", "read_parquet", "batchline[arrow]")
    from batchline.sources.parquet.source import Parquet

    window = checks.integer("window_mb", window_mb, 1) << 20
    paths = matching(patterns, ("parquet", "parq", "pq"))
    return Dataset(Parquet(paths, chosen_columns(columns), window))
