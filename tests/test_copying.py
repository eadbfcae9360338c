import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchline.columns import object_array
from batchline.copying import stack_padded, take_rows


@pytest.mark.parametrize("shape", [(), (3,), (2, 1000), (1333,)])
def test_taking_rows_equals_indexing(shape):
    base, rows = np.random.default_rng(0).random((50, *shape)), np.arange(99) * 7 % 50
    take_rows(base, rows, out := np.empty((len(rows), *shape)))
    np.testing.assert_array_equal(out, base[rows])


@pytest.mark.parametrize(("rows", "shape"), [([2], (1, 3)), ([-1], (1, 3)), ([0, 1], (1, 3))])
def test_it_refuses_rows_that_do_not_exist_or_do_not_fit(rows, shape):
    with pytest.raises(IndexError):
        take_rows(np.zeros((2, 3)), np.array(rows), np.empty(shape))


@given(st.data(), st.lists(st.integers(0, 4), min_size=1, max_size=4), st.sampled_from("?Bhfdq"))
def test_the_kernel_equals_numpy_padding(data, largest, dtype):
    shape = st.tuples(*(st.just(size) | st.integers(0, size) for size in largest))
    shapes = data.draw(st.lists(shape, min_size=1, max_size=4))
    arrays = [np.arange(np.prod(shape)).astype(dtype).reshape(shape) for shape in shapes]
    first = data.draw(st.integers(0, len(arrays)))
    larger = [size + 1 for size in largest]
    outs = [np.empty((first, *largest), dtype), np.empty((len(arrays) - first, *larger), dtype)]
    stack_padded(object_array(arrays), np.array(shapes), outs, 9)
    for array, row in zip(arrays, [*outs[0], *outs[1]], strict=True):
        padding = [(0, size - own) for size, own in zip(row.shape, array.shape, strict=True)]
        np.testing.assert_array_equal(row, np.pad(array, padding, constant_values=9))


@pytest.mark.parametrize("width", [3, 63, 785, 4096, 4097])
@pytest.mark.parametrize("offset", [0, 1, 63])
def test_a_batch_large_enough_to_be_streamed_is_the_same_at_any_alignment(width, offset):
    rng, lines = np.random.default_rng(0), (1 << 18) // width + 1
    arrays = [rng.integers(0, 7, (lines, n), "u1") for n in (width, 0, 1, width // 2, width - 1)]
    memory = np.full(5 * lines * width + 128, 8, "u1")
    out = memory[offset:][: 5 * lines * width].reshape(5, lines, width)
    stack_padded(object_array(arrays), np.array([a.shape for a in arrays]), [out], 9)
    padded = [np.pad(a, [(0, 0), (0, width - a.shape[1])], constant_values=9) for a in arrays]
    np.testing.assert_array_equal(out, padded)
    assert (memory == 8).sum() == 128


@pytest.mark.parametrize("shape", [(1, 3), (2, 4), (0, 4), (1, 4, 1)])
def test_it_refuses_to_write_outside_the_batch(shape):
    with pytest.raises(ValueError, match="do not fit"):
        stack_padded(object_array([np.zeros(4)]), np.array([[4]]), [np.zeros(shape)], 0)
