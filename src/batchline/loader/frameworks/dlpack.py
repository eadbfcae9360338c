"""TensorFlow and Paddle, which take a batch's memory through DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchline import buffers, checks
from batchline.loader.frameworks.base import Framework, is_bfloat16, narrowed, on_host, shareable


class TensorFlow(Framework):
    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._tf = checks.installed("tensorflow", 'to="tensorflow"')

    def tensor(self, array: Any) -> Any:
        tf = self._tf
        if isinstance(array, tf.Tensor):
            return array
        array = on_host(array)
        if array.dtype.kind == "V" or not array.size:  # NumPy exports no bfloat16 or float8
            return tf.constant(array)
        # Kernels abort the process on memory that is not aligned, as a small batch's may not be.
        return tf.experimental.dlpack.from_dlpack(shareable(array, buffers.ALIGNMENT).__dlpack__())


class Paddle(Framework):
    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._paddle = checks.installed("paddle", 'to="paddle"', "paddlepaddle")

    def tensor(self, array: Any) -> Any:
        paddle = self._paddle
        if isinstance(array, paddle.Tensor):
            return array
        array = on_host(array)
        if is_bfloat16(array):
            return paddle.to_tensor(array.view(np.uint16))  # Paddle's name for bfloat16
        if array.dtype.kind == "u" and array.itemsize > 1:
            signed = np.int32 if array.itemsize == 2 else np.int64
            array = narrowed(array, signed, "Paddle cannot compute with uint64.")
        return paddle.utils.dlpack.from_dlpack(shareable(array).__dlpack__())
