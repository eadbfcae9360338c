import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchline.columns import object_array
from batchline.copying import stack_padded


@given(st.data(), st.lists(st.integers(0, 4), min_size=1, max_size=4), st.sampled_from("?Bhfdq"))
def test_the_kernel_equals_numpy_padding(data, largest, dtype):
    shape = st.tuples(*(st.just(size) | st.integers(0, size) for size in largest))
    shapes = data.draw(st.lists(shape, min_size=1, max_size=4))
    arrays = [np.arange(np.prod(shape)).astype(dtype).reshape(shape) for shape in shapes]
    out = np.empty((len(arrays), *largest), dtype)
    stack_padded(object_array(arrays), np.array(shapes), out, 9)
    for array, row in zip(arrays, out, strict=True):
        padding = [(0, size - own) for size, own in zip(largest, array.shape, strict=True)]
        np.testing.assert_array_equal(row, np.pad(array, padding, constant_values=9))


def test_it_refuses_to_write_outside_the_batch():
    with pytest.raises(ValueError, match="do not fit"):
        stack_padded(object_array([np.zeros(4)]), np.array([[4]]), np.zeros((1, 3)), 0)
