"""Helpers for the tests of augmentations."""

import numpy as np
from PIL import Image
from support import noise

import batchline as bl


def scene(height=37, width=53, channels=3, seed=0):
    """Smooth colours with some grain, in a narrower range than the levels allow."""
    coarse = Image.fromarray(noise(4, 5, seed=seed)).resize((width, height), Image.BICUBIC)
    pixels = np.asarray(coarse) * 0.7 + noise(height, width, seed=seed) * 0.1 + 20
    return pixels.astype(np.uint8)[..., :channels]


def pillow(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def tensor(pixels):
    import torch

    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)


def as_pixels(image):
    """[H, W, C] from Pillow's or torchvision's image."""
    if isinstance(image, Image.Image):
        return np.atleast_3d(image)
    return image.permute(1, 2, 0).numpy()


def once(pixels, *ops):
    return bl.from_arrays(image=pixels[None]).map(*ops)[0]["image"]


def many(count, pixels, *ops):
    """A batch of one image, drawn anew for each row."""
    rows = np.broadcast_to(pixels, (count, *pixels.shape))
    return bl.from_arrays(image=rows).map(*ops).gather(range(count))["image"]


def errors(ours, theirs):
    theirs = theirs if isinstance(theirs, np.ndarray) else as_pixels(theirs)
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(np.float64) - theirs)


def assert_same_distribution(ours, theirs):
    """A Kolmogorov-Smirnov test of each column, at a significance of 0.0001."""
    ours, theirs = (np.reshape(a, (len(a), -1)).astype(float).round(5) for a in (ours, theirs))
    limit = 2.23 * np.sqrt(1 / len(ours) + 1 / len(theirs))
    for a, b in zip(np.sort(ours.T), np.sort(theirs.T), strict=True):
        at = np.concatenate([a, b])
        gaps = a.searchsorted(at, "right") / len(a) - b.searchsorted(at, "right") / len(b)
        assert np.abs(gaps).max() < limit


def repeated(count, function):
    """Results of a function that draws from torch's generator, the same on every run."""
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(0)
        return [function() for _ in range(count)]
