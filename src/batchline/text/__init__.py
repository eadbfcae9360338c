"""Ops on text."""

from batchline.text.tokenize import Tokenize

__all__ = ["Tokenize"]
