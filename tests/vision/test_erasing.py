import numpy as np
import pytest
from augmenting import assert_same_distribution, many, repeated, scene, tensor

import batchline as bl
from batchline import vision


def rectangles(is_erased):
    """Top, left, height and width, from bool [rows, H, W]."""
    ys, xs = is_erased.any(axis=2), is_erased.any(axis=1)
    assert (is_erased == ys[:, :, None] & xs[:, None]).all()
    return np.stack([ys.argmax(axis=1), xs.argmax(axis=1), ys.sum(axis=1), xs.sum(axis=1)], axis=1)


@pytest.mark.frameworks
@pytest.mark.parametrize("options", [{}, {"p": 1, "scale": (0.5, 0.9), "ratio": (0.5, 6)}])
def test_rectangles_are_drawn_as_torchvision_draws_them(options):
    from torchvision.transforms import v2

    ones, op = np.ones((20, 31, 1), np.uint8), v2.RandomErasing(**options)
    theirs = np.array(repeated(4000, lambda: op(tensor(ones))[0].numpy()))
    ours = many(4000, ones, vision.RandomErasing(**options))[..., 0]
    assert_same_distribution(rectangles(ours == 0), rectangles(theirs == 0))


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_value_is_levels_before_normalize_and_floats_after_it(layout, dtype):
    normalize = vision.Normalize(0, 1 / 255, layout, dtype)
    plain, before, after = (
        np.moveaxis(many(30, scene(), *ops), layout.index("C") + 1, -1)
        for ops in (
            [normalize],
            [vision.RandomErasing(value=(1, 2, 3)), normalize],
            [normalize, vision.RandomErasing(value=(-0.5, -1.5, -2.5))],
        )
    )
    is_erased = after[..., 0] < 0
    assert 5 < rectangles(is_erased).any(axis=1).sum() < 25
    assert after.dtype == dtype
    assert (after == np.where(is_erased[..., None], (-0.5, -1.5, -2.5), plain)).all()
    np.testing.assert_allclose(before, np.where(is_erased[..., None], (1, 2, 3), plain), 1e-6)


@pytest.mark.parametrize("value", [0, "random"])
@pytest.mark.parametrize("first", [vision.Normalize(0.5, 0.5), vision.Layout("CHW")])
def test_later_ops_move_the_rectangle(first, value):
    ops = [first, vision.RandomErasing(value=value)]
    flipped = many(20, scene(), *ops, vision.RandomFlip(p=1))
    np.testing.assert_array_equal(flipped[..., ::-1], many(20, scene(), *ops), strict=True)


def test_noise_is_standard_normal_or_uniform_levels_and_differs_by_row():
    black, erase = np.zeros((40, 40, 3), np.uint8), vision.RandomErasing(p=1, value="random")
    floats = many(50, black, vision.Normalize(0, 1), erase)
    floats = floats[floats != 0]
    assert (floats.mean(), floats.std()) == pytest.approx((0, 1), abs=0.03)
    assert len(np.unique(floats)) > 0.99 * len(floats)
    levels = many(50, black, erase)
    assert levels[levels != 0].mean() == pytest.approx(128, abs=2)


def test_padding_is_not_erased():
    images = [np.ones((size, size, 1), np.uint8) for size in (10, 30) * 8]
    data = bl.from_arrays(image=images).map(vision.RandomErasing(p=1, value=2))
    batch = bl.Loader(data, 16, pad={"image": bl.Pad(axis="all")}, workers=0).peek()["image"]
    assert (batch == 2).any(axis=(1, 2, 3)).all()
    assert (batch > 0).sum(axis=(1, 2, 3)).tolist() == [100, 900] * 8
