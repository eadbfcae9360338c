import copy
import functools
import pickle
from collections.abc import MutableMapping

import numpy as np
import pytest

import batchline as bl


def numbers(count=6):
    return bl.from_arrays(x=np.arange(count), y=np.arange(count) * 10)


def whole(data, **options):
    [batch] = bl.Loader(data, len(data), **options)
    return batch


def draw(row, rng):
    return {**row, f"draw{len(row)}": rng.integers(2**63)}


def test_a_row_is_a_mutable_mapping():
    def edit(row):
        assert isinstance(row, MutableMapping)
        assert (list(row), len(row), "x" in row, row.get("z")) == (["x", "y"], 2, True, None)
        assert row == row.copy() == copy.deepcopy(row) == pickle.loads(pickle.dumps(row))
        row.copy().clear()
        row["z"] = row.pop("x")
        return {"first": 0} | row | {"last": 1}

    assert numbers().map(edit)[2] == {"first": 0, "y": 20, "z": 2, "last": 1}


def test_fields_may_be_changed_in_some_rows_and_unread_in_others():
    def edit(row):
        if row["x"] == 1:
            return bl.DROP
        if row["x"] % 2:
            row["y"] = -row["y"]
        return row

    assert whole(numbers().map(edit, edit), workers=0)["y"].tolist() == [0, 20, 30, 40, 50]
    assert whole(numbers().map(edit), workers=0)["y"].tolist() == [0, 20, -30, 40, -50]


def test_a_function_sees_only_its_own_rows_fields():
    data = bl.from_dataset([{"a": 1}, {"b": 2}]).map(lambda row: "".join(row))
    assert whole(data, workers=0) == ["a", "b"]


def test_functions_may_change_the_structure():
    pairs = numbers(2).map(lambda row: (row["x"], {"y": row["y"]}))
    assert whole(pairs)[1]["y"].tolist() == [0, 10]
    assert whole(pairs.map(lambda pair: pair[0])).tolist() == [0, 1]
    assert whole(numbers(2).map(lambda row: [np.ones(3), row["y"]]))[1].tolist() == [0, 10]


def test_a_field_that_is_not_read_is_not_decoded(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"not an image")
    data = bl.read_images(tmp_path).map(lambda row: row | {"n": len(row["path"])})
    assert len(data.filter(lambda row: row["n"]).select("n").gather([0])["n"]) == 1
    with pytest.raises(bl.DataError, match=r"broken\.jpg"):
        data.map(lambda row: {"shape": row["image"].shape})[0]


def test_returning_none_is_an_error():
    def forgetful(row):
        row["x"] += 1

    with pytest.raises(bl.DataError, match=r"row 0: forgetful returned None.\n.*bl.DROP"):
        whole(numbers().map(forgetful))
    with pytest.raises(ValueError, match=r"forgetful returned None. It must return the batch"):
        whole(numbers().map_batch(forgetful))


def test_each_random_function_draws_on_its_own():
    batch = whole(numbers().map(draw, draw))
    assert len({*batch["draw2"], *batch["draw3"]}) == 12


def test_steps_that_are_not_random_change_no_draw():
    expected = whole(numbers().map(draw))["draw2"]
    dropping = numbers().map(lambda row: row if row["x"] else bl.DROP).select("x", "y")
    assert np.array_equal(whole(dropping.map(draw))["draw2"], expected[1:])


def test_rng_reaches_any_kind_of_callable():
    class Callable:
        def __call__(self, row, *, rng):
            return draw(row, rng)

    @functools.wraps(draw)
    def decorated(*args, **kwargs):
        return draw(*args, **kwargs)

    partial = functools.partial(lambda extra, row, rng=None: draw(row, rng), 0)
    functions = [draw, Callable(), decorated, partial]
    assert len({int(numbers().map(function)[0]["draw2"]) for function in functions}) == 1


def test_batch_functions_run_in_turn_after_collation():
    data = numbers().map_batch(lambda b: {"x": b["x"] * 2}).map_batch(lambda b: b["x"] + 1)
    assert whole(data).tolist() == [1, 3, 5, 7, 9, 11]
    assert data[2:].gather([0, 1]).tolist() == [5, 7]
    assert data[3] == 7


def test_batch_functions_draw_anew_for_each_batch_and_epoch():
    def two_epochs():
        loader = bl.Loader(numbers().map_batch(draw).map_batch(draw), 2)
        return [batch[key] for batch in [*loader, *loader] for key in ("draw2", "draw3")]

    assert len(set(two_epochs())) == 12
    assert two_epochs() == two_epochs()


@pytest.mark.parametrize("method", ["map", "map_batch"])
def test_stop_iteration_in_a_function_does_not_end_the_epoch(method):
    data = getattr(numbers(), method)(lambda _: next(iter(())))
    with pytest.raises((bl.DataError, RuntimeError), match="raised StopIteration"):
        list(bl.Loader(data, 2))
