"""The cache: rows stored as they are first read."""

from batchline.cache.node import Cache

__all__ = ["Cache"]
