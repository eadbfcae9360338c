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
    return max(min([cpus, *_quotas()]) // _local_ranks(), 1)


def _local_ranks() -> int:
    names = ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PADDLE_LOCAL_SIZE"]
    if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1"):
        names.append("WORLD_SIZE")  # Lightning and mp.spawn set no more than that
    counts = [int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()]
    return max(counts[0], 1) if counts else 1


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
