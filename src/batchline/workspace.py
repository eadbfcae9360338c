"""What an executor lends to the code that it runs: memory, helpers, a clock and a stop signal.

Columns and ops call the functions below, and work the same inside a worker and outside one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, Protocol, TypeVar

from numpy.typing import DTypeLike, NDArray

from batchline.buffers import Pool

T = TypeVar("T")


class Cancelled(BaseException):
    """Nobody wants this task's result. Not an Exception, so that it is not taken for a bad row."""


class Signal(Protocol):
    def is_set(self) -> bool: ...


@dataclass
class Workspace:
    """One thread's surroundings for one task."""

    pool: Pool
    cancelled: Signal | None = None
    owns_process: bool = True  # no other task runs in this process, so globals may be seeded
    threads: int = 1  # how many may share this task
    recruit: Callable[[Callable[[], Any]], Future[Any]] | None = None
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def run(self, function: Callable[..., T], *args: Any) -> T:
        token = _current.set(self)
        try:
            return function(*args)
        finally:
            _current.reset(token)


_current: ContextVar[Workspace] = ContextVar("workspace")
_no_pool = Pool()
_no_pool.close()


def current() -> Workspace:
    return _current.get(None) or Workspace(_no_pool)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised, aligned array that the caller owns."""
    return (workspace.pool if (workspace := _current.get(None)) else _no_pool).empty(shape, dtype)


def cut(
    flat: NDArray[Any], starts: Sequence[int], shapes: Sequence[tuple[int, ...]]
) -> list[NDArray[Any]]:
    """Batches that are views of one array, and yet each keep only their own memory in use."""
    pool = workspace.pool if (workspace := _current.get(None)) else _no_pool
    return pool.cutter.cut(flat, starts, shapes)


def cancellation() -> Callable[[], bool]:
    """The function that says whether this task was cancelled. For quick loops, fetch it once."""
    workspace = _current.get(None)
    return workspace.cancelled.is_set if workspace and workspace.cancelled else bool


def checkpoint() -> None:
    """Leave the task if it was cancelled. Call this once per row in slow loops."""
    if cancellation()():
        raise Cancelled


def share(function: Callable[[slice], T], rows: int, pieces_per_thread: int = 4) -> list[T]:
    """Call `function` on slices that cover `range(rows)`, with any threads this task may use.

    Rows differ in cost, so smaller pieces let the threads finish together.
    """
    workspace = _current.get(None)
    if workspace is None or workspace.recruit is None or min(workspace.threads, rows) < 2:
        return [function(slice(0, rows))]
    count = min(rows, workspace.threads * pieces_per_thread)
    unclaimed = iter(range(count))
    results: dict[int, T] = {}

    def claim_pieces() -> None:
        for piece in unclaimed:
            results[piece] = function(slice(rows * piece // count, rows * (piece + 1) // count))

    def work() -> dict[str, float]:
        alone = replace(workspace, threads=1, seconds=defaultdict(float))
        alone.run(claim_pieces)
        return alone.seconds

    helpers = [workspace.recruit(work) for _ in range(min(workspace.threads, count) - 1)]
    started = perf_counter()
    try:
        # A helper that has not started by now is not waited for, so sharing cannot deadlock.
        clocks = [work()] + [helper.result() for helper in helpers if not helper.cancel()]
    except CancelledError:
        raise Cancelled from None
    finally:
        for _ in unclaimed:
            pass
    workspace.seconds[_NESTED] += perf_counter() - started
    for clock in clocks:
        for name in clock.keys() - {_NESTED}:
            workspace.seconds[name] += clock[name]
    return [results[piece] for piece in range(count)]


_NESTED = ""  # the key of the seconds that some stage has already counted


class stage:  # noqa: N801 - used like a function, in a `with`
    """Count the time spent in a block under `name`, less that of the stages inside it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._seconds = ws.seconds if (ws := _current.get(None)) else defaultdict(float)

    def __enter__(self) -> None:
        self._counted = self._seconds[_NESTED]
        self._started = perf_counter()

    def __exit__(self, *_: object) -> None:
        own = perf_counter() - self._started - (self._seconds[_NESTED] - self._counted)
        self._seconds[self._name] += own
        self._seconds[_NESTED] += own


def credit(stages: Mapping[str, float]) -> None:
    """Count time that another process has spent on this task, as if in stages nested here."""
    seconds = current().seconds
    for name, spent in stages.items():
        seconds[name] += spent
        seconds[_NESTED] += spent


def stage_seconds() -> dict[str, float]:
    """The time that this task has spent in each stage, on all its threads."""
    return {name: seconds for name, seconds in current().seconds.items() if name != _NESTED}
