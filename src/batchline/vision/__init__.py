"""Ops on images. They edit a plan; one kernel carries it out when the batch is written."""

from batchline.vision.decoding import Decode
from batchline.vision.geometry import (
    CenterCrop,
    Crop,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from batchline.vision.output import Layout, Normalize

__all__ = [
    "CenterCrop",
    "Crop",
    "Decode",
    "Layout",
    "Normalize",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
]
