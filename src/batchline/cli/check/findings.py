"""One pass over a source, on the Loader's executors, that goes on past every bad row."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from batchline.cli.check import notes
from batchline.cli.check.examining import DIGEST_BYTES, Examined
from batchline.cli.check.opening import Opened
from batchline.collation import Collator
from batchline.columns import Array
from batchline.errors import DataError
from batchline.executors.scan import results_of
from batchline.task import Job, Result

_BATCH_SIZE = 32  # a batch with a bad row is read again, row by row


@dataclass(frozen=True)
class Finding:
    """Something about a row, or about a whole file. `index` counts in the dataset."""

    detail: str
    file: str | None
    row: int | None = None
    byte: int | None = None
    index: int | None = None
    remedy: str = ""


@dataclass
class Findings:
    source: Opened
    rows: int = 0
    checked: int = 0  # fewer than `rows` after an interrupt
    seconds: float = 0.0
    bad_files: list[Finding] = field(default_factory=list)
    bad_rows: list[Finding] = field(default_factory=list)
    duplicates: list[list[int]] = field(default_factory=list)  # groups of indexes
    notes: dict[str, list[Finding]] = field(
        default_factory=lambda: {notes.MISNAMED: [], notes.ROTATED: []}
    )

    def at(self, index: int, detail: str = "", file: str | None = None) -> Finding:
        assert self.source.data is not None
        place = self.source.data.node.locate(index)
        return Finding(detail, file or place.file, place.row, place.byte, index)


def find(source: Opened, workers: int) -> Findings:
    found, started = Findings(source), perf_counter()
    found.bad_files = [_failure(error) for error in source.bad_files]
    for note in notes.about_files(source):
        found.notes[note.kind].append(Finding(note.detail, note.file))
    if source.data is not None:
        node = source.data.node
        job = Job(Examined(node, source.format), Collator(), max_errors=_BATCH_SIZE)
        results, found.rows = results_of(job, "Checking", _BATCH_SIZE, workers), len(node)
        digests = np.zeros((found.rows, DIGEST_BYTES), np.uint8)
        # An interrupt ends the pass, and what was found until then is still worth having.
        with suppress(KeyboardInterrupt), closing(results):
            for span, result in results:
                _record(found, span, result, digests)
        found.duplicates = _repeats(digests)
    found.seconds = perf_counter() - started
    return found


def _record(found: Findings, span: range, result: Result, digests: Array) -> None:
    if result.failure:
        raise result.failure
    good = result.batch["index"].tolist() if result.rows else []
    if result.errors:
        bad = sorted(set(span) - set(good))
        found.bad_rows += map(_failure, result.errors, bad)
    if result.rows:
        digests[result.batch["index"]] = result.batch["digest"]
        if any(result.batch["notes"]):
            for index, remarks in zip(good, result.batch["notes"], strict=True):
                for note in remarks or ():
                    found.notes[note.kind].append(found.at(index, note.detail, note.file))
    found.checked = span.stop


def _failure(error: DataError, index: int | None = None) -> Finding:
    return Finding(error.cause, error.file, error.row, error.byte, index, error.remedy)


def _repeats(digests: Array) -> list[list[int]]:
    """The groups of rows that have one digest, by their first rows. Zeros are not compared."""
    high, low = digests.view(np.uint64).T
    order = np.lexsort((low, high))
    order = order[(high | low)[order] != 0]
    is_repeat = (high[order[1:]] == high[order[:-1]]) & (low[order[1:]] == low[order[:-1]])
    edges = np.flatnonzero(np.diff(is_repeat, prepend=False, append=False)).reshape(-1, 2)
    return sorted(order[first : last + 1].tolist() for first, last in edges.tolist())
