"""PyTorch, and the copy to a CUDA device beside the training step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from batchline import checks
from batchline.errors import UsageError
from batchline.loader.frameworks.base import Framework, is_bfloat16, map_arrays, on_host, shareable


class Torch(Framework):
    def __init__(self, device: Any) -> None:
        self._torch = torch = checks.installed("torch", 'to="torch"')
        self._thread: ThreadPoolExecutor | None = None
        try:
            self._device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device={device!r} is not a torch device: {error}") from None
        self._moves = device is not None
        self._is_cuda = self._device.type == "cuda"
        if self._is_cuda and (self._device.index or 0) >= (count := torch.cuda.device_count()):
            raise UsageError(
                f"device={device!r} does not exist: torch sees {count} CUDA devices. "
                "Name one that it sees, or leave device out."
            )

    def tensor(self, array: Any) -> Any:
        tensor = self._shared(array)
        return tensor.to(self._device) if self._moves else tensor

    def send(self, batch: Any) -> Callable[[], Any]:
        # Pinning is a copy, which the training thread should not wait for.
        thread = self._thread = self._thread or ThreadPoolExecutor(1, "batchline")
        if not self._is_cuda:
            return thread.submit(self.convert, batch).result
        copy = thread.submit(self._copy, batch, self._stream)
        return lambda: self._receive(*copy.result())

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)

    @functools.cached_property
    def _stream(self) -> Any:
        """Made on the training thread, whose current device is what a bare "cuda" means."""
        return self._torch.cuda.Stream(self._device)

    def _shared(self, array: Any) -> Any:
        torch = self._torch
        if isinstance(array, torch.Tensor):
            return array
        array = shareable(on_host(array))
        if is_bfloat16(array):
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)

    def _copy(self, batch: Any, stream: Any) -> tuple[Any, Any]:
        """Queue the copies on the side stream, and give the event at their end."""

        def copy(array: Any) -> Any:
            tensor = self._shared(array)
            if not tensor.is_cpu:
                return tensor
            # The device reads the pinned copy, never our buffer, and torch's allocator keeps a
            # pinned block until the stream has passed the transfer.
            return tensor.pin_memory().to(stream.device, non_blocking=True)

        self._torch.cuda.set_device(stream.device)  # or this thread would open a context on GPU 0
        with self._torch.cuda.stream(stream):
            return map_arrays(copy, batch), stream.record_event()

    def _receive(self, batch: Any, copied: Any) -> Any:
        """Make the training stream wait for the copies. The host does not."""
        device = self._stream.device
        training = self._torch.cuda.current_stream(device)
        training.wait_event(copied)

        def adopt(tensor: Any) -> Any:
            tensor = tensor.to(device)
            # Else its memory could take the next copy while a queued kernel has yet to read it.
            tensor.record_stream(training)
            return tensor

        return map_arrays(adopt, batch)
