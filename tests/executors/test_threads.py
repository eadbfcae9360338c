"""How rows are grouped into tasks, and split among workers, never shows in a batch."""

import random
import threading
import time

import numpy as np
import pytest
from support import checksum

import batchline as bl

COUNT = 150


def jittery(row, rng):
    if random.random() < 0.03:
        time.sleep(random.random() / 500)
    return bl.DROP if rng.random() < 0.1 else row | {"noise": rng.normal(size=2)}


def sometimes(row):
    if row["x"] % 50 == 7:
        raise ValueError("a bad row")
    if row["x"] % 3 == 0:
        row["ids"] = row["ids"] * 0.5
    return row


def pipelines():
    """Each is a dataset, and what its Loader needs."""
    arrays = bl.from_arrays(x=np.arange(COUNT), ids=[np.arange(i % 7) for i in range(COUNT)])
    narrow = bl.from_arrays(ids=np.ones((40, 2), "u1"), x=np.arange(40, dtype="i2"))
    listed = bl.from_dataset([{"ids": [i] * (i % 4), "x": i / 2} for i in range(40)])
    pad = {"ids": bl.Pad(lengths="lengths", mask="mask")}
    # Runs of ten rows, each with the values of a dtype of its own.
    runs = [[True, 2, 0.5, 2**30 + 0.5, np.uint8(3), "a"][i // 10 % 6] for i in range(COUNT)]
    optional = [{"x": i, "extra": {"y": i}} if i // 10 % 2 else {"x": i} for i in range(COUNT)]
    sequences = [(i,) * (i // 10 % 3 + 1) for i in range(COUNT)]
    yield "random", arrays.map(jittery).with_index(), {"pad": pad, "shuffle": True}
    yield "bad rows", arrays.map(sometimes), {"pad": pad, "max_errors": 3, "last": "pad"}
    yield "concat", bl.concat(arrays.map(dict), narrow, listed), {"pad": pad}
    yield "mixed", bl.concat(arrays, narrow, listed).map(jittery), {"pad": pad, "shuffle": True}
    yield "dtypes", bl.from_dataset(runs), {}
    yield "optional", bl.from_dataset(optional).map(lambda row: row).with_index(), {}
    yield "sequences", bl.from_dataset(sequences), {"pad": bl.Pad(lengths="n")}
    yield "tuples", bl.from_dataset(sequences).with_index(), {}
    yield "batches", arrays.select("x").map_batch(lambda b, rng: b["x"] * rng.random()), {}
    yield "collate", arrays.map(jittery), {"collate": lambda rows: rows[::-1]}
    yield "large", bl.from_arrays(x=np.arange(30 << 16).reshape(30, -1)), {"shuffle": True}


@pytest.mark.parametrize(("data", "options"), [pytest.param(*p, id=n) for n, *p in pipelines()])
def test_batches_are_the_same_for_any_workers_and_prefetch(data, options):
    def two_epochs(**execution):
        with bl.Loader(data, 10, executor="threads", **options, **execution) as loader:
            return [checksum(batch) for _ in range(2) for batch in loader]

    expected = two_epochs(workers=0, prefetch=0)
    assert len(expected) >= 6
    for workers in 0, 1, 2, 7:
        for prefetch in None, 1:
            assert two_epochs(workers=workers, prefetch=prefetch) == expected


def test_workers_share_a_batch_when_only_one_may_be_made():
    barrier = threading.Barrier(3, timeout=60)

    def meet(row):
        barrier.wait()
        return threading.get_ident()

    data = bl.from_arrays(x=np.arange(3)).map(meet)
    with bl.Loader(data, 3, workers=3, prefetch=0, executor="threads") as loader:
        [threads] = loader
    assert len(set(threads)) == 3


def test_no_workers_means_the_callers_thread():
    data = bl.from_arrays(x=[1, 2]).map(lambda row: threading.get_ident())
    assert set(next(iter(bl.Loader(data, 2, workers=0)))) == {threading.get_ident()}
