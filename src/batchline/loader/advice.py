"""Why a loader is waited for: which stage takes the time, and whether it computes or waits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from batchline import text, vision
from batchline.executors.cpus import usable_cpus

if TYPE_CHECKING:
    from batchline.loader.report import Report

_CACHE = "add .cache(folder) after {}, before any random op"
_PIXELS = f"Resize, then {_CACHE.format('that')}; or for large JPEGs pass draft=True."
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
    "collate": ("copying into batches", "Use narrower dtypes, such as vision.Layout's uint8."),
    "send": ("passing rows between processes", 'Try executor="threads", or a larger prefetch.'),
}
_FUNCTION = f"Unless it is random, {_CACHE.format('it')}. Or rewrite it on arrays, for map_batch."
_OP = f"Resize before it. If it is not random, {_CACHE.format('it')}."
_NEARER = (
    "Or copy the data to a local disk, as .cache(folder) does, or read it in runs with "
    "shuffle=bl.order.Blocks(size)."
)
_FULL = 0.75  # the share of a resource from which it counts as used up
_BLOCKED = 0.35  # the share of the workers' time from which their waits are worth explaining


def advice_for(report: Report) -> Iterator[str]:
    """The cause and its remedy, and then anything else that holds the workers back."""
    stage, share = next(iter(report.shares.items()))
    is_built_in = stage in (*vision.__all__, *text.__all__)
    unlisted = (stage, _OP) if is_built_in else (f"your function {stage}", _FUNCTION)
    what, remedy = _STAGES.get(stage, unlisted)
    cause = f"{share:.0%} of the work is {what}"

    work, cpus = sum(report.stages.values()), usable_cpus()
    cpus_used = (work - report.blocked) / report.seconds
    is_blocked = report.blocked > _BLOCKED * work and cpus_used < _FULL * cpus
    is_on_threads = report.executor == "threads"
    if is_blocked and is_on_threads and _FULL < cpus_used < 2 * _FULL:  # one thread at a time
        yield f"{cause}. {remedy}"
        yield 'The threads seem to take turns at Python\'s GIL: pass executor="processes".'
    elif is_blocked:
        is_storage = stage in ("read", "unpack", "cache")
        more = f"Overlap the waits with workers={4 * max(report.workers, 2)}."
        yield (
            f"{cause}, and the workers mostly wait{' for storage' * is_storage} and do not "
            f"compute. {more} {_NEARER if is_storage and stage != 'cache' else remedy}"
        )
        if is_on_threads and report.waited_share < _FULL:
            yield 'A training loop with much Python holds the GIL: try executor="processes".'
    else:
        yield f"{cause}. {remedy}"
        if (
            report.workers < cpus
            and report.workers
            and work > _FULL * report.workers * report.seconds
        ):
            yield f"There are {cpus} CPUs for {report.workers} workers: pass workers={cpus}."
    if not report.workers and not report.note:
        yield "Batches are made only when asked for. Leave workers at its default."
    elif work < (1 - _FULL) * report.workers * report.seconds:
        yield "The workers are mostly idle, so too few batches are made ahead. Raise prefetch."
