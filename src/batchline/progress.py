"""Progress bars for long work: on a terminal only, and on one rank only."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from batchline.errors import printable


@contextmanager
def progress(label: str, total: int | None, delay: float = 1.0) -> Iterator[Callable[[int], None]]:
    """Give a function that counts finished work. The bar appears after `delay` seconds."""
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    is_wanted = is_watched and os.environ.get("RANK", "0") == "0"
    show_at = time.monotonic() + delay
    show: Callable[[int], None] | None = None
    done = 0

    with ExitStack() as stack:

        def advance(count: int) -> None:
            nonlocal done, show
            done += count
            if show is None and is_wanted and time.monotonic() >= show_at:
                show = stack.enter_context(_bar(label, total))
            if show is not None:
                show(done)

        yield advance


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with rich.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda done: bar.update(task, completed=done)
