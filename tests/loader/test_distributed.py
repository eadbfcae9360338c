"""Real jobs of two processes. Each is started once, and the tests read what its ranks wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
from launch import jax_hosts, torchrun

import batchline as bl
from batchline.executors.cpus import usable_cpus

pytestmark = pytest.mark.frameworks

JOBS = Path(__file__).parent / "jobs"


def written(folder):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.fixture(scope="module")
def gloo_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    return folder, torchrun(JOBS / "gloo_epochs.py", 2, folder, check=False)


@pytest.fixture(scope="module")
def gloo(gloo_job):
    folder, errors = gloo_job
    assert len(list(folder.iterdir())) == 2, errors
    return written(folder)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    jax_hosts(JOBS / "jax_epochs.py", 2, folder)
    return written(folder)


@pytest.mark.parametrize("last", ["short", "drop", "pad"])
@pytest.mark.parametrize("rows", [5, 21, 101])
@pytest.mark.parametrize("job", ["gloo", "hosts"])
def test_two_ranks_finish_an_epoch_and_see_no_row_twice(request, job, rows, last):
    first, second = (rank[f"{rows} {last}"] for rank in request.getfixturevalue(job))
    assert first == second
    assert len(first) == rows // 4 + (last != "drop")
    assert np.sum(first, axis=0).max() == 1
    assert np.sum(first) == (rows - 1 if last == "drop" else rows)


@pytest.mark.parametrize("how", ["filtered", "dropped"])
def test_both_ranks_finish_when_one_loses_nine_tenths_of_its_rows(gloo, how):
    kept = [int(row % 4 < 2 or row % 20 == 2) for row in range(100)]
    assert [np.sum(rank[how], axis=0).tolist() for rank in gloo] == [kept, kept]


def test_an_empty_batch_ends_the_job_with_its_cause(gloo_job):
    _, errors = gloo_job
    assert "DataError: Every row of a batch of rank 1 is dropped" in errors


def test_ranks_are_known_before_the_process_group_starts(gloo):
    assert [rank["early"] for rank in gloo] == [0, 1]


def test_local_ranks_share_the_cpus(gloo):
    assert [rank["workers"] for rank in gloo] == [max(usable_cpus() // 2, 1)] * 2


@pytest.mark.parametrize(
    ("sharding", "ranks", "world_size"),
    [
        ("split", [0, 1], 2),
        ("reversed", [1, 0], 2),
        ("explicit", [0, 1], 2),
        ("whole", [0, 0], 1),
        ("replicas", [0, 0], 1),
    ],
)
def test_a_sharding_decides_the_ranks_and_holds_the_global_batch(
    hosts, sharding, ranks, world_size
):
    alone = bl.Loader(bl.from_arrays(x=np.arange(42).reshape(21, 2)), 8, shuffle=True, last="pad")
    whole = [batch["x"].tolist() for batch in alone]
    expected = [{"rank": rank, "world_size": world_size, "x": whole} for rank in ranks]
    assert [host[sharding] for host in hosts] == expected
