import numpy as np
import pytest
from support import checksum, run_python

import batchline as bl

DATA = bl.from_arrays(x=np.arange(60).reshape(20, 3), name=[str(row) for row in range(20)])


@pytest.mark.parametrize("last", ["drop", "pad"])
def test_local_devices_divide_the_leading_axis_of_every_field(last):
    options = {"last": last, "shuffle": True}
    divided = bl.Loader(DATA, 6, local_devices=3, **options)
    first, batches = divided.peek(), list(divided)
    assert checksum(first) == checksum(batches[0])
    for batch, flat in zip(batches, bl.Loader(DATA, 6, **options), strict=True):
        assert batch["x"].tolist() == [flat["x"][i : i + 2].tolist() for i in (0, 2, 4)]
        assert batch["name"] == [flat["name"][i : i + 2] for i in (0, 2, 4)]
    if last == "pad":
        assert batches[-1]["batch_mask"].tolist() == [[True, True], [False, False], [False, False]]


def test_local_devices_take_what_a_batch_function_makes():
    data = DATA.map_batch(lambda b: (np.concat([b["x"], b["x"]]), np.float32(0.5), 7))
    views, weight, number = bl.Loader(data, 4, local_devices=2).peek()
    assert (views.shape, weight, number) == ((2, 4, 3), 0.5, 7)
    with pytest.raises(ValueError, match=r"shape \(3,\) cannot be divided"):
        bl.Loader(DATA.map_batch(lambda b: b["x"][0]), 4, local_devices=2).peek()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local_devices": 4, "last": "drop"}, "multiple of local_devices=4"),
        ({"local_devices": 2}, 'needs full batches.*last="pad"'),
        ({"local_devices": 0}, "local_devices must be an integer of at least 1"),
        ({"to": "mxnet"}, "to must be one of 'numpy', 'torch'"),
        ({"device": "cuda"}, 'needs to="torch" or to="jax"'),
    ],
)
def test_an_impossible_target_is_refused_when_the_loader_is_built(options, message):
    with pytest.raises(ValueError, match=message):
        bl.Loader(DATA, 6, **options)


def test_a_short_batch_that_only_detected_ranks_reveal_is_refused_before_any_step(monkeypatch):
    loader = bl.Loader(DATA, 4, local_devices=2)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="20 rows at a global batch size of 8"):
        next(iter(loader))


def test_dropped_rows_never_change_the_shape_for_local_devices():
    data = DATA.map(lambda row: bl.DROP if row["name"] in ("0", "1") else row)
    with pytest.raises(ValueError, match=r'2 rows of this one are dropped.*last="pad"'):
        next(iter(bl.Loader(data, 4, last="drop", local_devices=2)))
    batch = next(iter(bl.Loader(data, 4, last="pad", local_devices=2)))
    assert batch["batch_mask"].tolist() == [[True, True], [False, False]]


def test_a_missing_framework_is_named_with_its_package():
    printed = run_python("""
        import sys
        import batchline as bl
        for to in "torch", "jax", "tensorflow", "paddle":
            sys.modules[to] = None
            try:
                bl.Loader(bl.from_arrays(x=[1]), 1, to=to)
            except ImportError as error:
                print(str(error).split("`")[1])
    """)
    packages = "torch", "jax", "tensorflow", "paddlepaddle"
    assert printed.splitlines() == [f"pip install {package}" for package in packages]
