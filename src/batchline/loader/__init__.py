"""The Loader: its schedule, its state, its report, and the hand-over to frameworks."""

from batchline.loader.loader import Loader
from batchline.loader.report import Report

__all__ = ["Loader", "Report"]
