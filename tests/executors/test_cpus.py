import os

import numpy as np
import pytest

import batchline as bl
from batchline.executors import cpus


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """A machine of 64 CPUs, on which this process is in the cgroup /jobs/ours."""
    (tmp_path / "membership").write_text("0::/jobs/ours\n")
    monkeypatch.setattr(cpus, "CGROUP", tmp_path)
    monkeypatch.setattr(cpus, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 64),
        ({"jobs/ours/cpu.max": "150000 100000"}, 2),
        ({"jobs/cpu.max": "300000 100000", "jobs/ours/cpu.max": "800000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_tightest_quota_counts(cgroup, files, expected):
    cgroup(files)
    assert cpus.usable_cpus() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"LOCAL_WORLD_SIZE": "2"}, 2),
        ({"LOCAL_WORLD_SIZE": "8"}, 1),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 2),
        ({"WORLD_SIZE": "2", "MASTER_ADDR": "localhost"}, 2),
        ({"WORLD_SIZE": "2", "MASTER_ADDR": "node-0"}, 4),
    ],
)
def test_the_ranks_of_a_machine_share_its_quota(cgroup, monkeypatch, variables, expected):
    cgroup({"cpu.max": "400000 100000"})
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with bl.Loader(bl.from_arrays(x=np.arange(4)), 2, rank=0, world_size=1) as loader:
        next(iter(loader))
        assert loader.report().workers == expected
