"""Why a loader is waited for: which stage takes the time, and whether it computes or waits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from batchline import text, vision
from batchline.executors.cpus import usable_cpus

if TYPE_CHECKING:
    from batchline.loader.report import Report

_CACHE = "add .cache(folder) after {}, before any random op"
_PIXELS = (
    f"For images, do it once: {_CACHE.format('a Resize')}. "
    "Or pass draft=True, which decodes large JPEGs at a smaller size."
)
_STAGES = {  # what each is, and its remedy where it computes
    "read": (
        "reading rows from the source",
        f"Read fewer fields, or {_CACHE.format('the source')}.",
    ),
    "unpack": (
        "fetching or unpacking files",
        "That is done once, if BATCHLINE_CACHE_LIMIT has room for the data. If it has not, "
        "raise it or pass shuffle=bl.order.Blocks(size).",
    ),
    "cache": ("the cache", "The first epoch fills it. After that, cache smaller rows."),
    "decode": ("decoding", _PIXELS),
    "resample": ("resizing images", _PIXELS),
    "collate": ("copying into batches", "Use narrower dtypes, less padding, or no collate=."),
    "send": ("passing rows between processes", 'Try executor="threads", or a larger prefetch.'),
}
_FUNCTION = f"Unless it is random, {_CACHE.format('it')}. Or rewrite it on arrays, for map_batch."
_OP = f"Give it less to do, such as smaller images. Unless it is random, {_CACHE.format('it')}."
_NEARER = (
    "Or copy the data to a local disk, as .cache(folder) does, or read it in runs with "
    "shuffle=bl.order.Blocks(size)."
)
_STORAGE = ("read", "unpack", "cache")
_FULL = 0.75  # the share of a resource from which it counts as used up
_BLOCKED = 0.35  # the share of the workers' time from which their waits are worth explaining
_NOTABLE = 0.1  # of the work


def advice_for(report: Report) -> Iterator[str]:
    """The cause and its remedy, and then anything else that holds the workers back."""
    shares, cpus, work = report.shares, usable_cpus(), sum(report.stages.values())
    slowest = next(iter(shares))
    cpus_used = (work - report.blocked) / report.seconds
    is_blocked = report.blocked > _BLOCKED * work and cpus_used < _FULL * cpus
    is_on_threads, fills_a_cpu = report.executor == "threads", cpus_used > _FULL
    what, remedy = _about(slowest)

    if is_blocked and is_on_threads and fills_a_cpu and slowest not in _STORAGE:
        # Waits for the GIL are counted in whichever stage let go of it, not in the one that has it.
        stage = next((s for s in shares if _is_users(s) and shares[s] > _NOTABLE), slowest)
        what, remedy = _about(stage)
        yield (
            f"The threads take turns at Python's GIL, in {what}. "
            f'Pass executor="processes". {remedy}'
        )
    elif is_blocked:
        cause = f"{shares[slowest]:.0%} of the work is {what}, where the workers mostly wait"
        overlap = f"Overlap the waits with workers={4 * max(report.workers, 2)}."
        if slowest in _STORAGE:
            yield f"{cause} for storage. {overlap} {_NEARER if slowest == 'read' else remedy}"
        elif _is_users(slowest):
            yield f"{cause}. {overlap} {remedy}"
        else:
            yield f"{cause}: for CPUs that other programs use, or for a memory-mapped file's disk."
        if is_on_threads and (fills_a_cpu or report.waited_share < _FULL):
            yield 'They may also be waiting for the GIL: try executor="processes".'
    else:
        yield f"{shares[slowest]:.0%} of the work is {what}. {remedy}"
        if 0 < report.workers < cpus and not report.note:
            yield f"Only {report.workers} of {cpus} CPUs have a worker: pass workers={cpus}."
    if not report.workers and not report.note:
        yield "Batches are made only when asked for. Leave workers at its default."
    elif work < (1 - _FULL) * report.workers * report.seconds:
        yield "The workers are mostly idle. Raise prefetch, or for small rows batch_size."


def _is_users(stage: str) -> bool:
    return stage not in (*_STAGES, *vision.__all__, *text.__all__, "Select", "Rename")


def _about(stage: str) -> tuple[str, str]:
    if _is_users(stage):
        return f"your function {stage}", _FUNCTION
    return _STAGES.get(stage, (stage, _OP))
