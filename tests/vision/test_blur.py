import numpy as np
import pytest
from augmenting import assert_same_distribution, errors, many, once, repeated, scene, tensor
from support import noise

from batchline import vision


def numpy_blur(pixels, sizes, sigma):
    for axis, size in zip((1, 0), sizes, strict=True):
        weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
        margins = [(size // 2 * (a == axis),) * 2 for a in range(3)]
        padded = np.pad(pixels.astype(float), margins, "reflect")
        pixels = np.apply_along_axis(np.convolve, axis, padded, weights / weights.sum(), "valid")
    return pixels


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 5, 1), (30, 64, 1), (21, 43, 3), (9, 17, 4)])
@pytest.mark.parametrize(("sizes", "sigma"), [((1, 1), 1), ((3, 9), 0.1), ((23, 5), 1.7)])
def test_blur_equals_its_numpy_twin(shape, sizes, sigma):
    op, pixels = vision.GaussianBlur(sizes, sigma), noise(*shape)
    expected = numpy_blur(pixels, sizes, sigma)
    assert errors(once(pixels, op), expected).max() < 0.501
    assert errors(once(pixels * np.uint16(200), op), expected * 200).max() < 0.6
    assert errors(once(pixels - np.float32(500), op), expected - 500).max() < 0.001


def test_blurring_commutes_with_normalising():
    blur, normalize = vision.GaussianBlur(7, 1.5), vision.Normalize(0.5, 1 / 255)
    assert errors(once(scene(), normalize, blur), once(scene(), blur, normalize)).max() < 0.501


@pytest.mark.frameworks
@pytest.mark.parametrize("arguments", [(23, 0.1), (23, 2.0), ((5, 11), 3.0)])
def test_blur_is_within_a_level_of_torchvisions(arguments):
    from torchvision.transforms import v2

    pixels = noise(40, 50)
    found = errors(
        once(pixels, vision.GaussianBlur(*arguments)), v2.GaussianBlur(*arguments)(tensor(pixels))
    )
    assert found.max() <= 1
    assert found.mean() < 0.002


@pytest.mark.frameworks
def test_sigma_is_drawn_as_torchvision_draws_it():
    from torchvision.transforms import v2

    dot = np.pad(np.ones((1, 1, 1), np.float32), [(5, 5), (5, 5), (0, 0)])
    theirs = repeated(2000, lambda: v2.GaussianBlur(7)(tensor(dot))[0, 5, 5].item())
    assert_same_distribution(many(2000, dot, vision.GaussianBlur(7))[:, 5, 5], theirs)
