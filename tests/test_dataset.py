import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import checksum

import batchline as bl
from batchline import vision
from batchline.digest import code_digest


def numbers(count=100):
    return bl.from_arrays(x=np.arange(count))


def xs(data):
    return [x for batch in bl.Loader(data, 7, workers=0) for x in batch["x"].tolist()]


def noisy(row, rng):
    return {**row, "noise": rng.random()}


def test_rows_are_read_by_number_list_mask_and_slice():
    data = numbers(5)
    assert (len(data), data[1], data[-1], data[np.int8(2)]) == (5, {"x": 1}, {"x": 4}, {"x": 2})
    assert data.gather([4, 0, 0, -2])["x"].tolist() == [4, 0, 0, 3]
    assert data.gather(np.arange(5) > 2)["x"].tolist() == [3, 4]
    assert data.gather(slice(3, 99))["x"].tolist() == [3, 4]
    assert repr(data) == "<Dataset of 5 rows, fields 'x'>"


def test_gathering_no_rows_gives_an_empty_batch():
    batch = bl.from_arrays(x=np.ones((2, 3), "f"), name=["a", "b"]).gather([])
    assert checksum(batch) == checksum({"x": np.ones((0, 3), "f"), "name": []})


def test_rows_and_gathers_have_the_draws_of_the_first_epoch():
    data = numbers(6).map(noisy)
    [batch] = bl.Loader(data, 6)
    assert checksum(data.gather(range(6))) == checksum(batch)
    assert np.float32(data[4]["noise"]) == batch["noise"][4]


def test_subsets_by_range_and_by_list():
    assert xs(numbers()[10:25]) == list(range(10, 25))
    assert xs(numbers()[list(range(24, 9, -1))]) == list(range(24, 9, -1))
    assert len(numbers()[90:500]) == 10
    assert len(numbers()[[]]) == 0


def test_an_index_list_is_copied():
    rows = np.array([1, 2])
    subset = numbers()[rows]
    rows[0] = 50
    assert xs(subset) == [1, 2]


@pytest.mark.parametrize("index", [5, -6, [0, 5], [-6], np.array([2**63], np.uint64)])
def test_a_row_outside_the_dataset_is_refused(index):
    with pytest.raises(ValueError, match="outside this dataset of 5 rows") as caught:
        numbers(5)[index]
    assert isinstance(caught.value, IndexError)


def test_plain_loops_end_at_the_last_row():
    class ByIndex:
        __getitem__ = numbers(3).__getitem__

    assert list(numbers(3)) == list(ByIndex()) == [{"x": 0}, {"x": 1}, {"x": 2}]
    assert list(reversed(numbers(2))) == [{"x": 1}, {"x": 0}]


def test_an_index_error_in_a_function_does_not_end_a_loop():
    with pytest.raises(bl.DataError, match="row 1: IndexError"):
        list(numbers(3).map(lambda row: {"x": [0][row["x"]]}))


@given(st.data())
def test_every_way_of_reading_views_of_views_agrees(case):
    data = numbers(30).split([3, 1], seed=4)[0]
    expected = [row["x"] for row in data]
    for _ in range(3):
        part = case.draw(st.slices(len(expected)))
        data, expected = bl.concat(data[part], data[:2]), expected[part] + expected[:2]
        rows = case.draw(st.lists(st.integers(-len(data), len(data) - 1), min_size=1))
        data, expected = data[rows], [expected[row] for row in rows]
    assert xs(data) == xs(pickle.loads(pickle.dumps(data))) == expected
    assert data.gather(slice(None))["x"].tolist() == expected
    assert [data[i]["x"] for i in range(len(data))] == expected


@pytest.mark.parametrize(
    ("count", "weights", "sizes"),
    [
        (100, [5, 4, 1], [50, 40, 10]),
        (90, [7, 3], [63, 27]),
        (90, [0.7, 0.3], [63, 27]),
        (90, np.array([0.7, 0.3], "f"), [63, 27]),
        (90, [1 / 3, 2 / 3], [30, 60]),
        (11, [1, 1, 1], [3, 3, 5]),
        (11, [1, 1, 0], [5, 6, 0]),
        (5000, [8, 2], [4000, 1000]),
        (0, [1, 1], [0, 0]),
    ],
)
def test_a_split_is_disjoint_and_covers_the_data(count, weights, sizes):
    parts = numbers(count).split(weights)
    assert [len(part) for part in parts] == sizes
    assert sorted(x for part in parts for x in xs(part)) == list(range(count))


def test_a_split_is_decided_by_its_seed():
    first, again, other = (xs(numbers().split([1, 1], seed)[0]) for seed in (0, 0, 1))
    assert first == again
    assert set(first) not in (set(other), set(range(50)))


def test_a_range_of_a_validation_split_holds_no_training_row():
    train, validation = numbers().split([8, 2])
    assert not set(validation.gather(slice(0, 20))["x"]) & set(xs(train[0:80]))


def test_lookup_gives_rows_in_the_order_asked():
    data = numbers(200).with_columns(name=[f"n{i}" for i in range(200)])
    assert xs(data.lookup("name", ["n150", "n3", "n150"])) == [150, 3, 150]
    assert xs(data[::-1].lookup("x", np.array([7, 199]))) == [7, 199]
    assert xs(data.map(noisy).lookup("name", ["n3"])) == [3]
    with pytest.raises(KeyError, match="No row has name='n200'"):
        data.lookup("name", ["n200"])
    with pytest.raises(ValueError, match="Rows 0 and 2 both have x=1"):
        data[[1, 5, 1]].lookup("x", [1])


@pytest.mark.parametrize("batched", [False, True])
def test_a_filter_has_an_exact_length(batched):
    kept = numbers(5000).filter(lambda row: row["x"] % 7 == 0, batched=batched)
    assert len(kept) == 715
    assert xs(kept) == list(range(0, 5000, 7))
    assert len(kept.filter(lambda row: row["x"] < 0, batched=batched)) == 0


def test_a_filter_counts_rows_past_dropped_ones():
    data = bl.from_dataset([{"x": i} if i % 3 else None for i in range(200)])
    assert xs(data.filter(lambda row: row["x"] > 195)) == [196, 197, 199]


def test_a_batched_filter_gets_ragged_fields_as_lists():
    data = numbers(3).with_columns(ids=[np.ones(n) for n in (1, 5, 2)])
    short = data.filter(lambda batch: [len(ids) < 3 for ids in batch["ids"]], batched=True)
    assert xs(short.select("x")) == [0, 2]


def test_a_filter_names_a_row_on_which_it_fails():
    with pytest.raises(bl.DataError, match=r"row 70: ZeroDivisionError.*\n.*filter's fn"):
        numbers().filter(lambda row: 1 / (int(row["x"]) - 70))


def test_a_keyed_filter_is_stored_until_the_data_or_an_op_changes():
    class Shift:
        def __init__(self, by):
            self.by = by

        def __call__(self, row):
            return {"x": row["x"] + self.by}

    def large(array, by=0, key="large"):
        seen = []
        data = bl.from_arrays(x=array).map(Shift(by))
        kept = data.filter(lambda row: seen.append(1) or row["x"] > 997, key=key)
        return xs(kept), len(seen)

    array = np.arange(1000)
    assert large(array) == ([998, 999], 1000)
    assert large(array.copy()) == ([998, 999], 0)
    assert large(array, key="other") == ([998, 999], 1000)
    assert large(array, by=1) == ([998, 999, 1000], 1000)
    array[1] = 5000
    assert large(array) == ([5000, 998, 999], 1000)


def test_with_index_counts_in_the_dataset_that_it_is_called_on():
    data = numbers()[10:].map(lambda row: bl.DROP if row["x"] == 13 else row).with_index()[2:5]
    batch = data.gather(slice(None))
    assert batch["x"].tolist() == [12, 14]
    assert checksum(batch["index"]) == checksum(np.array([2, 4], np.int64))


def test_added_columns_follow_their_rows():
    data = numbers(3).with_columns(name=["a", "b", "c"], x=[7, 8, 9])
    assert data[::-1][0] == {"x": 9, "name": "c"}
    assert bl.from_dataset([(5, 6)]).with_index()[0] == (5, 6, 0)
    assert bl.from_dataset(["a"]).with_index()[0] == ("a", 0)


def test_methods_leave_the_dataset_unchanged():
    data = numbers(3)
    data.map(noisy), data.with_index(), data.rename(y="x"), data.map_batch(len)
    assert checksum(data.gather([0, 1, 2])) == checksum({"x": np.arange(3)})


def test_concat_joins_unlike_sources():
    rows = bl.from_dataset([{"x": 2.5}, None, {"x": 3.5}])
    data = bl.concat(numbers(2), numbers(0), rows, numbers(1))
    assert len(data) == 6
    assert xs(data) == [0, 1, 2.5, 3.5, 0]
    assert data.gather([5, 4, 1, 2])["x"].tolist() == [0, 3.5, 1, 2.5]


def test_concat_gives_fields_in_one_order():
    data = bl.concat(bl.from_dataset([{"a": 1, "b": 2}]), bl.from_arrays(b=[4], a=[3]))
    assert [list(batch) for batch in bl.Loader(data, 1)] == [["a", "b"]] * 2


def test_concat_refuses_differing_classes():
    class Labelled(list):
        classes = ("cat", "dog")

    other = Labelled([1])
    other.classes = ["dog", "cat"]
    with pytest.raises(ValueError, match="equal classes, but dataset 0 has 'cat', 'dog' and"):
        bl.concat(bl.from_dataset(Labelled([1])), bl.from_dataset(other))


def test_parts_that_declare_different_boxes_are_refused_only_by_an_op_that_moves_boxes():
    data = bl.from_arrays(image=np.zeros((1, 4, 4, 3), "u1"), boxes=[np.ones((1, 4), "f")])
    parts = [data.map(vision.Boxes("boxes", format)) for format in ("xywh", "cxcywh")]
    assert len(bl.concat(*parts).select("boxes").gather([0, 1])["boxes"]) == 2
    with pytest.raises(ValueError, match="declare different boxes"):
        bl.concat(*parts).map(vision.RandomFlip(1)).gather([0, 1])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda d: d["x"], r"use select\('x'\)"),
        (lambda d: d[1.5], "Rows are chosen by integers"),
        (lambda d: d[[True, False]], "a bool for each of the 5 rows"),
        (lambda d: d[[[0]]], r"shape \(1, 1\)"),
        (lambda d: d.gather(3), "Rows are chosen by integers"),
        (lambda d: d.split(0.8), r"a list such as \[8, 2\], not 0.8"),
        (lambda d: d.split([]), "a positive number"),
        (lambda d: d.split([0, 0]), "a positive number"),
        (lambda d: d.split([2, -1]), "A weight must be .* not -1"),
        (lambda d: d.split([1, float("nan")]), "not nan"),
        (lambda d: d.split([1], seed=0.5), "seed must be an integer"),
        (lambda d: d.lookup("x", "a"), r"write \['a'\]"),
        (lambda d: d.filter("x > 1"), "must be callable"),
        (lambda d: d.filter(bool, key=1), "key must be a string"),
        (lambda d: d.filter(lambda row, rng: True), "cannot take rng"),
        (lambda d: d.filter(lambda batch: True, batched=True), "a bool for each row of its"),
        (lambda d: d.map(noisy).select("x")[:2].filter(bool), "filter after a random op"),
        (lambda d: bl.concat(d, d.map(noisy).select("x")).filter(bool), "after a random op"),
        (lambda d: d.map(None), "must be callable, not None"),
        (lambda d: d.map(vision.RandomFlip), r"as in RandomFlip\(...\)"),
        (lambda d: d.map(lambda image, label: image), r"\(image, label\) must take one argument"),
        (lambda d: d.map_batch(3), "must be callable"),
        (lambda d: d.map_batch(dict).map(dict), "must come before map_batch"),
        (lambda d: d.map_batch(dict)[:2].select("x"), "must come before map_batch"),
        (lambda d: d.select(), "select takes names"),
        (lambda d: d.select(["x"]), "select takes names"),
        (lambda d: d.with_index().rename(x="index"), "would overwrite 'x'"),
        (lambda d: d.with_columns(y=[1]), "y has 1 rows, but the dataset has 5"),
        (lambda d: bl.concat(), "concat takes Datasets"),
        (lambda d: bl.concat([d, d]), "concat takes Datasets"),
        (lambda d: bl.concat(d, d.with_index()), "dataset 1 has 'x', 'index'"),
        (lambda d: bl.concat(d, bl.from_dataset([{"y": 1}])), "equal fields"),
    ],
)
def test_misuse_is_refused_at_once(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(numbers(5))


@pytest.mark.parametrize(
    "use", [lambda d: d.select("y"), lambda d: d.rename(z="y"), lambda d: d.lookup("y", [1])]
)
def test_an_unknown_field_is_a_key_error(use):
    with pytest.raises(KeyError, match=r"There is no field 'y'. The fields are 'x'"):
        use(numbers())
    with pytest.raises(KeyError, match="There is no field 'y'"):
        use(numbers().map(dict))[0]


def test_iterating_gives_each_row_as_indexing_does_and_fails_only_at_the_bad_one():
    def jittered(row, rng):
        return bl.DROP if row["x"] % 7 == 4 else {"x": 1 / (500 - int(row["x"])) + rng.random()}

    data, seen = bl.from_arrays(x=np.arange(600)).map(jittered), []
    with pytest.raises(bl.DataError, match="row 500"):
        seen.extend(data)
    assert seen == [data[n] for n in range(500) if n % 7 != 4]


def test_reading_rows_does_not_change_the_digest_of_code_that_refers_to_the_dataset():
    def first():
        return data[0]

    data = numbers(3)
    before = code_digest(first)
    assert first() == next(iter(data))
    assert code_digest(first) == before


def test_a_state_of_masked_arrays_counts_a_mask_only_where_it_hides_something():
    def known_by(mask):
        rows = [{"x": np.ma.array([row, 2], mask=mask)} for row in range(50)]
        return bl.Loader(bl.from_dataset(rows), 2).state_dict()["dataset"]

    assert known_by(np.ma.nomask) == known_by([0, 0]) == "697d2eb9b6ce86cbf737e70fa4d19bd9"
    assert len({known_by([0, 0]), known_by([0, 1]), known_by([1, 0])}) == 3
