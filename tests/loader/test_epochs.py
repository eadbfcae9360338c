import itertools

import numpy as np
import pytest
from support import checksum

import batchline as bl


def numbers(count=10):
    return bl.from_arrays(x=np.arange(count))


def shuffled(**options):
    return bl.Loader(numbers(40), 8, shuffle=True, **options)


def xs(batches):
    return [x for batch in batches for x in batch["x"].tolist()]


@pytest.fixture(scope="module")
def epochs():
    loader = shuffled(workers=0)
    return [xs(loader) for _ in range(6)]


@pytest.mark.parametrize("rows", [1, 2, 255, 256, 257, 65_537])
def test_an_epoch_holds_every_row_once(rows):
    loader = bl.Loader(numbers(rows), 256, shuffle=True)
    batches = list(loader)
    assert len(batches) == len(loader) == -(-rows // 256)
    assert sorted(xs(batches)) == list(range(rows))


def test_each_loop_and_each_seed_has_an_order_of_its_own(epochs):
    other_seed = shuffled(seed=1)
    assert len({*map(tuple, epochs), tuple(xs(other_seed)), tuple(xs(other_seed))}) == 8


def test_an_unfinished_loop_uses_up_its_epoch(epochs):
    loader = shuffled()
    assert xs([next(iter(loader))]) == epochs[0][:8]
    assert xs(loader) == epochs[1]


def test_an_iterator_claims_its_epoch_at_its_first_batch(epochs):
    loader = shuffled()
    iter(loader)
    iterator = iter(loader)
    loader.set_epoch(3)
    assert xs(iterator) == epochs[3]


def test_older_iterators_raise_and_do_not_disturb_the_newest(epochs):
    loader = shuffled()
    unstarted, started = iter(loader), iter(loader)
    next(started)
    newest = iter(loader)
    first = next(newest)
    for iterator in unstarted, started, started:
        with pytest.raises(RuntimeError, match="stale"):
            next(iterator)
    assert xs([first, *newest]) == epochs[1]
    assert next(newest, "over") == "over"


def test_peek_changes_nothing(epochs):
    loader = shuffled()
    assert xs([loader.peek(), loader.peek()]) == epochs[0][:8] * 2
    iterator = iter(loader)
    first, state = next(iterator), loader.state_dict()
    loader.peek()
    assert (loader.state_dict(), loader.report().batches) == (state, 1)
    assert xs([first, *iterator]) == epochs[0]


def test_repeat_goes_from_epoch_to_epoch(epochs):
    assert xs(itertools.islice(shuffled().repeat(), 12)) == epochs[0] + epochs[1] + epochs[2][:16]


@pytest.mark.parametrize("data", [numbers(0), numbers(3), numbers().map(lambda row: bl.DROP)])
def test_repeat_and_peek_refuse_data_that_has_no_batch(data):
    loader = bl.Loader(data, 4, last="drop")
    for use in loader.peek, loader.repeat().__next__:
        with pytest.raises(ValueError, match="has no batch"):
            use()


def test_progress_can_be_read():
    loader = bl.Loader(data := numbers(), 4)
    assert (loader.dataset, loader.batch_size, loader.epoch, loader.step) == (data, 4, 0, 0)
    seen = [(loader.epoch, loader.step) for _ in range(2) for _ in loader]
    assert seen == [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (1, 3)]


def test_calling_set_epoch_as_well_does_not_advance_twice(epochs):
    loader = shuffled()
    for epoch in 0, 1, 1, 4:
        loader.set_epoch(epoch)
        loader.sampler.set_epoch(epoch)
        assert xs(loader) == epochs[epoch]
    assert xs(loader) == epochs[5]


def test_no_draw_is_repeated_and_a_rerun_has_the_same():
    data = numbers(256).map(lambda row, rng: {"x": rng.integers(2**63)})

    def draws():
        loaders = [bl.Loader(data, 32, shuffle=True, rank=r, world_size=2) for r in (0, 1)]
        return [x for _ in range(3) for loader in loaders for x in xs(loader)]

    assert len(set(draws())) == 256 * 3
    assert draws() == draws()


def test_pad_fills_with_zeros_and_masks_every_batch():
    data = numbers(5).with_columns(name=list("abcde"), image=np.ones((5, 2), "u1"))
    full, last = bl.Loader(data.map_batch(lambda b: b | {"x": b["x"] + 1}), 3, last="pad")
    assert checksum(full["batch_mask"]) == checksum(np.ones(3, bool))
    assert last["batch_mask"].tolist() == [True, True, False]
    assert (last["x"].tolist(), last["name"]) == ([4, 5, 0], ["d", "e", None])
    assert checksum(last["image"]) == checksum(np.array([[1, 1], [1, 1], [0, 0]], "u1"))


def test_a_mask_that_is_already_there_keeps_its_dtype():
    [batch] = bl.Loader(bl.from_arrays(batch_mask=np.array([1, 0], "f")), 3, last="pad")
    assert checksum(batch["batch_mask"]) == checksum(np.array([1, 0, 0], "f"))


@pytest.mark.parametrize(("row", "fields"), [((5, 6), [[5, 0], [6, 0]]), (5, [[5, 0]])])
def test_a_tuple_or_bare_batch_gets_its_mask_last(row, fields):
    [batch] = bl.Loader(bl.from_dataset([row]), 2, last="pad")
    assert [field.tolist() for field in batch] == [*fields, [True, False]]


@pytest.mark.parametrize("rows", [2, 3])
def test_pad_takes_a_list_of_fields_for_a_tuple(rows):
    data = numbers(rows).map_batch(lambda batch: [batch["x"] + 1, batch["x"]])
    [(x, y, mask)] = bl.Loader(data, 4, last="pad")
    assert (np.count_nonzero(x), y.shape, mask.sum()) == (rows, (4,), rows)


@pytest.mark.frameworks
def test_pad_keeps_the_tensors_of_torchs_collate():
    import torch

    rows = [(torch.ones(2, dtype=torch.bfloat16), label) for label in (5, 6, 7)]
    collate = torch.utils.data.default_collate
    [(x, y, mask)] = bl.Loader(bl.from_dataset(rows), 4, last="pad", collate=collate)
    assert (x.dtype, x[:, 0].tolist()) == (torch.bfloat16, [1, 1, 1, 0])
    assert (y.tolist(), mask.tolist()) == ([5, 6, 7, 0], [True, True, True, False])


def test_pad_fills_whatever_a_batch_function_returns():
    def varied(batch):
        x = batch["x"] + 1
        return {"text": x.astype(str), "views": [x, -x], "nested": ({"x": x},), "scale": 0.5}

    [batch] = bl.Loader(numbers(3).map_batch(varied), 4, last="pad")
    assert batch["text"].tolist() == ["1", "2", "3", ""]
    assert [view.tolist() for view in batch["views"]] == [[1, 2, 3, 0], [-1, -2, -3, 0]]
    assert (batch["nested"][0]["x"].tolist(), batch["scale"]) == ([1, 2, 3, 0], 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": [1, 2]}, "bl.from_dataset"),
        ({"batch_size": 0}, "batch_size must be an integer of at least 1, not 0"),
        ({"batch_size": 2.0}, "batch_size must be an integer"),
        ({"batch_size": True}, "batch_size must be an integer"),
        ({"shuffle": "yes"}, "shuffle must be True, False or an order"),
        ({"seed": None}, "seed must be an integer"),
        ({"last": "keep"}, "last must be one of 'short', 'drop', 'pad', not 'keep'"),
        ({"pad": {"y": bl.Pad()}}, "There is no field 'y'"),
        ({"pad": bl.Pad()}, "Say which field to pad"),
        ({"pad": {"x": bl.Pad()}, "collate": list}, "pad has no effect beside collate"),
        ({"collate": "default"}, "collate must be callable"),
        ({"to": "pytorch"}, "to must be one of .*'torch'"),
        ({"workers": -1}, "workers must be an integer of at least 0"),
        ({"executor": "fork"}, "executor must be one of"),
        ({"prefetch": -1}, "prefetch must be an integer"),
        ({"max_errors": 0.1}, "max_errors must be an integer"),
    ],
)
def test_wrong_arguments_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        bl.Loader(**{"data": numbers(), "batch_size": 2, **options})
