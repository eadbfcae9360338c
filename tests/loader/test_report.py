import time

import numpy as np
import pytest

import batchline as bl
from batchline.loader import advice


def dawdle(row):
    time.sleep(0.002)
    return row


SLOW = bl.from_arrays(id=np.arange(12)).map(dawdle)


def test_a_report_outlives_the_workers_and_adds_up_over_restarts():
    with bl.Loader(SLOW, 4, workers=1, executor="threads") as loader:
        list(loader)
        running = loader.report()
    assert loader.report() == running
    assert (running.executor, running.workers, running.rows) == ("threads", 1, 12)
    with loader:
        list(loader)
    later = loader.report()
    assert (later.batches, later.rows) == (6, 24)
    assert later.waited > running.waited
    assert later.stages["dawdle"] >= 24 * 0.002


def test_a_loader_that_is_waited_for_names_what_to_change():
    loader = bl.Loader(SLOW, 4, workers=0)
    assert loader.report().advice == []
    list(loader)
    stage, workers = loader.report().advice
    assert "workers" in workers
    assert "dawdle" in stage
    assert stage in str(loader.report())


def test_a_loader_that_keeps_up_has_no_advice():
    assert bl.Report("threads", 2, 9, 36, 0, [], {"read": 3.0}, 0.1, 60.0, "").advice == []


def test_a_slow_first_batch_is_not_blamed():
    stages = {"resample": 9.0, "decode": 2.0}
    first = bl.Report("threads", 2, 0, 0, 0, [], {"resample": 9.0}, 9.0, 9.0, "")
    report = bl.Report("threads", 2, 50, 200, 0, [], stages, 9.01, 11.0, "", start_up=first)
    assert (report.shares, report.advice) == ({"decode": 1.0}, [])
    assert report.waited_share == pytest.approx(0.005)


def test_since_gives_one_epochs_share():
    with bl.Loader(SLOW, 4, workers=0) as loader:
        list(loader)
        before = loader.report()
        list(loader)
    epoch = loader.report().since(before)
    assert (epoch.batches, epoch.rows) == (3, 12)
    assert epoch.stages["dawdle"] >= 12 * 0.002
    assert epoch.stages["dawdle"] + before.stages["dawdle"] == pytest.approx(
        loader.report().stages["dawdle"]
    )


class Far:
    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(0.01)
        return index


def test_slow_storage_is_named():
    list(loader := bl.Loader(bl.from_dataset(Far()), 2, workers=0))
    assert "wait for storage" in loader.report().advice[0]


# Ten seconds of two workers on two CPUs, with the shares that such pipelines were seen to have.
@pytest.mark.parametrize(
    ("executor", "stages", "blocked", "words"),
    [
        ("threads", {"read": 19.9, "collate": 0.1}, 18.8, ["storage", "workers=8"]),
        ("threads", {"decode": 16.6, "resample": 3.0}, 0.2, ["decoding", "draft=True"]),
        ("processes", {"crunch": 17.6, "decode": 1.4}, 0.2, ["function crunch", "cache"]),
        ("threads", {"decode": 9.6, "crunch": 9.4}, 8.2, ["GIL", "function crunch", "processes"]),
        ("threads", {"nap": 19.4, "decode": 0.4}, 19.0, ["function nap", "workers=8"]),
    ],
)
def test_advice_tells_waiting_from_computing(monkeypatch, executor, stages, blocked, words):
    monkeypatch.setattr(advice, "usable_cpus", lambda: 2)
    [line] = bl.Report(executor, 2, 99, 990, 0, [], stages, 9.0, 10.0, "", blocked).advice
    assert all(word in line for word in words)
