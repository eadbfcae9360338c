import numpy as np
import pytest

import batchline as bl


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2**40], "int64"),
        ([0.5, float("inf")], "float32"),
        ([True, False], "bool"),
        ([True, 2], "int64"),
        ([1, 0.5], "float32"),
        ([True, 2, 0.5], "float32"),
        ([2**24 + 1, 0.5], "float64"),
        ([1j, 2], "complex64"),
        ([np.float64(0.1), np.float64(0.2)], "float64"),
        ([np.uint8(1), np.uint8(2)], "uint8"),
        ([np.uint8(1), 300], "int64"),
        ([np.uint8(1), np.int8(-1)], "int16"),
        ([np.array(1, "u1"), 300], "int64"),
        ([np.array([1], "u1"), np.array([300], "i2")], "int16"),
        ([np.array([1], "u1"), np.array([0.5], "f4")], "float32"),
        ([np.array([2**24 + 1], "i4"), np.array([0.5], "f4")], "float64"),
        ([np.ones(5000, "u1"), np.full(5000, 300, "i2")], "int16"),
    ],
)
def test_values_are_promoted_without_loss_in_either_order(values, dtype):
    for rows in values, values[::-1]:
        batch = bl.collate(rows)
        assert batch.dtype == dtype
        assert batch.tolist() == [np.asarray(row).tolist() for row in rows]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2**63], "row 1: field 'x' holds 9223372036854775808, which does not fit int64"),
        ([1, 10**400], "row 1: .* does not fit int64"),
        ([float("nan"), 1e39], "row 1: .* does not fit float32"),
        ([0.5, 2**53 + 1], "row 1: .* would round"),
        ([np.array([-1]), np.array([2**63 + 1], "u8")], "row 1: .* would round"),
        ([np.zeros(1), np.zeros(1), np.zeros(1, "M8[s]")], r"row 2: .* is datetime64\[s\]"),
        ([1, None, 2], "row 1: field 'x' is None, but in another row it is of type int"),
        (["1", 2, 3], "row 0: field 'x' is of type str"),
    ],
)
def test_what_would_lose_a_value_is_refused(values, message):
    with pytest.raises(bl.DataError, match=message):
        bl.collate([{"x": value} for value in values])


@pytest.mark.parametrize(
    "values", [["a", "b"], [b"a", b""], [None, "a"], [[1, 2], [3, 4]], [["a"], []], [{1}, int]]
)
def test_other_values_stay_lists(values):
    assert bl.collate([{"x": value} for value in values]) == {"x": values}


@pytest.mark.parametrize(
    ("lists", "dtype"),
    [
        ([[1], [2, 3]], "int64"),
        ([[], [0.5, 1]], "float32"),
        ([[1], [0.5, 1]], "float32"),
        ([[1], [0.5, 2**24 + 1]], "float64"),
        ([[np.float64(0.1)], []], "float64"),
        ([[], [True]], "bool"),
        ([(1, 2), (3, 4)], "int64"),
        ([(1,), (3, 4)], "int64"),
    ],
)
def test_padded_lists_become_arrays(lists, dtype):
    batch = bl.collate(lists, pad=bl.Pad())
    assert batch.dtype == dtype
    assert [row[: len(v)] for row, v in zip(batch.tolist(), lists, strict=True)] == [
        list(values) for values in lists
    ]


def test_an_empty_list_goes_with_lists_of_boxes():
    batch = bl.collate([[], [[1, 2, 3, 4.5]]], pad=bl.Pad(axis=0))
    assert batch.tolist() == [[[0, 0, 0, 0]], [[1, 2, 3, 4.5]]]


def test_a_list_that_is_not_rectangular_is_named():
    with pytest.raises(bl.DataError, match="row 1: the row cannot be made an array"):
        bl.collate([[[1]], [[1], [2, 3]]], pad=bl.Pad(axis="all"))


@pytest.mark.frameworks
def test_collation_agrees_with_torchs():
    import torch

    rows = [{"x": torch.rand(2, 3), "pair": (np.ones(2, "u1"), i), "s": "a"} for i in range(4)]
    ours, theirs = bl.collate(rows), torch.utils.data.default_collate(rows)
    torch.testing.assert_close(torch.from_numpy(ours["x"]), theirs["x"], rtol=0, atol=0)
    torch.testing.assert_close(list(map(torch.from_numpy, ours["pair"])), theirs["pair"])
    assert ours["s"] == theirs["s"]
