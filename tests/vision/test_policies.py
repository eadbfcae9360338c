from collections import Counter

import numpy as np
import pytest
from augmenting import as_pixels, many, pillow, repeated, scene

from batchline import vision


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("name", "options", "channels"),
    [
        ("RandAugment", {"num_ops": 1}, 3),
        ("RandAugment", {"num_ops": 1, "magnitude": 29, "fill": 77}, 1),
        ("TrivialAugmentWide", {"num_magnitude_bins": 5}, 3),
    ],
)
def test_policies_give_torchvisions_pictures_as_often_as_it_does(name, options, channels):
    from torchvision.transforms import v2

    pixels, count = scene(24, 31, channels), 6000
    op = getattr(v2, name)(interpolation=v2.InterpolationMode.BILINEAR, **options)
    theirs = Counter(repeated(count, lambda: as_pixels(op(pillow(pixels))).tobytes()))
    batch = many(count, pixels, getattr(vision, name)(interpolation="bilinear", **options))
    ours = Counter(row.tobytes() for row in batch)

    pictures = np.array([np.frombuffer(p, np.uint8) for p in [*ours, *theirs]], np.int16)
    signed = np.array([*ours.values(), *(-times for times in theirs.values())])
    for picture in pictures:
        alike = signed[np.abs(pictures - picture).max(axis=1) <= 1]
        assert alike.min() < 0 < alike.max()
        assert abs(alike.sum()) < 4 * np.sqrt(np.abs(alike).sum())


def test_two_steps_are_independent_single_steps():
    pixels, one = scene(24, 31), vision.RandAugment(num_ops=1)
    together, in_turn = (
        {row.tobytes() for row in many(6000, pixels, *ops)}
        for ops in ([vision.RandAugment()], [one, one])
    )
    assert len(together) > 400
    assert len(together ^ in_turn) < 10


def test_no_steps_change_nothing():
    assert (many(9, scene(), vision.RandAugment(num_ops=0)) == scene()).all()
