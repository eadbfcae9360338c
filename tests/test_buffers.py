import ctypes
import gc
import itertools
import mmap
import sys
import tracemalloc
from collections import deque

import numpy as np
import pytest

import batchline as bl
from batchline.buffers import Pool

LARGE = (512, 1024)


def address(array):
    return array.__array_interface__["data"][0]


@pytest.mark.parametrize("shape", [(1,), (3, 5), (131_071,), (131_073,), LARGE])
@pytest.mark.parametrize("dtype", ["u1", "f4", "M8[s]"])
def test_arrays_are_aligned_and_writable(shape, dtype):
    array = Pool().empty(shape, np.dtype(dtype))
    assert (array.shape, array.dtype) == (shape, dtype)
    assert address(array) % 64 == 0
    assert array.flags.writeable
    assert array.flags.c_contiguous


def test_a_freed_buffer_is_used_again():
    pool = Pool()
    pool.empty(LARGE, "u1").fill(7)
    occupant = np.ones(LARGE, "u1")  # it would take the memory, had that gone back to malloc
    again = pool.empty(LARGE, "u1")
    assert (again == 7).all()
    assert not np.shares_memory(again, occupant)


@pytest.mark.parametrize(
    "view",
    [lambda a: a[3:5], lambda a: a.T[1], lambda a: a.view("i1"), memoryview, np.from_dlpack],
    ids=["slice", "transpose", "cast", "memoryview", "dlpack"],
)
def test_a_buffer_is_not_used_again_while_any_view_lives(view):
    pool = Pool()
    array = pool.empty(LARGE, "u1")
    array.fill(1)
    kept = view(array)
    del array
    gc.collect(0)
    for _ in range(3):
        pool.empty(LARGE, "u1").fill(2)
    assert (np.asarray(kept) == 1).all()


def test_a_buffer_of_a_size_that_is_no_longer_asked_for_is_freed():
    tracemalloc.start()
    try:
        pool = Pool()
        pool.empty((32 << 20,), "u1")
        at_first, _ = tracemalloc.get_traced_memory()
        for _ in range(1000):
            pool.empty((1 << 20,), "u1")
        later, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert later < 2 << 20 < 32 << 20 < at_first


def test_idle_memory_is_bounded_and_freed_by_close():
    tracemalloc.start()
    try:
        pool = Pool()
        arrays = [pool.empty((32 << 20,), "u1") for _ in range(30)]  # never touched
        del arrays
        idle, _ = tracemalloc.get_traced_memory()
        pool.close()
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 32 << 20 < idle < 360 << 20
    assert left < 1 << 20


def resident(array):
    """The bytes that are in memory, of all that a batch was cut from."""
    whole = array.base.base.obj
    first = address(whole) + -address(whole) % mmap.PAGESIZE
    pages = np.zeros((address(whole) + whole.size - first) // mmap.PAGESIZE, np.uint8)
    arguments = first, len(pages) * mmap.PAGESIZE, address(pages)
    assert ctypes.CDLL(None).mincore(*map(ctypes.c_size_t, arguments)) == 0
    return int((pages & 1).sum()) * mmap.PAGESIZE


@pytest.mark.skipif(sys.platform != "linux", reason="only there are pages given back")
@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("ending", ["goes on", "is closed"])
def test_a_kept_batch_holds_its_values_and_not_its_neighbours_memory(is_padded, ending):
    rows = [np.full(20_000 + is_padded * n, n, np.float32) for n in range(64)]
    data = bl.from_arrays(x=rows).with_index()
    loader = bl.Loader(data, 2, shuffle=True, pad={"x": bl.Pad()}, workers=1, executor="threads")
    batches = loader.repeat()
    kept = [batch for n, batch in zip(range(1000), batches, strict=False) if n % 200 == 150]
    if ending == "is closed":
        loader.close()
    else:
        deque(itertools.islice(batches, 4000), 0)
    for batch in kept:
        assert resident(batch["x"]) < 600_000
        for row, index in zip(batch["x"], batch["index"], strict=True):
            assert (row[: len(rows[index])] == index).all()
    assert max(batch["x"].base.base.obj.size for batch in kept) > 2_000_000
