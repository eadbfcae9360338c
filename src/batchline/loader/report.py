"""The report: what a loader has done, where the time went, and what to change."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from batchline.errors import DataError, printable
from batchline.executors import Prefetcher

_ERRORS_KEPT = 1000
_HARMLESS_WAIT = 0.05  # of the run
_REMEDIES = {
    "read": "Try more workers, Dataset.cache, or for slow storage shuffle=bl.order.Blocks(size).",
    "unpack": "If it stays slow after the first epoch, raise BATCHLINE_CACHE_LIMIT.",
    "decode": "Try draft=True, or Dataset.cache after the resize.",
    "resample": "Try draft=True, or Dataset.cache after the resize.",
    "collate": "Try narrower dtypes, such as uint8 images from vision.Layout.",
}
_OP_REMEDY = "Try it as a map_batch, or before a Dataset.cache if it is not random."


@dataclass(frozen=True)
class Report:
    """A loader's work so far.

    Attributes:
        rows: Real rows delivered.
        dropped: Rows left out on purpose, as None or `bl.DROP`.
        errors: Bad rows left out under `max_errors`, up to the latest thousand.
        stages: Seconds of the workers' time in each stage.
        waited: Seconds for which the consumer waited for batches.
        seconds: From the start of the first loop to the latest batch.
        note: Why the executor is not the usual one, if it is not.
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

    @property
    def advice(self) -> list[str]:
        """What to change, if anything."""
        advice = [self.note] if self.note else []
        if self.waited <= _HARMLESS_WAIT * self.seconds or not self.stages:
            return advice
        if not self.workers and not self.note:
            advice.append("Batches are made only when asked for. Leave workers at its default.")
        slowest = max(self.stages, key=self.stages.__getitem__)
        return [*advice, f"Most time goes to {slowest}. {_REMEDIES.get(slowest, _OP_REMEDY)}"]

    def __str__(self) -> str:
        total = sum(self.stages.values()) or 1
        slowest = sorted(self.stages.items(), key=lambda stage: -stage[1])
        lines = [
            f"{self.rows:,} rows in {self.batches:,} batches",
            f"{self.workers} workers ({self.executor})",
            f"{self.dropped:,} dropped, {len(self.errors):,} bad",
            f"waited {self.waited:.2f} s of {self.seconds:.2f} s",
            *(f"  {seconds / total:4.0%}  {name}" for name, seconds in slowest),
            *(str(error).partition("\n")[0] for error in self.errors[:5]),
            *self.advice,
        ]
        return "\n".join(map(printable, lines))


class Tally:
    """The counts behind a report. They outlive the workers."""

    def __init__(self) -> None:
        self.batches = self.rows = self.dropped = 0
        self.errors: deque[DataError] = deque(maxlen=_ERRORS_KEPT)
        self.first = self.latest = 0.0  # by `perf_counter`
        self._retired = Report("not started", 0, 0, 0, 0, (), {}, 0.0, 0.0, "")

    def retire(self, prefetcher: Prefetcher) -> None:
        """Keep the times of workers that are about to stop."""
        self._retired = self.report(prefetcher)

    def report(self, running: Prefetcher | None) -> Report:
        past, executor = self._retired, running.executor if running else None
        return Report(
            executor=executor.name if executor else past.executor,
            workers=executor.workers if executor else past.workers,
            batches=self.batches,
            rows=self.rows,
            dropped=self.dropped,
            errors=list(self.errors),
            stages=dict(Counter(past.stages) + running.stages if running else past.stages),
            waited=past.waited + (running.waited if running else 0),
            seconds=max(self.latest - self.first, 0.0),
            note=executor.note if executor else past.note,
        )
