import pytest

import batchline as bl

DATA = bl.from_arrays(a=[1], b=[2], c=[3])


def test_select_keeps_fields_in_the_order_given():
    assert list(DATA.select("c", "a")[0].items()) == [("c", 3), ("a", 1)]
    assert DATA.select("c", "a", "c", as_tuple=True)[0] == (3, 1, 3)


def test_positions_in_a_tuple_are_counted_afresh():
    data = DATA.select("a", "b", "c", as_tuple=True).select(2, 1)
    assert data[0] == (3, 2)
    assert data.select(0)[0] == (3,)


def test_rename_keeps_the_order_and_can_swap():
    assert list(DATA.rename(z="a")[0].items()) == [("z", 1), ("b", 2), ("c", 3)]
    assert DATA.rename(a="b", b="a")[0] == {"a": 2, "b": 1, "c": 3}


def test_naming_positions_makes_dicts():
    assert bl.from_dataset([(1, 2)]).rename(x=0, y=1)[0] == {"x": 1, "y": 2}


def test_fields_that_only_some_rows_have_can_be_selected_away():
    data = bl.from_dataset([{"x": 1}, {"x": 2, "note": "extra"}])
    assert data.select("x").gather([0, 1])["x"].tolist() == [1, 2]


@pytest.mark.parametrize("use", [lambda d: d.select("x", "y"), lambda d: d.rename(z="y")])
def test_a_row_that_lacks_a_field_fails_in_any_company(use):
    data = use(bl.from_dataset([{"x": 1, "y": 1}] * 5 + [{"x": 1}] + [{"x": 1, "y": 1}] * 5))
    for batch_size in 1, 4:
        with pytest.raises(ValueError, match="There is no field 'y'"):
            list(bl.Loader(data, batch_size, workers=0))
