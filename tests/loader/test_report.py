import time

import numpy as np

import batchline as bl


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
    workers, stage = loader.report().advice
    assert "workers" in workers
    assert "dawdle" in stage
    assert stage in str(loader.report())


def test_a_loader_that_keeps_up_has_no_advice():
    assert bl.Report("threads", 2, 9, 36, 0, [], {"read": 3.0}, 0.1, 60.0, "").advice == []
