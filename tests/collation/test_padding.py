import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchline as bl


def test_every_axis_is_padded_at_its_end():
    rows = [np.arange(1, 7).reshape(2, 1, 3), None, np.array([8, 9]).reshape(1, 2, 1)]
    batch = bl.collate(rows, bl.Pad(axis="all"))
    assert batch.shape == (2, 2, 2, 3)
    assert "".join(map(str, batch.ravel())) == "123000456000800900000000"


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1), st.booleans())
def test_padding_agrees_with_numpys(sizes, is_fixed):
    rows = [{"x": np.arange(h * 2 * w).reshape(h, 2, w)} for h, w in sizes]
    pad = bl.Pad((0, -1), (None, 6) if is_fixed else None, -7, lengths="sizes", mask="mask")
    batch = bl.collate(rows, {"x": pad})
    height, width = np.max(sizes, axis=0)
    for row, (h, w), x, mask in zip(rows, sizes, batch["x"], batch["mask"], strict=True):
        after = [(0, height - h), (0, 0), (0, (6 if is_fixed else width) - w)]
        assert np.array_equal(x, np.pad(row["x"], after, constant_values=-7))
        assert np.array_equal(mask, x[:, 0] != -7)
    assert batch["sizes"].tolist() == list(map(list, sizes))


def test_one_axis_gives_flat_lengths_and_a_mask_along_it():
    rows = [{"x": np.ones((3, n), "f2")} for n in (2, 0, 1)]
    batch = bl.collate(rows, {"x": bl.Pad(lengths="n", mask="mask")})
    assert [array.dtype for array in batch.values()] == ["float16", "int64", "bool"]
    assert batch["n"].tolist() == [2, 0, 1]
    assert batch["mask"].tolist() == [[True, True], [False, False], [True, False]]


def test_rows_of_one_shape_are_padded_to_a_fixed_size():
    data = bl.from_arrays(x=np.ones((2, 2), int))
    batch = data.gather([0], {"x": bl.Pad(to=3, value=-100, mask="m", mask_dtype="int64")})
    assert (batch["x"].tolist(), batch["m"].tolist()) == ([[1, 1, -100]], [[1, 1, 0]])
    assert batch["m"].dtype == np.int64


def test_a_longer_row_is_an_error_and_never_cut():
    with pytest.raises(bl.DataError, match=r"row 1: .* length 4 on axis 0, more than Pad's to=3"):
        bl.collate([np.ones(3), np.ones(4)], bl.Pad(to=3))


def test_axes_that_are_not_padded_must_agree():
    with pytest.raises(bl.DataError, match=r"row 2: .* shape \(3, 1\)"):
        bl.collate([np.ones((2, 1)), np.ones((2, 5)), np.ones((3, 1))], bl.Pad())


@pytest.mark.parametrize(("dtype", "value"), [("u1", -100), ("i8", 0.5), ("?", 2), ("f2", -1e9)])
def test_a_value_that_the_dtype_cannot_hold_is_refused(dtype, value):
    with pytest.raises(ValueError, match=f"value={value} does not fit"):
        bl.collate([np.ones(1, dtype)], bl.Pad(value=value))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axis": "last"}, "axis, if not \"all\", must be an integer, not 'last'"),
        ({"to": -1}, "to must be an integer of at least 0"),
        ({"to": (1, 2)}, "one for each of axis"),
        ({"value": "0"}, "value must be a number"),
        ({"lengths": True}, "lengths must be the name of a field"),
        ({"lengths": "a", "mask": "a"}, "different names"),
        ({"mask_dtype": "yes"}, "mask_dtype must be a dtype"),
    ],
)
def test_wrong_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        bl.Pad(**arguments)
