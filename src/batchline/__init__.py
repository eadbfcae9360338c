"""Training batches from the files you already have: fast, and the same on every run."""

from batchline import order, text, vision
from batchline.collation import Pad, collate
from batchline.dataset import Dataset, concat
from batchline.drawing import show
from batchline.errors import DataError
from batchline.loader import Loader, Report
from batchline.sources.arrays import from_arrays
from batchline.sources.csv import read_csv
from batchline.sources.images import read_images
from batchline.sources.indexable import from_dataset
from batchline.sources.lines import read_lines
from batchline.sources.lmdb import read_lmdb
from batchline.sources.npy import read_npy
from batchline.sources.parquet import read_parquet
from batchline.sources.tfrecord import Feature, read_tfrecord
from batchline.sources.webdataset import read_webdataset
from batchline.tree import DROP
from batchline.writers.lmdb import write_lmdb
from batchline.writers.tfrecord import write_tfrecord

__version__ = "0.1.0"

__all__ = [
    "DROP",
    "DataError",
    "Dataset",
    "Feature",
    "Loader",
    "Pad",
    "Report",
    "collate",
    "concat",
    "from_arrays",
    "from_dataset",
    "order",
    "read_csv",
    "read_images",
    "read_lines",
    "read_lmdb",
    "read_npy",
    "read_parquet",
    "read_tfrecord",
    "read_webdataset",
    "show",
    "text",
    "vision",
    "write_lmdb",
    "write_tfrecord",
]
