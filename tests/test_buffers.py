import gc
import tracemalloc

import numpy as np
import pytest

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
