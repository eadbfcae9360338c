import itertools
import threading
from concurrent.futures import Future

import numpy as np
import pytest
from support import checksum

import batchline as bl
from batchline import vision
from batchline.executors import Executor, Prefetcher
from batchline.task import Outcome, Result


class Recorder(Executor):
    """Finishes each task at once, and claims that its batches have a size and a cost."""

    name = "recorder"

    def __init__(self, workers, batch_bytes, seconds=1e-6):
        self.workers, self.batch_bytes, self.seconds = workers, batch_bytes, seconds
        self.tasks = []

    def submit(self, epoch, spans, workers):
        self.tasks.append((len(spans), workers))
        results = [Result(span.start) for span in spans]
        future = Future()
        future.set_result(Outcome(results, self.seconds * len(spans), self.batch_bytes))
        return future

    def abandon(self):
        pass

    def close(self):
        pass


def most_ahead(executor, prefetch=None):
    """The most batches that were ever made but not taken."""
    prefetcher = Prefetcher(executor, prefetch)
    prefetcher.start(0, (range(i, i + 1) for i in itertools.count()))
    ahead = []
    for taken, result in enumerate(itertools.islice(prefetcher, 500), 1):
        assert result.batch == taken - 1
        ahead.append(sum(batches for batches, _ in executor.tasks) - taken)
    return max(ahead)


@pytest.mark.parametrize("workers", [2, 8, 64])
@pytest.mark.parametrize("megabytes", [1, 20, 100])
def test_what_is_made_ahead_is_bounded_in_bytes_for_any_workers(workers, megabytes):
    ahead = most_ahead(Recorder(workers, megabytes << 20))
    assert 2 <= ahead <= (256 + 8) // megabytes


def test_a_batch_larger_than_the_budget_is_shared_by_all_workers():
    executor = Recorder(16, 2400 << 20)
    assert most_ahead(executor) == 1
    assert set(executor.tasks) == {(1, 16)}


@pytest.mark.parametrize("prefetch", [0, 1, 2, 7, 50])
@pytest.mark.parametrize("seconds", [1e-6, 1])
def test_prefetch_is_the_most_batches_made_ahead(prefetch, seconds):
    assert prefetch * 0.8 <= most_ahead(Recorder(2, 100, seconds), prefetch) <= prefetch


def test_only_cheap_batches_share_a_task():
    cheap, costly = Recorder(2, 100), Recorder(2, 100, seconds=1)
    most_ahead(cheap), most_ahead(costly)
    assert cheap.tasks[-1][0] > 8
    assert costly.tasks[-1][0] == 1


@pytest.mark.parametrize("last", ["short", "drop", "pad"])
@pytest.mark.parametrize("rank", [0, 2])
def test_a_task_that_spans_many_short_epochs_gives_each_its_own_order_and_draws(last, rank):
    data = bl.from_arrays(image=np.arange(110, dtype="u1").reshape(11, 1, 10, 1))
    data = data.map(
        vision.RandomApply(vision.RandomFlip()), lambda row, rng: row | {"r": rng.random()}
    )
    data = data.map_batch(lambda batch, rng: batch | {"r": batch["r"] + rng.random()})
    options = {"shuffle": True, "last": last, "rank": rank, "world_size": 3}
    together, apart = (
        list(itertools.islice(bl.Loader(data, 2, **options, **how).repeat(), 150))
        for how in ({"workers": 1}, {"workers": 0, "prefetch": 0})
    )
    assert checksum(together) == checksum(apart)


def test_without_workers_no_epoch_is_read_before_its_loop():
    setting = [0]
    loader = bl.Loader(bl.from_arrays(x=range(6)).map(lambda row: setting[0]), 2, workers=0)
    for setting[0] in range(20):
        assert np.concatenate(list(loader)).tolist() == setting * 6


def test_the_next_epoch_is_begun_before_it_is_asked_for_and_is_not_made_twice():
    draws, begun = [], threading.Event()

    def record(row, rng):
        draws.append(draw := int(rng.integers(2**63)))
        if len(draws) > 12:
            begun.set()
        return draw

    data = bl.from_arrays(x=np.arange(12)).map(record)
    with bl.Loader(data, 4, workers=2, executor="threads") as loader:
        list(loader)
        assert begun.wait(60)
        loader.set_epoch(1)
        second = np.concatenate(list(loader)).tolist()
    assert [draws.count(draw) for draw in second] == [1] * 12
