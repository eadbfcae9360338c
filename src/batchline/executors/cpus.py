"""How many CPUs this process may really use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cpus() -> int:
    """The CPUs that affinity and cgroup quotas allow, shared among this machine's ranks."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(min([cpus, *_quotas()]) // local_ranks, 1)


def _quotas() -> list[int]:
    """The quotas of this process's cgroup and of those above it, in version 2 or 1."""
    groups = {Path()}
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups.update([group, *group.parents])
    quotas = []
    for group in groups:
        version_1 = [CGROUP / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in [CGROUP / group / "cpu.max"], version_1:
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas
