"""The saved state's format, and the states that are refused."""

import numpy as np
import pytest

import batchline as bl

DATA = bl.from_arrays(id=np.arange(20))


def loader(data=DATA, **options):
    return bl.Loader(data, 4, **{"shuffle": True, "workers": 0, **options})


@pytest.fixture
def state():
    started = loader()
    next(iter(started))
    return started.state_dict()


def test_a_state_holds_no_rank_and_no_batch_size(state):
    assert list(state) == ["version", "epoch", "position", "rows", "dataset", "seed", "order"]
    assert [state[key] for key in ("version", "epoch", "position", "rows")] == [1, 0, 4, 20]


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"data": bl.from_arrays(id=np.arange(20) + 1)}, "its dataset is"),
        ({"data": DATA[::-1]}, "its dataset is"),
        ({"data": DATA[:16]}, "its rows is 20 and this loader's is 16"),
        ({"seed": 1}, "its seed is 0 and this loader's is 1"),
        ({"shuffle": False}, "its order is"),
    ],
)
def test_a_state_of_another_run_is_refused_unless_asked_for(state, options, difference):
    other = loader(**options)
    with pytest.raises(ValueError, match=f"{difference}.*strict=False"):
        other.load_state_dict(state)
    assert other.step == 0
    other.load_state_dict(state, strict=False)
    assert len(list(other)) == len(other) - 1


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: None, r"dict from Loader.state_dict\(\), not None"),
        (str, r"dict from Loader.state_dict\(\)"),
        (lambda state: {"loader": state}, "lacks 'version'.*whole of"),
        (lambda state: dict(list(state.items())[:-1]), "lacks 'order'"),
        (lambda state: {**state, "version": 2}, "version 2. Upgrade"),
        (lambda state: {"version": 2}, "version 2. Upgrade"),
        (lambda state: {**state, "position": 21}, "damaged.*position.*earlier checkpoint"),
        (lambda state: {**state, "position": -4}, "damaged.*position.*earlier checkpoint"),
        (lambda state: {**state, "position": 4.5}, "damaged.*position"),
        (lambda state: {**state, "epoch": "0"}, "damaged.*epoch"),
        (lambda state: {**state, "version": None}, "damaged.*version"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(state, damage, message, strict):
    fresh = loader()
    with pytest.raises(ValueError, match=message):
        fresh.load_state_dict(damage(state), strict)
    assert fresh.state_dict() == loader().state_dict()


def test_setting_the_running_epoch_does_not_rewind_the_state(state):
    running = loader()
    loop = iter(running)
    next(loop)
    running.set_epoch(0)
    assert (running.state_dict(), running.step) == (state, 1)
    assert len(list(loop)) == 4
