"""Training batches from the files you already have: fast, and the same on every run."""

from batchline import order, vision
from batchline.collation import Pad, collate
from batchline.dataset import Dataset, concat
from batchline.errors import DataError
from batchline.loader import Loader, Report
from batchline.sources.arrays import from_arrays
from batchline.sources.images import read_images
from batchline.sources.indexable import from_dataset
from batchline.tree import DROP

__version__ = "0.1.0"

__all__ = [
    "DROP",
    "DataError",
    "Dataset",
    "Loader",
    "Pad",
    "Report",
    "collate",
    "concat",
    "from_arrays",
    "from_dataset",
    "order",
    "read_images",
    "vision",
]
