import gc
import importlib
import pickle
import weakref
from collections import namedtuple

import numpy as np
import pytest
from support import checksum, run_python

import batchline as bl

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:No ccache found")]

FRAMEWORKS = ["torch", "jax", "tensorflow", "paddle"]
DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 complex64 >i4"
Pair = namedtuple("Pair", ["left", "right"])


@pytest.fixture(params=FRAMEWORKS)
def to(request):
    return request.param


def tensor_type(to):
    return getattr(importlib.import_module(to), "Array" if to == "jax" else "Tensor")


def native(to, array):
    """A tensor that the framework itself makes."""
    maker = dict(zip(FRAMEWORKS, ["tensor", "device_put", "constant", "to_tensor"], strict=True))
    return getattr(importlib.import_module(to), maker[to])(array)


def address(to, tensor):
    if to == "tensorflow":
        return np.frombuffer(memoryview(tensor), np.uint8).ctypes.data
    return tensor.unsafe_buffer_pointer() if to == "jax" else tensor.data_ptr()


def large(rows):
    """Rows whose batches are large enough for the pool."""
    return bl.from_arrays(x=np.random.default_rng(0).random((rows, 20_000), np.float32))


@pytest.mark.parametrize("shape", [(), (3,), (1, 1), (0,)])
def test_every_dtype_keeps_its_values(to, shape):
    values = np.arange(50 * np.prod(shape, dtype=int)).reshape(50, *shape) % 100
    columns = {dtype: values.astype(dtype) for dtype in DTYPES.split()}
    batches = list(bl.Loader(bl.from_arrays(**columns), 7, to=to))
    for dtype, column in columns.items():
        assert all(isinstance(batch[dtype], tensor_type(to)) for batch in batches)
        delivered = np.concat([np.asarray(batch[dtype]) for batch in batches])
        np.testing.assert_array_equal(delivered, column)
        is_changed = {"jax": "64" in dtype, "paddle": dtype[0] == "u"}.get(to)
        assert is_changed or delivered.dtype.name == column.dtype.name


def test_bfloat16_stays_bfloat16(to):
    import ml_dtypes
    import torch

    data = bl.from_arrays(x=np.array([1.5, -2, 256], np.float32))
    for narrow in lambda x: x.astype(ml_dtypes.bfloat16), lambda x: torch.tensor(x).bfloat16():
        batch = bl.Loader(data.map_batch(lambda b, f=narrow: f(b["x"])), 3, to=to).peek()
        assert isinstance(batch, tensor_type(to))
        assert "bfloat16" in str(batch.dtype)
        assert [float(value) for value in batch] == [1.5, -2, 256]


def test_small_batches_at_odd_addresses_can_be_computed_with(to):
    x = np.arange(3000, dtype=np.float32).reshape(-1, 3)
    doubled = [np.asarray(b["x"] + b["x"]) for b in bl.Loader(bl.from_arrays(x=x), 5, to=to)]
    np.testing.assert_array_equal(np.concat(doubled), 2 * x)


def test_a_large_batch_is_not_copied(to):
    data = large(12).map_batch(lambda batch: (batch["x"], batch["x"].ctypes.data))
    for tensor, made_at in bl.Loader(data, 12, to=to, executor="threads"):
        assert address(to, tensor) == made_at


@pytest.mark.parametrize("is_sliced", [False, True])
def test_kept_tensors_never_change(to, is_sliced):
    data, part = large(400), slice(1, 3) if is_sliced else slice(None)
    kept = []
    with bl.Loader(data, 4, to=to, workers=2) as loader:
        for _ in range(2):
            kept += [batch["x"][part] if is_sliced else batch["x"] for batch in loader]
    gc.collect()
    assert checksum(kept) == checksum([batch["x"][part] for batch in bl.Loader(data, 4)] * 2)


def test_a_dropped_tensor_frees_its_buffer(to):
    buffers = []

    def watch(batch):
        buffers.append(weakref.ref(batch["x"].base))
        return batch

    for _ in bl.Loader(large(200).map_batch(watch), 4, to=to, workers=0):
        pass
    gc.collect()
    assert sum(buffer() is not None for buffer in buffers) < len(buffers) / 2


def test_writing_to_a_tensor_changes_neither_the_source_nor_another_batch():
    x = np.zeros((64, 2), np.float32)
    for batch in bl.Loader(bl.from_arrays(x=x), 2, to="torch"):
        assert not batch["x"].any()
        batch["x"] += 1
    assert not x.any()


@pytest.mark.parametrize("maker", ["numpy", *FRAMEWORKS])
def test_a_collate_may_return_any_frameworks_tensors_in_any_structure(to, maker):
    def collate(rows):
        x = np.stack([row["x"] for row in rows])
        x = x if maker == "numpy" else native(maker, x)
        return {"pair": Pair(x, "text"), "list": [{"x": x}, None], "names": ["a"], "count": 2}

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    [batch] = bl.Loader(bl.from_arrays(x=x), 2, collate=collate, to=to, workers=0)
    for tensor in batch["pair"].left, batch["list"][0]["x"]:
        assert isinstance(tensor, tensor_type(to))
        np.testing.assert_array_equal(np.asarray(tensor), x)
    assert (batch["pair"].right, batch["names"], batch["count"]) == ("text", ["a"], 2)


def test_a_frameworks_own_tensors_are_padded_and_divided(to):
    data = bl.from_arrays(x=np.arange(1, 7, dtype=np.int32)).map_batch(lambda b: native(to, b["x"]))
    batches = list(bl.Loader(data, 4, last="pad", local_devices=2, to=to, workers=0))
    assert all(isinstance(field, tensor_type(to)) for batch in batches for field in batch)
    assert [np.asarray(x).tolist() for x, _ in batches] == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]


def test_views_of_any_layout_and_numpy_scalars_become_tensors(to):
    def views(batch):
        x = batch["x"]
        dates = x.astype("datetime64[D]")
        return x[::-1], x.T, x[:, ::2], np.broadcast_to(x, (2, 2, 3)), x.max(), dates

    data = bl.from_arrays(x=np.arange(6, dtype=np.int32).reshape(2, 3)).map_batch(views)
    batch = bl.Loader(data, 2, to=to).peek()
    assert checksum(batch) == checksum(bl.Loader(data, 2).peek())
    assert [isinstance(field, tensor_type(to)) for field in batch] == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("to", "value", "dtype"),
    [
        ("jax", 2**31, "int64"),
        ("jax", -(2**31) - 1, "int64"),
        ("jax", 2**32, "uint64"),
        ("paddle", 2**63, "uint64"),
    ],
)
def test_an_integer_that_would_wrap_is_an_error(to, value, dtype):
    fits = value - 1 if value > 0 else value + 1
    loop = iter(bl.Loader(bl.from_arrays(key=np.array([0, fits, 0, value], dtype)), 2, to=to))
    assert np.asarray(next(loop)["key"]).tolist() == [0, fits]
    with pytest.raises(ValueError, match=f"'key' holds {value}, which does not fit"):
        next(loop)


def test_64_bits_follow_jaxs_own_setting():
    import jax

    data = bl.from_arrays(key=[2**40], x=np.array([0.1]))
    with jax.enable_x64(True):
        [batch] = bl.Loader(data, 1, to="jax")
        assert (batch["key"].tolist(), batch["x"].tolist()) == ([2**40], [0.1])
    assert bl.Loader(data.select("x"), 1, to="jax").peek()["x"].dtype == np.float32


def test_batches_reach_jax_by_explicit_transfers_that_compile_nothing(caplog):
    import jax

    data = bl.from_arrays(x=[np.ones(length, np.float32) for length in range(71, 75)])
    with jax.transfer_guard("disallow"), jax.log_compiles():
        assert [batch["x"].size for batch in bl.Loader(data, 1, to="jax")] == [71, 72, 73, 74]
    assert "Compiling" not in caplog.text


def test_a_running_loader_can_be_pickled(to):
    loader = bl.Loader(bl.from_arrays(x=[1, 2, 3]), 2, to=to)
    batches = list(loader)
    assert checksum(list(pickle.loads(pickle.dumps(loader)))) == checksum(batches)


def test_a_program_that_ends_with_live_tensors_and_workers_ends_cleanly(to):
    code = """
        import sys
        import numpy as np
        import batchline as bl
        loop = bl.Loader(bl.from_arrays(x=np.ones((64, 20_000), "f4")), 4, to=sys.argv[1]).repeat()
        kept = [next(loop)["x"] for _ in range(3)]
        print(float((kept[0] + kept[2])[0, 0]))
    """
    assert run_python(code, to).split()[-1] == "2.0"
