"""The report: what a loader has done, and where the time went."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from batchline.errors import DataError, printable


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
