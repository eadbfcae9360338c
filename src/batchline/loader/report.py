"""The report: what a loader has done, where the time went, and what to change."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from batchline.errors import DataError, printable
from batchline.executors import Prefetcher
from batchline.loader.advice import advice_for

_ERRORS_KEPT = 1000
_HARMLESS_WAIT = 0.05  # of the run


@dataclass(frozen=True)
class Report:
    """A loader's work so far. Print it.

    Attributes:
        rows: Real rows delivered.
        dropped: Rows left out on purpose, as None or `bl.DROP`.
        errors: Bad rows left out under `max_errors`, up to the latest thousand.
        stages: Seconds of the workers' time in each stage.
        waited: Seconds for which the consumer waited for batches.
        seconds: From the start of the first loop to the latest batch.
        note: Why the executor is not the usual one, if it is not.
        blocked: Of the seconds in `stages`, those in which the worker was not on a CPU.
        start_up: The part of all this that the first batch took. It also pays for imports and for
            starting workers, so `waited_share`, `shares` and `advice` leave it out.
    """

    executor: str
    workers: int
    batches: int
    rows: int
    dropped: int
    errors: Sequence[DataError]
    stages: Mapping[str, float]
    waited: float
    seconds: float
    note: str
    blocked: float = 0.0
    start_up: Report | None = field(default=None, repr=False)

    @property
    def waited_share(self) -> float:
        """The share of the time for which the consumer waited, from 0 to 1."""
        steady = self._steady
        return min(steady.waited / steady.seconds, 1.0) if steady.seconds > 0 else 0.0

    @property
    def shares(self) -> dict[str, float]:
        """Each stage's share of the workers' time, the largest first."""
        stages = +Counter(self._steady.stages)
        return {name: seconds / stages.total() for name, seconds in stages.most_common()}

    @property
    def advice(self) -> list[str]:
        """What to change, if anything."""
        notes = [self.note] if self.note else []
        is_harmless = self.waited_share <= _HARMLESS_WAIT or not self.shares
        return notes if is_harmless else [*notes, *advice_for(self._steady)]

    def since(self, earlier: Report) -> Report:
        """What has happened since an earlier report, such as in the latest epoch."""
        return replace(
            self,
            batches=self.batches - earlier.batches,
            rows=self.rows - earlier.rows,
            dropped=self.dropped - earlier.dropped,
            errors=[error for error in self.errors if error not in earlier.errors],
            stages=dict(Counter(self.stages) - Counter(earlier.stages)),
            waited=self.waited - earlier.waited,
            seconds=self.seconds - earlier.seconds,
            blocked=self.blocked - earlier.blocked,
            start_up=None if earlier.stages else self.start_up,
        )

    def __str__(self) -> str:
        first = f", {self.start_up.waited:.2f} s of it for the first" if self.start_up else ""
        verdict = "The loader keeps up." if self.batches > 1 else "It is too early for advice."
        lines = [
            f"{self.rows:,} rows in {self.batches:,} batches in {self.seconds:.2f} s{first}",
            f"{self.workers} workers ({self.executor}), "
            f"{self.dropped:,} rows dropped, {len(self.errors):,} bad",
            *(str(error).partition("\n")[0] for error in self.errors[:5]),
            f"The loop waited for batches {self.waited_share:.0%} of the time. Time per stage:",
            *(f"  {share:4.0%}  {name}" for name, share in self.shares.items()),
            *(self.advice or [verdict]),
        ]
        return "\n".join(map(printable, lines))

    def _repr_pretty_(self, printer: object, _: bool) -> None:
        printer.text(str(self))  # type: ignore[attr-defined]

    @property
    def _steady(self) -> Report:
        return self.since(self.start_up) if self.start_up and self.batches > 1 else self


_NOTHING = Report("not started", 0, 0, 0, 0, (), {}, 0.0, 0.0, "")


class Tally:
    """The counts behind a report. They outlive the workers."""

    def __init__(self) -> None:
        self.batches = self.rows = self.dropped = 0
        self.errors: deque[DataError] = deque(maxlen=_ERRORS_KEPT)
        self.first = self.latest = 0.0  # by `perf_counter`
        self._retired = _NOTHING

    def retire(self, prefetcher: Prefetcher) -> None:
        """Keep the times of workers that are about to stop."""
        self._retired = self.report(prefetcher)

    def report(self, running: Prefetcher | None) -> Report:
        past = replace(
            self._retired,
            batches=self.batches,
            rows=self.rows,
            dropped=self.dropped,
            errors=list(self.errors),
            seconds=max(self.latest - self.first, 0.0),
        )
        if running is None:
            return past
        waited, stages = running.first or (0.0, {})
        first = replace(_NOTHING, stages=stages, waited=waited, seconds=waited) if stages else None
        # A task's own thread was measured, and stands for those that helped it.
        later = running.stages.total() - sum(stages.values())
        return replace(
            past,
            executor=running.executor.name,
            workers=running.executor.workers,
            note=running.executor.note,
            stages=dict(Counter(past.stages) + running.stages),
            waited=past.waited + running.waited,
            blocked=past.blocked + later * running.blocked / (running.task_seconds or 1),
            start_up=past.start_up or first,
        )
