"""Finished pipelines, written on the public interface alone. Copy one to make it your own."""

from batchline.recipes.images import faces, imagenet
from batchline.recipes.latents import latents
from batchline.recipes.layouts import LAYOUT_LABELS, layouts
from batchline.recipes.motions import collate_motions, motions
from batchline.recipes.scenic import layout_splits

__all__ = [
    "LAYOUT_LABELS",
    "collate_motions",
    "faces",
    "imagenet",
    "latents",
    "layout_splits",
    "layouts",
    "motions",
]
