import sys

import numpy as np
import pytest

import batchline as bl


def numbers(count=100):
    return bl.from_arrays(x=np.arange(count))


def batches(data, size, **options):
    return [batch["x"].tolist() for batch in bl.Loader(data, size, **options)]


def test_batches_come_in_order():
    found = batches(numbers(), 27)
    assert len(found) == 4
    assert found[0] == list(range(27))
    assert found[3] == list(range(81, 100))


def test_a_shuffled_tail_is_dropped():
    found = batches(numbers(), 33, shuffle=True, last="drop")
    assert [len(batch) for batch in found] == [33, 33, 33]
    assert len(np.unique(found)) == 99


def test_a_batch_may_be_larger_than_the_data():
    assert batches(numbers(), 101, last="drop") == []
    assert batches(numbers(), 101) == [list(range(100))]


def test_columns_stay_together():
    data = bl.from_arrays(x=np.arange(200).reshape(100, 2), y=np.arange(100))
    *full, last = bl.Loader(data, 15)
    assert [len(batch["y"]) for batch in full] == [15] * 6
    assert last["x"].ravel().tolist() == list(range(180, 200))
    assert last["y"].tolist() == list(range(90, 100))


@pytest.mark.parametrize(("to", "width"), [(None, 5), (13, 13)])
def test_ragged_records_are_padded(to, width):
    data = bl.from_arrays(x=[np.ones((10, i + 1)) for i in range(5)])
    [batch] = bl.Loader(data, 5, pad={"x": bl.Pad(axis=1, to=to, lengths="n")})
    assert batch["x"].shape == (5, 10, width)
    assert batch["n"].tolist() == [1, 2, 3, 4, 5]
    assert batch["x"].sum(axis=(1, 2)).tolist() == [10, 20, 30, 40, 50]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "at least one column"),
        ({"x": [1, 2, 3], "y": np.zeros(2)}, "x has 3, y has 2"),
        ({"x": np.float32(1)}, "x must have a value for each row"),
        ({"x": np.ma.array([1, 2], mask=[0, 1])}, "x has masked values"),
        ({"x": "abc"}, "x must be an array, a tensor or a list, not str"),
        ({"x": {"a": 1}}, "not dict"),
        ({"x": iter([1])}, "not list_iterator"),
    ],
)
def test_wrong_columns_are_refused_at_once(columns, message):
    with pytest.raises(ValueError, match=message):
        bl.from_arrays(**columns)


BASE = np.arange(60).reshape(10, 6)


@pytest.mark.parametrize(
    "array",
    [
        *(BASE.astype(dtype) for dtype in ("?", "u1", "f2", "f8", ">i4", "c8", "M8[s]")),
        *(BASE[::-1], BASE[:, ::2], np.asfortranarray(BASE), BASE[:, :0]),
        np.broadcast_to(BASE[0], (10, 6)),
        np.rec.fromarrays([BASE[:, 0], BASE[:, 1] / 2]).view(np.ndarray),
    ],
)
def test_any_array_is_read_as_numpy_indexes_it(array):
    data, rows = bl.from_arrays(x=array), [9, 0, 3, 3]
    batch = data.gather(rows)["x"]
    assert np.array_equal(batch, array[rows])
    assert batch.dtype == array.dtype.newbyteorder("=")
    assert batch.flags.c_contiguous
    assert np.array_equal(data[3]["x"], array[3])
    assert np.array_equal(data.map(dict).gather(rows)["x"], batch)


def test_a_memmap_is_read_in_place(tmp_path):
    np.save(tmp_path / "x.npy", BASE)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    data = bl.from_arrays(x=mapped)
    mapped[2] = -1
    batch = data.gather([2, 3])["x"]
    assert type(batch) is np.ndarray
    assert batch[:, 0].tolist() == [-1, 18]


def test_lists_follow_the_rules_of_collation():
    words = ["a", "bc"]
    data = bl.from_arrays(i=[1, 2], f=[0.5, 1], s=words, u=np.array(words), o=[None, {"a"}])
    batch = data.gather([1, 0])
    assert (batch["i"].dtype, batch["f"].dtype) == (np.int64, np.float32)
    assert batch["s"] == batch["u"] == ["bc", "a"]
    assert type(batch["u"][0]) is str
    assert batch["o"] == [{"a"}, None]


def test_floats_in_a_list_keep_their_digits_until_they_are_in_a_batch():
    data = bl.from_arrays(time=[1_700_000_000.5, 1_700_000_001.5, 3])
    elapsed = data.map(lambda row: row["time"] - 1_700_000_000)
    assert elapsed.gather([0, 1]).tolist() == [0.5, 1.5]
    assert len(data.lookup("time", [1_700_000_001.5])) == 1
    assert data.gather([2])["time"].dtype == np.float32


def test_no_edit_to_a_row_or_a_batch_reaches_the_source():
    def spoil(row):
        row["x"] += 1
        row["ragged"] += 1
        row["tags"].append("spoilt")
        return row

    x, ragged, tags = np.zeros((2, 3)), [np.zeros(2000), np.zeros(2000)], [["a"], ["b"]]
    data = bl.from_arrays(x=x, ragged=ragged, tags=tags)
    spoil(data[0])
    data.map(spoil).gather([0, 1])
    for batch in data.gather(slice(None)), *bl.Loader(data, 2):
        spoil(batch)["tags"][0].append("spoilt")
    assert not x.any()
    assert not np.any(ragged)
    assert tags == [["a"], ["b"]]


def test_an_empty_dataset_has_empty_epochs():
    data = bl.from_arrays(x=np.zeros((0, 3)), names=[])
    loader = bl.Loader(data, 4, shuffle=True)
    assert (len(loader), list(loader), list(data)) == (0, [], [])
    assert loader.state_dict()


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_calls_for_a_batch_do_not_grow_with_its_rows(shuffle):
    def calls(batch_size):
        rows = 4 * batch_size
        data = bl.from_arrays(x=np.zeros((rows, 32), "f"), y=list(range(rows)))
        data = data.split([1])[0][::-1].with_index().select("x", "y")
        loader, events = bl.Loader(data, batch_size, shuffle=shuffle, workers=0), []
        loader.peek()
        sys.setprofile(lambda *event: events.append(None))
        try:
            next(iter(loader))
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(16_384) < calls(2048) + 500


@pytest.mark.frameworks
def test_tensors_are_read_in_place():
    import torch

    tensor = torch.arange(6.0).reshape(3, 2).requires_grad_()
    data = bl.from_arrays(x=tensor, ragged=[torch.ones(n) for n in (1, 2, 3)])
    tensor.data[0] = -1
    batch = data.gather([0, 2], pad={"ragged": bl.Pad()})
    assert batch["x"].tolist() == [[-1, -1], [4, 5]]
    assert batch["ragged"].tolist() == [[1, 0, 0], [1, 1, 1]]
    with pytest.raises(ValueError, match="x must be on the CPU, in a dtype of NumPy's"):
        bl.from_arrays(x=tensor.bfloat16())
