"""Ops on images. They edit a plan; one kernel carries it out when the batch is written."""

from batchline.vision.blur import GaussianBlur
from batchline.vision.choice import RandomApply, RandomChoice
from batchline.vision.color import ColorJitter, RandomGrayscale, RandomSolarize
from batchline.vision.decoding import Decode, Load
from batchline.vision.erasing import RandomErasing
from batchline.vision.geometry import (
    CenterCrop,
    Crop,
    Pad,
    RandomCrop,
    RandomFlip,
    RandomResize,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from batchline.vision.mixing import CutMix, MixUp
from batchline.vision.output import Layout, Normalize
from batchline.vision.policies import RandAugment, TrivialAugmentWide
from batchline.vision.targets import Boxes, ConvertBoxes, Mask, Size
from batchline.vision.views import Views
from batchline.vision.warp import RandomAffine, RandomRotation

__all__ = [
    "Boxes",
    "CenterCrop",
    "ColorJitter",
    "ConvertBoxes",
    "Crop",
    "CutMix",
    "Decode",
    "GaussianBlur",
    "Layout",
    "Load",
    "Mask",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "Size",
    "TrivialAugmentWide",
    "Views",
]
