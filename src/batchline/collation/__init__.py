"""Collation: from a table to the arrays and lists of a batch."""

from batchline.collation.collator import Collator, collate
from batchline.collation.padding import Pad, filled, masked, with_fields
from batchline.collation.values import as_numpy, column_of, is_array, with_tuples

__all__ = [
    "Collator",
    "Pad",
    "as_numpy",
    "collate",
    "column_of",
    "filled",
    "is_array",
    "masked",
    "with_fields",
    "with_tuples",
]
