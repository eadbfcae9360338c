"""Text tables with a header line: CSV and TSV."""

from __future__ import annotations

from collections.abc import Sequence

from batchline import checks
from batchline.dataset import Dataset
from batchline.errors import UsageError
from batchline.sources.headers import chosen_columns
from batchline.storage.compression import with_suffixes
from batchline.storage.patterns import Patterns, matching


def read_csv(
    patterns: Patterns, columns: Sequence[str] | None = None, delimiter: str | None = None
) -> Dataset:
    """A field for each column of UTF-8 files whose first line names them.

    A column is int64, float64 or bool if every value in it is one, and an empty cell is then None.
    Any other column is text as written, so ids such as 007 keep their zeros.

    Args:
        columns: The only columns to keep, in this order.
        delimiter: By default a comma, or a tab for `.tsv` files, in which quotes are plain text.
    """
    is_character = isinstance(delimiter, str) and len(delimiter.encode()) == 1
    if delimiter is not None and (not is_character or delimiter in '"\r\n\0'):
        raise UsageError(f'delimiter must be one ASCII character, such as ";", not {delimiter!r}.')
    checks.installed("pyarrow", "read_csv", "batchline[arrow]")
    from batchline.sources.csv.source import Csv

    paths = matching(patterns, with_suffixes("csv", "tsv"))
    return Dataset(Csv(paths, chosen_columns(columns), delimiter))
