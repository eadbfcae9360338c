from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import checksum

import batchline as bl
from batchline.collation import Collator
from batchline.table import Table

SIZES = st.integers(0, 3)
KINDS = [
    st.integers(0, 9),
    st.floats(0, 9),
    st.text(max_size=1),
    st.lists(st.integers(0, 9), max_size=3),
    st.lists(st.floats(0, 9), max_size=3),
    SIZES.map(np.arange),
    SIZES.map(np.ones),
    st.tuples(SIZES, SIZES).map(np.ones),
    st.just(np.ones(2)),
    st.just(np.ones(3)),
    st.just({"a": 1, "b": np.ones(2)}),
    st.just({"b": np.ones(2), "a": 2}),
    st.just({"a": 0.5}),
    st.just((1, "a")),
    st.just((1, "a", 2)),
]


@given(st.data(), st.sampled_from([None, bl.Pad(axis="all", value=7, lengths="n", mask="m")]))
def test_batches_made_together_equal_those_made_alone(data, pad):
    kinds = st.sampled_from(data.draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=2)))
    batches, expected = [], []
    for _ in range(4):
        values = data.draw(st.lists(data.draw(kinds), min_size=1, max_size=3))
        rows = [{"x": value} for value in values] * data.draw(st.sampled_from([1, 30]))
        with suppress(bl.DataError, ValueError):
            expected.append(bl.collate(rows, pad and {"x": pad}))
            batches.append(rows)
    if batches:
        table = Table.from_rows([row for rows in batches for row in rows])
        made = Collator(pad and {"x": pad})(table, np.cumsum([0, *map(len, batches)]).tolist())
        assert (repr(made), checksum(made)) == (repr(expected), checksum(expected))


@pytest.mark.parametrize("odd", [0, 3])
def test_a_missing_key_is_named_with_its_row(odd):
    rows = [{"x": 1, "y": 2}, None, {"x": 1, "y": 2}, {"x": 1, "y": 2}]
    del rows[odd]["y"]
    with pytest.raises(bl.DataError, match=f"row {odd}: field 'y' is missing"):
        bl.collate(rows)


def test_a_key_that_the_first_row_lacks_does_not_vanish():
    with pytest.raises(bl.DataError, match=r"row 2: field \('meta', 'extra'\) is a single value"):
        bl.collate([{"meta": {"id": 1}}, {"meta": {"id": 1}}, {"meta": {"id": 1, "extra": 2}}])


@pytest.mark.parametrize("pad", [None, {"x": bl.Pad(axis="all")}])
def test_unequal_ranks_are_named(pad):
    rows = [{"x": np.ones(shape)} for shape in [(2, 3), (3,), (2, 3)]]
    with pytest.raises(bl.DataError, match=r"row 1: field 'x' has shape \(3,\), but .* \(2, 3\)"):
        bl.collate(rows, pad)


def test_unequal_shapes_say_how_to_pad():
    with pytest.raises(bl.DataError, match=r"row 0: .*\(5,\).*\n.*pad=\{'x': bl.Pad"):
        bl.collate([{"x": np.ones(n)} for n in (5, 2, 2)])
    with pytest.raises(bl.DataError, match=r"pad=bl.Pad"):
        bl.collate([np.ones(n) for n in (5, 2, 2)])


def test_unlike_structures_are_named():
    with pytest.raises(bl.DataError, match=r"row 2: the row is a tuple of 3, but .* tuple of 2"):
        bl.collate([(1, 2), (1, 2), (1, 2, 3)])
    with pytest.raises(bl.DataError, match="row 0: the row is a dict"):
        bl.collate([{"x": 1}, 1, 2])


def test_keys_may_come_in_any_order():
    assert bl.collate([{"a": "1", "b": "2"}, {"b": "4", "a": "3"}])["a"] == ["1", "3"]


def test_unknown_keys_are_kept_and_an_added_field_wins_a_clash():
    rows = [{"x": np.ones(n), "lengths": -1, "note": "kept"} for n in (1, 2)]
    batch = bl.collate(rows, {"x": bl.Pad(lengths="lengths")})
    assert (batch["lengths"].tolist(), batch["note"]) == ([1, 2], ["kept", "kept"])


def test_a_tuple_key_reaches_a_nested_field():
    rows = [({"ids": np.ones(n, int)}, n) for n in (1, 2)]
    inputs, _ = bl.collate(rows, {(0, "ids"): bl.Pad(lengths="n")})
    assert (inputs["ids"].tolist(), inputs["n"].tolist()) == ([[1, 0], [1, 1]], [1, 2])


def test_a_tuple_gets_added_fields_at_its_end():
    batch = bl.collate([([7], 0), ([8, 9], 1)], {0: bl.Pad(lengths="n")})
    assert [field.tolist() for field in batch] == [[[7, 0], [8, 9]], [0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("pad", "error", "message"),
    [
        ({"y": bl.Pad()}, KeyError, "There is no field 'y'"),
        ({("meta", "y"): bl.Pad()}, KeyError, "There is no field 'y'"),
        ({("x", "y"): bl.Pad()}, KeyError, "field 'x' is a single value"),
        (bl.Pad(), ValueError, r"as in pad=\{'x': bl.Pad"),
        ({"meta": bl.Pad()}, ValueError, r"as in pad=\{\('meta', 'id'\)"),
        ({"name": bl.Pad()}, ValueError, "Only numbers can be padded"),
        ({"x": bl.Pad(mask="x")}, ValueError, "would overwrite field 'x'"),
        ({"x": bl.Pad(axis=1)}, ValueError, "does not fit rows with 1 axes"),
        ({"x": 5}, ValueError, "pad must be like"),
        (True, ValueError, "pad must be like"),
    ],
)
def test_a_pad_that_cannot_apply_is_refused(pad, error, message):
    with pytest.raises(error, match=message):
        bl.collate([{"x": np.ones(2), "name": "a", "meta": {"id": 1}}], pad)


@pytest.mark.parametrize("rows", [[], [None], {"x": [1]}, 5])
def test_collate_needs_rows(rows):
    with pytest.raises(ValueError, match=r"collate (needs at least one row|takes a list of rows)"):
        bl.collate(rows)


def test_collate_is_what_a_loader_does():
    rows = [{"x": np.ones((2, n)), "y": n, "name": str(n)} if n else None for n in range(5)]
    pad = {"x": bl.Pad(lengths="n", mask="mask")}
    [batch] = bl.Loader(bl.from_dataset(rows), 5, pad=pad)
    assert checksum(batch) == checksum(bl.collate(rows, pad))


def test_a_users_collate_gets_a_list_of_plain_rows():
    loader = bl.Loader(bl.from_arrays(x=[1, 2, 3]).map(lambda row: row), 2, collate=lambda r: r)
    first, second = loader
    assert (first, second) == ([{"x": 1}, {"x": 2}], [{"x": 3}])
    assert type(first[0]) is dict
