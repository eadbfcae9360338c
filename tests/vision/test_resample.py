import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import noise, run_python

import batchline as bl
from batchline import vision
from batchline.columns import Dense
from batchline.vision.images import as_images

sides = st.integers(1, 90)


def applied(image, *ops):
    return bl.from_arrays(image=image[None]).map(*ops)[0]["image"]


def triangle_weights(length, scaled):
    """Plain NumPy twin of the kernel's bilinear taps, as a [scaled, length] matrix."""
    scale = length / scaled
    distances = np.arange(length) + 0.5 - (np.arange(scaled)[:, None] + 0.5) * scale
    weights = np.maximum(1 - np.abs(distances) / max(scale, 1), 0)
    return weights / weights.sum(axis=1, keepdims=True)


@given(st.tuples(sides, sides), st.tuples(sides, sides), st.integers(1, 7))
def test_the_kernel_equals_its_numpy_twin(source, size, channels):
    image = np.random.default_rng(0).normal(size=(source[0] + 4, source[1], channels)).astype("f")
    down, across = map(triangle_weights, image.shape, size)
    expected = np.einsum("yh,hwc,xw->yxc", down, image, across, optimize=True)
    np.testing.assert_allclose(applied(image, vision.Resize(size)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("filter", "tolerance"), [("bilinear", 1), ("nearest", 0), ("bicubic", 2), ("lanczos", 2)]
)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.booleans())
def test_filters_match_pillow_on_noise_and_checkerboards(filter, tolerance, source, size, is_board):
    board = (np.indices(source).sum(axis=0) % 2 * 255).astype(np.uint8)
    image = np.stack([board] * 3, axis=2) if is_board else noise(*source)
    expected, method = Image.fromarray(image), Image.Resampling[filter.upper()]
    down, across = np.subtract(source, size)
    if int(Image.__version__.split(".")[0]) < 13 and down > max(2 * across, 0):
        expected = expected.resize((source[1], size[0]), method)  # as later Pillows would
    expected = expected.resize(size[::-1], method)
    errors = applied(image, vision.Resize(size, filter=filter)) - np.asarray(expected, int)
    assert np.abs(errors).max() <= tolerance


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ([[0, 10, 20, 30, 40, 50, 60, 70]], [[11, 35, 59]]),
        ([[0, 0, 0, 255, 0, 0, 0, 0]], [[46, 27]]),
        (
            [[0, 100], [200, 255]],
            [[0, 25, 75, 100], [50, 72, 117, 139], [150, 167, 200, 216], [200, 214, 241, 255]],
        ),
    ],
)
def test_pillows_worked_values(image, expected):
    ours = applied(np.uint8(image), vision.Resize(np.shape(expected)))
    assert np.abs(ours - np.array(expected)).max() <= (len(image) > 1)  # it rounds between axes


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (
            [[1, 2], [3, 4]],
            [
                [1, 1.25, 1.75, 2],
                [1.5, 1.75, 2.25, 2.5],
                [2.5, 2.75, 3.25, 3.5],
                [3, 3.25, 3.75, 4],
            ],
        ),
        ([[1, 2], [3, 4]], [[2.5]]),
        ([[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[2, 3.5], [6.5, 8]]),
        ([[0, 10, 20, 30, 40, 50, 60, 70]], [[8.333333969116211, 35, 61.66667175292969]]),
        ([[0, 0, 0, 255, 0, 0, 0, 0]], [[0, 0]]),
    ],
)
def test_tensorflows_worked_values(image, expected):
    resize = vision.Resize(np.shape(expected), antialias=False)
    np.testing.assert_allclose(applied(np.float32(image), resize), expected, rtol=1e-6)
    levels = applied(np.uint8(image), resize, vision.Normalize(0, 1 / 255))[0]
    np.testing.assert_allclose(levels, expected, rtol=1e-6)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("width", [1, 21, 22, 64, 65, 150])
def test_normalising_laying_out_and_padding(layout, dtype, width):
    images = [noise(17, width, seed=1), noise(33, width + 3, seed=2)]
    mean, std = np.array([0.1, 0.5, 0.9]), np.array([0.2, 0.3, 0.4])
    data = bl.from_arrays(image=images).map(vision.Normalize(mean, std, layout, dtype))
    batch = data.gather([0, 1], pad={"image": bl.Pad("all", value=-9)})["image"]
    assert batch.dtype == dtype
    for image, row in zip(images, batch, strict=True):
        padding = [(0, 33 - len(image)), (0, width + 3 - image.shape[1]), (0, 0)]
        expected = np.pad((image / 255 - mean) / std, padding, constant_values=-9)
        row = row if layout == "HWC" else row.transpose(1, 2, 0)
        np.testing.assert_allclose(row, expected, rtol=2 * np.finfo(dtype).eps, atol=1e-6)


def test_float16_rounds_as_numpy_does():
    bits = np.random.default_rng(0).integers(0, 2**32, (300, 300), np.uint32)
    bits[::2] &= 0xFFFFF000  # ties
    floats = np.nan_to_num(bits.view(np.float32), nan=1)
    out = np.empty((1, 300, 300), np.float16)
    as_images(Dense(floats[None]), "image").write(out)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out[0], floats.astype(np.float16))


def test_layout_keeps_levels_and_padding_may_add_channels():
    np.testing.assert_array_equal(
        applied(noise(5, 9), vision.Layout()), noise(5, 9).transpose(2, 0, 1), strict=True
    )
    data = bl.from_arrays(image=[noise(5, 9)]).map(vision.RandomFlip(0))
    padded = data.gather([0], pad={"image": bl.Pad(to=4, value=7)})["image"][0]
    np.testing.assert_array_equal(padded, np.dstack([noise(5, 9), np.full((5, 9), 7)]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: vision.Normalize(0.5, 0), "std=0"),
        (lambda: vision.Normalize((1, 2), (1, 2, 3)), "each channel"),
        (lambda: vision.Normalize(0, 1, layout="NCHW"), "NCHW"),
        (lambda: vision.Normalize(0, 1, dtype="int8"), "int8"),
        (lambda: vision.Layout("WHC"), "WHC"),
        (lambda: applied(noise(5, 5, 4), vision.Normalize((0, 0, 0), 1)), "4 channels"),
        (lambda: applied(noise(5, 5), *[vision.Normalize(0, 1)] * 2), "Normalise once"),
        (lambda: applied(noise(5, 5) / 255, vision.Normalize(0, 1)), "float64"),
    ],
)
def test_wrong_uses_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_kernel_stays_in_bounds_and_runs_on_a_plain_cpu(tmp_path):
    code = """
        import numpy as np, batchline as bl
        from batchline import vision
        rng = np.random.default_rng(0)
        for channels in 1, 3, 4, 5:
            images = [np.full((*rng.integers(5, 140, 2), channels), 255, "B") for _ in range(9)]
            for size in (1, 1), (15, 17), (64, 64), (130, 65):
                for layout in "CHW", "HWC":
                    data = bl.from_arrays(image=images).map(vision.RandomResizedCrop(size))
                    data = data.map(vision.RandomFlip(), vision.Normalize(0, 1, layout, "float16"))
                    batch = data.gather(slice(None))
                    assert (batch["image"] == 1).all()
        """
    checked = {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    run_python(code, env=os.environ | checked)
