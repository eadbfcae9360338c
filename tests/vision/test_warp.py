import numpy as np
import pytest
from augmenting import assert_same_distribution, errors, once, pillow, repeated, scene
from PIL import Image
from support import noise

import batchline as bl
from batchline import vision
from batchline.errors import UsageError
from batchline.rng import Draws
from batchline.vision.images import Images

FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}


def assert_close(ours, theirs, interpolation):
    found = errors(ours, theirs).max(axis=2)
    if interpolation == "nearest":  # Pillow's positions have only 16 bits after the point
        assert (found > 0).mean() < 0.005
    else:
        assert found.max() <= 1


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("degrees", [-171, -33.3, 0, 7, 180])
@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": (5, 20)}])
def test_rotation_matches_pillows(interpolation, channels, degrees, options):
    pixels, fill = noise(37, 52, channels), (9, 99, 199)[:channels]
    op = vision.RandomRotation((degrees, degrees), interpolation, fill=fill, **options)
    theirs = pillow(pixels).rotate(degrees, FILTERS[interpolation], fillcolor=fill, **options)
    assert_close(once(pixels, op), theirs, interpolation)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64, np.float16, np.float32])
@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("turns", [-1, 1, 2, 3])
def test_quarter_turns_lose_nothing(dtype, interpolation, turns):
    pixels = noise(6, 9, 2).astype(dtype)
    op = vision.RandomRotation((90 * turns,) * 2, interpolation, expand=True)
    np.testing.assert_array_equal(once(pixels, op), np.rot90(pixels, turns), strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (14, 2), (23, 31)])
def test_nearest_equals_its_numpy_twin_under_extreme_warps(shape):
    count, pixels = 300, noise(*shape)
    op = vision.RandomAffine(180, (1, 1), (0.05, 9), (-85, 85, -85, 85))
    [warp] = op.moves(np.tile(shape, (count, 1)), Draws(0, np.arange(count)))
    ys, xs = np.indices(shape) + 0.5
    x, y, _ = np.einsum("nij,jyx->inyx", np.linalg.inv(warp.matrices), [xs, ys, np.ones(shape)])
    padded = np.pad(pixels, [(1, 1), (1, 1), (0, 0)])
    y, x = (np.floor(at).clip(-1, n).astype(int) + 1 for at, n in zip((y, x), shape, strict=True))
    np.testing.assert_array_equal(warp.images(Images.of([pixels] * count)).pixels(), padded[y, x])


def test_a_warp_too_far_to_compute_is_refused():
    with pytest.raises(UsageError, match="nearer center"):
        once(scene(), vision.RandomRotation((90, 90), center=(1e12, 0)))


def test_fill_is_in_the_units_of_the_pixels():
    turn = vision.RandomRotation((45, 45), fill=-7.5)
    assert once(scene(), vision.Normalize(0.5, 0.5), turn)[:, 0, 0].tolist() == [-7.5] * 3
    with pytest.raises(UsageError, match="not in whole levels"):
        once(scene(), turn)


@pytest.mark.frameworks
@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("center", [None, (3, 30)])
@pytest.mark.parametrize("shear", [None, (12, 12), (-20, -20, 31, 31)])
def test_affine_images_masks_and_boxes_match_torchvisions(interpolation, center, shear):
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    options = {"scale": (0.81, 0.81), "shear": shear, "center": center}
    pixels, ids = noise(60, 81), noise(60, 81, 1)[..., 0].astype(np.int64) * 1000
    boxes = np.array([[10, 20, 30, 35], [0, 0, 81, 60]], np.float32)
    ours = bl.from_arrays(image=[pixels], mask=[ids], boxes=[boxes]).map(
        vision.Boxes("boxes", "xyxy"),
        vision.Mask("mask", fill=-1),
        vision.RandomAffine((25, 25), interpolation=interpolation, fill=7, **options),
    )[0]
    image, mask, moved = v2.RandomAffine(
        (25, 25),
        interpolation=v2.InterpolationMode(interpolation),
        fill={tv_tensors.Mask: -1, "others": 7},
        **options,
    )(
        pillow(pixels),
        tv_tensors.Mask(ids),
        tv_tensors.BoundingBoxes(torch.tensor(boxes), format="xyxy", canvas_size=(60, 81)),
    )
    assert_close(ours["image"], image, interpolation)
    assert (ours["mask"] != mask.numpy()).mean() < 0.005
    np.testing.assert_allclose(ours["boxes"], moved.numpy(), atol=1e-3)


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandomRotation", {"degrees": (-10, 50)}),
        ("RandomAffine", {"degrees": 0, "translate": (0.1, 0.4)}),
        ("RandomAffine", {"degrees": 0, "shear": 30}),
        ("RandomAffine", {"degrees": 20, "scale": (0.5, 1.2), "shear": (0, 10, -30, 5)}),
    ],
)
def test_warps_are_drawn_as_torchvision_draws_them(name, options):
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    box, size, count = np.array([[50.0, 20, 70, 25]]), (60, 100), 2000
    rows, sizes = np.arange(count), np.tile(size, (count, 1))
    [warp] = getattr(vision, name)(**options).moves(sizes, Draws(0, rows))
    ours = warp.corners(box.repeat(count, 0), rows, sizes)
    boxes = tv_tensors.BoundingBoxes(
        torch.tensor(box), format="xyxy", canvas_size=size, clamping_mode=None
    )
    op = getattr(v2, name)(**options)
    assert_same_distribution(ours, repeated(count, lambda: op(boxes).numpy()))


@pytest.mark.parametrize(
    "op",
    [
        vision.RandomRotation(180),
        vision.RandomRotation(180, "bicubic", expand=True),
        vision.RandomAffine(40, (0.1, 0.1), (0.7, 1.1), (-15, 15, -15, 15), "bilinear"),
        vision.RandAugment(num_ops=1, magnitude=8),
        vision.TrivialAugmentWide(),
    ],
)
def test_boxes_and_masks_go_where_the_pixels_go(op):
    count, ids = 60, np.zeros((180, 220), np.int32)
    ids[45:75, 60:100] = 70_000
    image = np.where(ids, 110, 10).astype(np.uint8)[..., None]
    data = bl.from_arrays(
        image=[image] * count, mask=[ids] * count, boxes=np.tile([60, 45, 100, 75], (count, 1, 1))
    ).map(vision.Boxes("boxes", "xyxy"), vision.Mask("mask", fill=-1), op)
    boxes = set()
    for row in map(data.__getitem__, range(count)):
        assert set(np.unique(row["mask"])) <= {-1, 0, 70_000}
        ys, xs = np.nonzero(row["mask"] > 0)
        if len(ys) < 50:  # sheared out of the image
            continue
        around = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        margins = (row["boxes"][0] - around) * [-1, -1, 1, 1]
        is_cut = min(around) == 0 or around[3] == len(row["mask"])  # a box cannot know by how much
        assert margins.min() > -1
        assert margins.max() < 2 or is_cut
        inside = row["image"][row["mask"] > 0]
        assert (inside == np.median(inside)).mean() > 0.7
        assert np.median(inside) != np.median(row["image"][row["mask"] == 0]) or inside.max() < 11
        boxes.add(row["boxes"].tobytes())
    assert len(boxes) > 5


def test_a_box_that_leaves_the_image_takes_its_label_along():
    row = bl.from_arrays(
        image=[noise(100, 100)], boxes=[np.array([[0, 0, 5, 5], [45, 45, 55, 55]])], kind=[[3, 4]]
    ).map(vision.Boxes("boxes", "xyxy", aligned=["kind"]), vision.RandomRotation((45, 45)))[0]
    assert len(row["boxes"]) == 1
    assert list(row["kind"]) == [4]
