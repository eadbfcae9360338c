"""Aligned memory for batches, used again only after its last view is gone."""

from __future__ import annotations

import ctypes
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.pieces import Cutter

ALIGNMENT = 64  # JAX copies, and TensorFlow's DLPack aborts, below this
_IDLE_BYTES = 256 << 20
_IDLE_LARGEST = 3  # room for this many of the largest besides, so that huge batches are pooled too
_IDLE_CLAIMS = 512  # a buffer that is passed over this often has a size that is no longer wanted

Bytes = NDArray[np.uint8]


def aligned(size: int) -> Bytes:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % ALIGNMENT  # the quickest way
    return raw[start : start + size]


class Pool:
    """Spares large arrays the page faults of fresh memory.

    A buffer comes back from a finalizer, which may run on any thread at any allocation. So there
    is no lock: a buffer belongs to whoever pops it from `_idle`.
    """

    pooled_from = 128 << 10  # malloc recycles smaller blocks itself

    def __init__(self) -> None:
        self.cutter = Cutter()
        self._idle: dict[int, tuple[Bytes, int]] = {}  # each with `_claims` at its release
        self._claims = 0
        self._is_open = True

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Like `np.empty`."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < self.pooled_from or not self._is_open:
            return np.ndarray(shape, dtype, aligned(size))
        raw = self._claim(size)
        # NumPy points a view's base at the first owner that is not an array. Behind a memoryview,
        # that is `owner`, so it lives exactly as long as any view does.
        owner = np.frombuffer(raw.data, dtype, math.prod(shape))
        weakref.finalize(owner, self._release, raw).atexit = False
        return owner.reshape(shape)

    def close(self) -> None:
        """Free idle buffers, and from now on every buffer that comes back."""
        self._is_open = False
        self._idle.clear()
        self.cutter.close()

    def _claim(self, size: int) -> Bytes:
        self._claims += 1
        for key, (raw, _) in reversed(self._idle.copy().items()):  # the newest may be in cache
            if size <= raw.size <= size * 1.5 and self._idle.pop(key, None) is not None:
                return raw
        step = 1 << (size.bit_length() - 4)  # round up, so that batches of varying size fit
        return self._allocate(-(-size // step) * step)

    def _allocate(self, size: int) -> Bytes:
        return aligned(size)

    def _release(self, raw: Bytes) -> None:
        if not self._is_open:
            return
        self._idle[id(raw)] = raw, self._claims
        idle = list(self._idle.copy().items())
        sizes = [buffer.size for _, (buffer, _) in idle]
        excess = sum(sizes) - _IDLE_BYTES - _IDLE_LARGEST * max(sizes, default=0)
        for key, (oldest, since) in idle:
            if excess <= 0 and self._claims - since < _IDLE_CLAIMS:
                break
            self._idle.pop(key, None)
            excess -= oldest.size
