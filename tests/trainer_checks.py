"""What every trainer must do with 21 rows in 4 epochs of 4 steps. A run is a list of ranks."""

import pytest


def assert_epochs_hold_each_row_once(ranks):
    assert {len(rank["steps"]) for rank in ranks} == {16}
    orders = [
        tuple(
            id for step in range(first, first + 4) for r in ranks for id in r["steps"][step]["id"]
        )
        for first in range(0, 16, 4)
    ]
    assert [sorted(order) for order in orders] == [list(range(21))] * 4
    assert len(set(orders)) == 4


def assert_resumes_match(unbroken, resumed):
    """Each resumed run's name ends with the number of batches that came before it."""
    assert resumed
    for name, run in resumed.items():
        assert run["steps"] == unbroken["steps"][int(name.rpartition("-")[2]) :], name
        assert run["weight"] == pytest.approx(unbroken["weight"]), name


def mean_square(ids):
    return pytest.approx(sum(id**2 for id in ids) / len(ids), rel=1e-5)
