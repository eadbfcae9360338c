"""What executors share whose workers are other processes: sharing large batches, and retries."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from batchline import task, workspace
from batchline.collation import Collator
from batchline.columns import Arrays, Column, Dense, Objects, Ragged
from batchline.errors import DataError
from batchline.executors.base import TASKS_PER_WORKER
from batchline.executors.threads import Threads
from batchline.nodes import Derived, Node
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.task import Job, Outcome, Result, Span

T = TypeVar("T")

# The workers are the parallelism. Libraries would each start a thread for every core in each, and
# JAX would claim the GPU.
WORKER_ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")},
    **dict.fromkeys(["NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"),
    **dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1"),
    "OPENCV_FOR_THREADS_NUM": "1",
    "JAX_PLATFORMS": "cpu",
}

_SHARED_FROM_SECONDS = 0.02  # a quicker batch is not worth the messages
_LARGE_ROW_BYTES = 64 << 10


class WorkerLost(Exception):
    """The worker died during a call. The message says how."""


class Remote(Threads):
    """Each thread here makes one call to a worker at a time, and waits for it."""

    is_remote = True

    def __init__(self, job: Job, workers: int) -> None:
        super().__init__(job, TASKS_PER_WORKER * workers)
        self.workers = workers
        self._task_seconds = 0.0
        # Other ways to assemble, such as a writer's, count on images being still encoded.
        self._can_share = isinstance(job.assemble, Collator) or job.assemble is task.as_rows

    @abstractmethod
    def _exchange(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """What `function(job, *arguments)` returns or raises in a worker. May raise WorkerLost."""

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        workspace.checkpoint()
        if isinstance(reply := self._exchange(function, arguments), BaseException):
            raise reply
        return reply

    def _run(self, epoch: int, spans: Sequence[Span]) -> Outcome:
        outcome = self._shared(epoch, spans) or self._whole(epoch, spans)
        self._task_seconds = sum(outcome.stages.values())
        return outcome

    def _shared(self, epoch: int, spans: Sequence[Span]) -> Outcome | None:
        """Have several workers each make a range of rows, and put the batch together here."""
        lent = workspace.current()
        if self._can_share and lent.threads > 1 and self._task_seconds > _SHARED_FROM_SECONDS:
            lent.threads *= TASKS_PER_WORKER
            with suppress(_NotShared):
                job = replace(self._job, node=_Elsewhere(self._job.node, self._call))
                return replace(task.run(job, epoch, spans), blocked=0.0)  # on workers, not storage
        return None

    def _whole(self, epoch: int, spans: Sequence[Span]) -> Outcome:
        try:
            return self._call(task.run, epoch, spans)
        except WorkerLost:
            outcomes = [self._again(epoch, span) for span in spans]
        results = [result for outcome in outcomes for result in outcome.results]
        return replace(outcomes[0], results=results, seconds=sum(o.seconds for o in outcomes))

    def _again(self, epoch: int, span: Span) -> Outcome:
        """Make a batch whose worker was lost. If it is lost again, look for the rows to blame."""
        with suppress(WorkerLost):
            return self._call(task.run, epoch, [span])
        fatal: dict[int, str] = {}
        for position in np.asarray(span, np.int64)[:, None]:
            rows, draws = task.rows_and_draws(self._job, epoch, position)
            if death := self._death_by(rows, draws) and self._death_by(rows, draws):
                fatal[int(rows[0])] = f"this row killed its worker twice ({death})"
                if len(fatal) > self._job.max_errors:
                    span = span[: list(span).index(position[0]) + 1]  # later rows are untried
                    break
        try:
            return self._call(_run_without, epoch, span, fatal)
        except WorkerLost as lost:
            later, start = divmod(int(span[0]) if len(span) else 0, len(self._job.node))
            failure = RuntimeError(
                f"The batch at position {start} of epoch {epoch + later} keeps "
                f"killing its worker ({lost}), though no single row does. Look at collate and "
                "map_batch, or, if memory ran out, lower batch_size or workers."
            )
            return Outcome([Result(failure=failure)], 0.0, 0)

    def _death_by(self, rows: Rows, draws: Draws) -> str | None:
        try:
            self._call(_try_rows, rows, draws)
        except WorkerLost as lost:
            return str(lost)
        return None


class _NotShared(BaseException):
    """A piece failed. Not an Exception, so that finding the cause is left to a single worker."""


class _Elsewhere(Derived):
    """A node whose rows a worker reads."""

    def __init__(self, parent: Node, call: Callable[..., Any]) -> None:
        super().__init__(parent)
        self._call = call

    def read(self, rows: Rows, draws: Draws) -> Table:
        try:
            with workspace.stage("send"):
                table, stages = self._call(_read, rows, draws)
                workspace.credit(stages)
        except Exception:
            raise _NotShared from None
        return table

    def fingerprint(self) -> str:
        return self.parent.fingerprint()


class _Refusing(Derived):
    """A node for which some rows are bad, without trying them."""

    def __init__(self, parent: Node, causes: Mapping[int, str]) -> None:
        super().__init__(parent)
        self._causes = causes

    def read(self, rows: Rows, draws: Draws) -> Table:
        for row in self._causes.keys() & set(rows.tolist()):
            raise DataError(self._causes[row])
        return self.parent.read(rows, draws)

    def fingerprint(self) -> str:
        return self.parent.fingerprint()


# What workers are called to do, besides `task.run`.


def _run_without(job: Job, epoch: int, span: Span, fatal: Mapping[int, str]) -> Outcome:
    return task.run(replace(job, node=_Refusing(job.node, fatal)), epoch, [span])


def _try_rows(job: Job, rows: Rows, draws: Draws) -> None:
    with suppress(Exception):  # the task will report it
        _read(job, rows, draws)


def _read(job: Job, rows: Rows, draws: Draws) -> tuple[Table, dict[str, float]]:
    with workspace.stage("read"):
        table = job.node.read(rows, draws)
    with workspace.stage("collate"):
        columns = {key: _worked_out(column) for key, column in table.columns.items()}
    return replace(table, columns=columns), workspace.stage_seconds()


def _worked_out(column: Column) -> Column:
    """The same values, with no work left to do and no reference to the rest of their source."""
    if isinstance(column, Objects):
        return column
    if not len(column) or not isinstance(column, Arrays):
        return Objects.of(column.values())
    if len(shapes := np.unique(column.shapes(), axis=0)) > 1:
        return Ragged.of(column.values(), column.dtype)
    column.write(whole := workspace.empty((len(column), *shapes[0].tolist()), column.dtype))
    # Joining pieces copies Dense columns, and only lists the rows of Ragged ones.
    return Ragged.of(list(whole)) if whole[0].nbytes >= _LARGE_ROW_BYTES else Dense(whole)
