"""The report: what a loader has done, and where the time went."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from batchline.errors import DataError, printable
from batchline.executors import Prefetcher

_ERRORS_KEPT = 1000


@dataclass(frozen=True)
class Report:
    """A loader's work so far.

    Attributes:
        rows: Real rows delivered.
        dropped: Rows left out on purpose, as None or `bl.DROP`.
        errors: Bad rows left out under `max_errors`, up to the latest thousand.
        stages: Seconds of the workers' time in each stage.
        waited: Seconds for which the consumer waited for batches.
    """

    executor: str
    workers: int
    batches: int
    rows: int
    dropped: int
    errors: Sequence[DataError]
    stages: Mapping[str, float]
    waited: float

    def __str__(self) -> str:
        total = sum(self.stages.values()) or 1
        slowest = sorted(self.stages.items(), key=lambda stage: -stage[1])
        lines = [
            f"{self.rows:,} rows in {self.batches:,} batches",
            f"{self.workers} workers ({self.executor})",
            f"{self.dropped:,} dropped, {len(self.errors):,} bad; waited {self.waited:.2f} s",
            *(f"  {seconds / total:4.0%}  {printable(name)}" for name, seconds in slowest),
            *(str(error).partition("\n")[0] for error in self.errors[:5]),
        ]
        return "\n".join(lines)


_NOT_STARTED = Report("not started", 0, 0, 0, 0, (), {}, 0.0)


@dataclass(slots=True)
class Tally:
    """The counts behind a report. They outlive the workers."""

    batches: int = 0
    rows: int = 0
    dropped: int = 0
    errors: deque[DataError] = field(default_factory=lambda: deque(maxlen=_ERRORS_KEPT))
    stopped: Report = field(default_factory=lambda: _NOT_STARTED)  # when workers last stopped

    def report(self, running: Prefetcher | None) -> Report:
        report = self.stopped
        if running:
            report = replace(
                report,
                executor=running.executor.name,
                workers=running.executor.workers,
                stages=dict(Counter(report.stages) + running.stages),
                waited=report.waited + running.waited,
            )
        errors = list(self.errors)
        return replace(
            report, batches=self.batches, rows=self.rows, dropped=self.dropped, errors=errors
        )
