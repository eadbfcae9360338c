"""Finished pipelines, written on the public interface alone. Copy one to make it your own."""

from batchline.recipes.images import faces, imagenet

__all__ = ["faces", "imagenet"]
