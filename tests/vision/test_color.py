import colorsys

import numpy as np
import pytest
from augmenting import assert_same_distribution, errors, many, once, pillow, repeated, scene, tensor
from PIL import ImageEnhance, ImageOps
from support import noise

from batchline import vision
from batchline.errors import UsageError
from batchline.rng import Draws
from batchline.vision.adjustments import Adjust, Kind
from batchline.vision.images import Images

IMAGES = {
    "scene": scene(),
    "noise": noise(33, 70),
    "grey": scene(channels=1),
    "flat": np.full((20, 20, 3), 255, np.uint8),
    "one pixel": noise(1, 1),
    "one column": noise(9, 1),
}
each_image = pytest.mark.parametrize("pixels", IMAGES.values(), ids=IMAGES)


def adjusted(pixels, kind, amount=0.0):
    adjust = Adjust("test", np.array([[kind]], np.int64), np.array([[amount]], float))
    return adjust.images(Images.of([pixels])).value(0)


# We round a blend down, as torchvision does. Pillow did too, and now takes the nearest level.
PILLOW_ROUNDS = ImageEnhance.Brightness(pillow(np.ones((1, 1, 1), "B"))).enhance(0.9).getbbox()


@each_image
@pytest.mark.parametrize("factor", [0, 0.37, 1, 1.6, 4])
def test_enhancements_equal_pillows(pixels, factor):
    for kind, enhancer in {
        Kind.BRIGHTNESS: ImageEnhance.Brightness,
        Kind.CONTRAST: ImageEnhance.Contrast,
        Kind.SATURATION: ImageEnhance.Color,
        Kind.SHARPNESS: ImageEnhance.Sharpness,
    }.items():
        theirs = enhancer(pillow(pixels)).enhance(factor)
        ours = adjusted(pixels, kind, factor)
        below = np.atleast_3d(theirs).astype(int) - ours
        assert 0 <= below.min() <= below.max() <= bool(PILLOW_ROUNDS and factor % 1), kind


@each_image
def test_tables_match_pillows(pixels):
    image = pillow(pixels)
    assert errors(adjusted(pixels, Kind.EQUALIZE), ImageOps.equalize(image)).max() == 0
    assert errors(adjusted(pixels, Kind.AUTOCONTRAST), ImageOps.autocontrast(image)).max() <= 1
    for bits in range(1, 9):
        assert not errors(
            adjusted(pixels, Kind.POSTERIZE, bits), ImageOps.posterize(image, bits)
        ).any()
    for threshold in 0, 100, 127.5, 255:
        ours = once(pixels, vision.RandomSolarize(threshold, p=1))
        assert errors(ours, ImageOps.solarize(image, threshold)).max() == 0


@each_image
def test_grey_is_pillows_and_keeps_the_channels(pixels):
    image = pillow(pixels)
    theirs = image.convert("L").convert(image.mode)
    assert errors(once(pixels, vision.RandomGrayscale(p=1)), theirs).max() == 0


@pytest.mark.parametrize("share", [-0.5, -0.2, -1e-9, 0.05, 0.33, 0.5])
def test_hue_turns_the_colour_wheel(share):
    def turned(pixel):
        hue, *rest = colorsys.rgb_to_hsv(*pixel.tolist())
        return colorsys.hsv_to_rgb((hue + share) % 1, *rest)

    pixels = np.concatenate([noise(12, 27), noise(12, 27) // 128 * 255])
    ours = once(pixels, vision.ColorJitter(hue=(share, share)))
    assert errors(ours, np.apply_along_axis(turned, 2, pixels)).max() < 0.501


@pytest.mark.frameworks
@each_image
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_jitter_is_within_a_level_of_torchvisions(pixels, name):
    from torchvision.transforms import v2

    for amount in (-0.5, -0.1, 0.3) if name == "hue" else (0.2, 0.9, 1.8):
        ours = once(pixels, vision.ColorJitter(**{name: (amount, amount)}))
        assert errors(ours, v2.ColorJitter(**{name: (amount, amount)})(tensor(pixels))).max() <= 1


@pytest.mark.frameworks
def test_jitter_draws_as_torchvision_does():
    from torchvision.transforms import v2

    options = {"brightness": 1.3, "contrast": (0.7, 1.1), "saturation": 0.4, "hue": 0.2}
    kinds, amounts = vision.ColorJitter(**options).adjustments(Draws(1, np.arange(5000)))
    ranks = np.unique(kinds).searchsorted(kinds)
    by_kind = np.take_along_axis(amounts, kinds.argsort(axis=1), axis=1)
    theirs = repeated(5000, lambda: v2.ColorJitter(**options).make_params([]))
    assert_same_distribution(by_kind, [[p[f"{n}_factor"] for n in options] for p in theirs])
    digits = 4 ** np.arange(4)
    assert_same_distribution(ranks @ digits, [p["fn_idx"].numpy() @ digits for p in theirs])


def test_jitter_takes_its_steps_in_either_order():
    pixels = noise(8, 8)
    brighter, flatter = {"brightness": (2, 2)}, {"contrast": (0.3, 0.3)}
    a, b = vision.ColorJitter(**brighter), vision.ColorJitter(**flatter)
    found = {row.tobytes() for row in many(20, pixels, vision.ColorJitter(**brighter, **flatter))}
    assert found == {once(pixels, a, b).tobytes(), once(pixels, b, a).tobytes()}


@pytest.mark.parametrize(
    ("op", "share"),
    [(vision.RandomGrayscale(), 0.1), (vision.RandomSolarize(1), 0.5), (vision.ColorJitter(), 0)],
)
def test_the_default_share_of_rows_changes(op, share):
    pixels = noise(2, 2)
    assert (many(4000, pixels, op) != pixels).any(axis=(1, 2, 3)).mean() == pytest.approx(
        share, abs=0.025
    )


def test_pixels_that_are_not_grey_or_rgb_levels_are_refused_whatever_the_draw():
    op = vision.RandomGrayscale(p=0)
    with pytest.raises(UsageError, match=r"RandomGrayscale takes uint8.*before Normalize"):
        once(scene(), vision.Normalize(0.5, 0.5), op)
    with pytest.raises(UsageError, match="not 4 channels"):
        once(noise(8, 8, 4), op)
