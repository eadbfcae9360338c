import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchline as bl
from batchline.columns import Dense
from batchline.nodes import Node
from batchline.order import Blocks, ByLength, Mix, Weighted
from batchline.table import Table


class Counting(Node):
    """Rows that are their own numbers, in any quantity."""

    fields = ("id",)

    def __init__(self, length, chunk_starts=None):
        self.length = length
        if chunk_starts is not None:
            self.chunk_starts = np.array(chunk_starts)

    def __len__(self):
        return self.length

    def read(self, rows, draws):
        return Table.of({"id": Dense(rows)})

    def identity(self):
        return str(self.length)


def numbers(*lengths):
    starts = np.cumsum([0, *lengths])
    return bl.concat(*(bl.from_arrays(id=np.arange(a, b)) for a, b in pairwise(starts)))


def epoch_of(order, data, epoch=0, seed=0):
    order.check(data.node)
    return order.rows(data.node, seed, epoch, np.arange(len(data)))


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def visits(values):
    return 1 + np.count_nonzero(np.diff(values))


ORDERS = {
    "blocks": lambda n: Blocks(16),
    "mixed blocks": lambda n: Blocks(8, mix=3),
    "by length": lambda n: ByLength(np.arange(n) * 7 % 31, pool=20),
    "weighted": lambda n: Weighted(np.arange(n) % 5),
    "mix": lambda n: Mix([1, 2]),
}
every_order = pytest.mark.parametrize("make", ORDERS.values(), ids=ORDERS)


@every_order
def test_a_position_has_one_row_however_it_is_asked_for(make):
    data, order = numbers(70, 31), make(101)
    whole = epoch_of(order, data, epoch=3)
    copy = pickle.loads(pickle.dumps(order))
    assert [copy.rows(data.node, 0, 3, np.array([p]))[0] for p in range(101)] == whole.tolist()
    assert whole.dtype == np.int64
    assert whole.tolist() != epoch_of(order, data, epoch=4).tolist()
    assert whole.tolist() != epoch_of(order, data, epoch=3, seed=1).tolist()


@every_order
def test_a_state_goes_on_under_other_batch_and_world_sizes(make):
    data = numbers(70, 50).map(lambda row: row)
    unbroken = ids(bl.Loader(data, 10, shuffle=make(120), workers=0))
    seen, state = [], None
    for world_size, batch_size, steps in (4, 3, 2), (2, 9, 2), (3, 4, 5):
        options = {"shuffle": make(120), "world_size": world_size, "workers": 0}
        ranks = [bl.Loader(data, batch_size, rank=rank, **options) for rank in range(world_size)]
        for loader in ranks if state else ():
            loader.load_state_dict(json.loads(state))
        loops = [iter(loader) for loader in ranks]
        seen += ids(next(loop) for _ in range(steps) for loop in loops)
        state = json.dumps(ranks[0].state_dict())
    assert seen == unbroken


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (Blocks(4), Blocks(5)),
        (Blocks(4), Blocks(4, mix=2)),
        (ByLength(range(10)), ByLength([*range(9), 3])),
        (ByLength(range(10)), ByLength(range(10), pool=2)),
        (Weighted(range(10)), Weighted([*range(9), 3])),
        (Mix([1, 2]), Mix([2, 1])),
    ],
)
def test_a_state_is_refused_under_other_parameters(saved, other):
    state = bl.Loader(numbers(6, 4), 2, shuffle=saved).state_dict()
    with pytest.raises(ValueError, match="order"):
        bl.Loader(numbers(6, 4), 2, shuffle=other).load_state_dict(state)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 4), st.lists(st.integers(0, 300)))
def test_blocks_and_lengths_hold_every_row_once(length, size, mix, cuts):
    data = bl.Dataset(Counting(length, sorted([0, *(min(cut, length) for cut in cuts)])))
    for view in data, data[length // 3 :: 2], data[::-1], bl.concat(data[:0], data, data[:1]):
        for order in Blocks(size, mix), ByLength(np.arange(len(view)) % 7, pool=size):
            assert sorted(epoch_of(order, view)) == list(range(len(view)))


@pytest.mark.parametrize(("length", "size"), [(1000, 100), (1003, 100), (20_001, 5000)])
def test_each_block_is_visited_once_and_shuffled(length, size):
    rows = epoch_of(Blocks(size), bl.Dataset(Counting(length)))
    assert visits(rows // size) == -(-length // size)
    assert 0.4 < np.mean(np.diff(rows) > 0) < 0.6


@pytest.mark.parametrize("size", [7, 100, 450])
def test_chunks_are_finished_before_blocks_move_on(size):
    starts = np.arange(0, 3000, 130)
    data = bl.Dataset(Counting(3000, starts)).with_index()[200:]
    chunks = (epoch_of(Blocks(size), data) + 200) // 130
    for chunk in np.unique(chunks):
        assert np.ptp(np.flatnonzero(chunks == chunk)) < size + 130


def test_mixed_blocks_share_a_batch():
    rows = epoch_of(Blocks(100, mix=4), bl.Dataset(Counting(2000)))
    assert {len(set(batch // 100)) for batch in rows.reshape(-1, 50)} == {4}


@pytest.mark.parametrize("order", [Blocks(10), ByLength(range(23))])
def test_any_row_may_end_an_epoch(order):
    data = bl.Dataset(Counting(23))
    assert {epoch_of(order, data, epoch)[-1] for epoch in range(300)} == set(range(23))


@pytest.mark.parametrize(("rows", "batch_size"), [(1000, 20), (30_000, 12), (30_000, 100)])
def test_rows_of_similar_length_share_a_batch(rows, batch_size):
    lengths = np.random.default_rng(0).integers(1, 500, rows)
    data = bl.Dataset(Counting(rows))
    first, second = (epoch_of(ByLength(lengths), data, e).reshape(-1, batch_size) for e in (0, 1))
    assert lengths[first].max(axis=1).mean() < 1.06 * lengths.mean()
    assert not set(map(frozenset, first)) & set(map(frozenset, second))


def test_weighted_rows_come_in_proportion():
    weights = np.tile([0, 1, 3, 0, 6, 0], 10_000)
    shares = np.bincount(epoch_of(Weighted(weights), numbers(60_000)) % 6, minlength=6) / 60_000
    np.testing.assert_allclose(shares, [0, 0.1, 0.3, 0, 0.6, 0], rtol=0.04)


def test_the_last_of_more_weights_than_float32_can_count_is_drawn():
    weights = np.ones(2**24 + 1, np.float32)
    weights[-1] = 2**24
    data = bl.Dataset(Counting(len(weights)))
    drawn = bl.Loader(data, 4000, shuffle=Weighted(weights), workers=0).peek()["id"]
    assert 0.45 < np.mean(drawn == 2**24) < 0.55
    assert len(set(drawn)) > 1800


@pytest.mark.parametrize("order", [True, Blocks(1000), Blocks(10**6, mix=8), Mix([1, 3])])
def test_ten_billion_rows_need_no_table(order):
    data = bl.concat(bl.Dataset(Counting(10**10)), bl.Dataset(Counting(10**9))).with_index()
    rows = bl.Loader(data, 64, shuffle=order, workers=0).peek()["index"]
    assert len(set(rows)) == 64
    assert 0 <= rows.min() <= rows.max() < len(data)


def test_a_full_shuffle_mixes_one_class_shards_from_the_first_step():
    batches = iter(bl.Loader(numbers(*[200] * 100), 64, shuffle=True, workers=0))
    classes = [len(set(next(batches)["id"] // 200)) for _ in range(20)]
    assert min(classes) > 38
    assert 45 < np.mean(classes) < 50


def test_one_shard_is_shared_by_eight_ranks():
    options = {"shuffle": Blocks(1000), "world_size": 8, "workers": 0}
    shares = [ids(bl.Loader(numbers(256), 8, rank=rank, **options)) for rank in range(8)]
    assert {len(share) for share in shares} == {32}
    assert sorted(np.concatenate(shares)) == list(range(256))


def test_a_mix_gives_exact_shares_and_wears_each_part_evenly():
    data = numbers(900, 0, 30, 70).map(lambda row: row).with_index()
    counts = np.zeros(1000, int)
    for epoch in range(7):
        rows = epoch_of(Mix([0.25, 0, 0.75, 0]), data, epoch)
        assert np.bincount(rows >= 900).tolist() == [250, 750]
        assert 10 < np.count_nonzero(rows[:100] < 900) < 40
        counts += np.bincount(rows, minlength=1000)
        assert max(np.ptp(counts[:900]), np.ptp(counts[900:930])) <= 1
    assert not counts[930:].any()


def test_a_share_of_under_one_row_an_epoch_still_comes():
    drawn = [epoch_of(Mix([1, 99]), numbers(1, 9), epoch) for epoch in range(50)]
    assert np.count_nonzero(np.concatenate(drawn) == 0) == 5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Blocks(0), "size must be"),
        (lambda: Weighted([1, -1]), r"weights\[1\] is -1"),
        (lambda: Weighted([1, np.nan]), r"weights\[1\] is nan"),
        (lambda: Mix([0, 0]), "positive"),
        (lambda: ByLength([[1], [2]]), "1-D"),
        (lambda: bl.Loader(numbers(3), 1, shuffle=Weighted([1, 2])), "3 rows, but has 2"),
        (lambda: bl.Loader(numbers(3), 1, shuffle=ByLength([1, 2])), "3 rows, but has 2"),
        (lambda: bl.Loader(numbers(3, 3), 1, shuffle=Mix([1])), "2 parts, but has 1"),
        (lambda: bl.Loader(numbers(3, 0), 1, shuffle=Mix([1, 1])), "Part 1"),
        (lambda: bl.Loader(numbers(3, 3)[::-1], 1, shuffle=Mix([1, 1])), "before they are joined"),
    ],
)
def test_misuse_is_refused_when_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()
