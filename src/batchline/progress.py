"""Progress bars for long work: on a terminal only, and on one rank only."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from batchline.errors import printable

T = TypeVar("T")

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "PADDLE_TRAINER_ID", "OMPI_COMM_WORLD_RANK")
_LABEL_WIDTH = 40
_FRAME_SECONDS = 0.1

_turn = threading.Lock()  # a terminal has room for one bar at a time


@contextmanager
def progress(
    label: str, total: int | None, delay: float = 1.0, unit: Literal["", "bytes"] = ""
) -> Iterator[Callable[[int], None]]:
    """Give a function that counts finished work. The bar appears after `delay` seconds.

    A thread of its own draws it, so it also shows during one long step, and counting is cheap.
    """
    done, finished = 0, threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        done += count

    def draw() -> None:
        while not finished.wait(delay or _FRAME_SECONDS):
            if _turn.acquire(blocking=False):
                try:
                    with _bar(unit) as bar:
                        task = bar.add_task(_shortened(printable(label)), total=total)
                        while not finished.is_set():
                            bar.update(task, completed=done, refresh=True)
                            finished.wait(_FRAME_SECONDS)
                finally:
                    _turn.release()

    painter = threading.Thread(target=draw, name="batchline-progress", daemon=True)
    if is_drawn := _is_watched():
        painter.start()
    try:
        yield advance
    finally:
        finished.set()
        if is_drawn and painter is not threading.current_thread():
            painter.join()


def tracked(items: Collection[T], label: str) -> Iterator[T]:
    """The items, under a bar that counts them."""
    with progress(label, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def _is_watched() -> bool:
    """Whether this is the one process of a job that draws on a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        return False
    processes = sys.modules.get("multiprocessing")
    if processes and processes.current_process().name == "batchline":
        return False  # a worker, which knows neither its rank nor what the others draw
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return not torch.get_rank()
    if jax and jax.distributed.is_initialized():
        return not jax.process_index()
    return all(os.environ.get(name, "0") in ("", "0") for name in _RANK_VARIABLES)


def _shortened(label: str) -> str:
    """A label's start says what is done, and a path's end says to what."""
    return label if len(label) <= _LABEL_WIDTH else f"{label[:12]}…{label[13 - _LABEL_WIDTH :]}"


def _bar(unit: str) -> Any:
    from rich import progress as rich
    from rich.console import Console

    return rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.FileSizeColumn() if unit else rich.MofNCompleteColumn(),
        rich.TimeElapsedColumn(),
        rich.TimeRemainingColumn(compact=True),
        console=Console(stderr=True, emoji=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
