import numpy as np
import pytest

import batchline as bl


@pytest.fixture(params=[{"workers": 0}, {"workers": 3}, {"workers": 3, "prefetch": 1}], ids=str)
def make(request):
    return lambda data, size=4, **options: bl.Loader(data, size, **request.param, **options)


def failing(*bad, count=12):
    def check(row):
        if row["x"] in bad:
            raise OSError(f"cannot read {row['x']}")
        return row

    return bl.from_arrays(x=np.arange(count)).map(check)


def xs(batches):
    return [batch["x"].tolist() for batch in batches]


def test_a_bad_row_raises_in_its_turn_with_its_place_and_cause(make):
    loader, delivered = make(failing(150, count=200)[100:]), []
    with pytest.raises(
        bl.DataError, match=r"row 150: OSError: cannot read 150.\n.*max_e"
    ) as caught:
        delivered.extend(loader)
    assert len(delivered) == loader.step == 12
    assert (caught.value.file, caught.value.row) == (None, 150)
    assert "cannot read 150" in caught.value.cause
    assert isinstance(caught.value.__cause__, OSError)


def test_after_an_error_an_iterator_neither_skips_nor_ends(make):
    attempts = []

    def flaky(row):
        if row["x"] == 5 and len(attempts) < 2:
            raise OSError("not yet")
        return row

    iterator = iter(make(failing().map(flaky)))
    first = next(iterator)
    for _ in range(2):
        with pytest.raises(bl.DataError, match="row 5"):
            next(iterator)
        attempts.append(None)
    assert xs([first, *iterator]) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_bad_rows_are_left_out_and_listed_in_each_epoch(make):
    loader = make(failing(1, 6), max_errors=2)
    for _ in range(2):
        assert xs(loader) == [[0, 2, 3], [4, 5, 7], [8, 9, 10, 11]]
    assert [error.row for error in loader.report().errors] == [1, 6, 1, 6]


def test_one_bad_row_too_many_raises(make):
    with pytest.raises(bl.DataError, match=r"row 9: .*\n.*max_errors=2"):
        list(make(failing(1, 6, 9, 10), max_errors=2))


def test_a_batch_left_empty_is_passed_over_or_masked(make):
    data = failing(1, 4, 5, 6, 7)
    assert xs(make(data, max_errors=5)) == [[0, 2, 3], [8, 9, 10, 11]]
    batches = list(make(data, max_errors=5, last="pad"))
    assert [batch["batch_mask"].sum() for batch in batches] == [3, 0, 4]
    assert xs(batches)[:2] == [[0, 2, 3, 0], [0, 0, 0, 0]]


def test_a_bad_row_changes_no_other_rows_draws(make):
    def draws(data):
        noisy = data.map(lambda row, rng: (row["x"], rng.random()))
        batches = make(noisy, shuffle=True, max_errors=1)
        return {x: draw for batch in batches for x, draw in zip(*batch, strict=True)}

    expected = draws(failing())
    del expected[5]
    assert draws(failing(5)) == expected


def test_a_row_of_another_shape_is_named_by_its_place_in_the_source(make):
    data = bl.from_arrays(x=[np.ones(3 if i == 77 else 2) for i in range(100)])
    with pytest.raises(bl.DataError, match=r"row 77: field 'x' has shape \(3,\)"):
        list(make(data[::-1], shuffle=True))


@pytest.mark.parametrize("bad", [{"x": np.ones(9)}, {"x": None}, {"x": 1.0}, {"y": np.ones(1)}])
@pytest.mark.parametrize("use", [lambda data: data, lambda data: data.select("x")])
def test_a_row_that_cannot_be_padded_is_a_bad_row(make, use, bad):
    data = use(bl.from_dataset([bad if i == 5 else {"x": np.ones(2)} for i in range(12)]))
    pad = {"x": bl.Pad(to=3)}
    with pytest.raises(bl.DataError, match="row 5"):
        list(make(data, pad=pad))
    assert [len(batch["x"]) for batch in make(data, pad=pad, max_errors=1)] == [4, 3, 4]


def test_a_mistake_in_the_program_is_never_passed_over(make):
    with pytest.raises(KeyError, match="There is no field 'typo'"):
        list(make(failing().select("typo"), max_errors=100))
    with pytest.raises(ZeroDivisionError):
        list(make(failing().map_batch(lambda batch: 1 / 0), max_errors=100))
