import numpy as np
import pytest
from PIL import Image
from support import encoded, noise

import batchline as bl
from batchline import vision

HEIGHT, WIDTH, XYXY = 60, 80, [20, 10, 50, 44]
FORMATS = {
    "xyxy": XYXY,
    "yxyx": [10, 20, 44, 50],
    "xywh": [20, 10, 30, 34],
    "cxcywh": [35, 27, 30, 34],
}


def painted(rows, box=XYXY):
    """Images and masks with a rectangle, and its box."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[10:44, 20:50] = 1
    image = np.stack([mask * 255] * 3, axis=2)
    return bl.from_arrays(image=[image] * rows, mask=[mask * 15] * rows, boxes=[[box]] * rows)


def outline(is_inside):
    y, x = np.nonzero(is_inside)
    return [x.min(), y.min(), x.max() + 1, y.max() + 1]


@pytest.mark.parametrize(
    "ops",
    [
        [vision.Resize((33, 100))],
        [vision.RandomResize([30, 90], 100, antialias=False)],
        [vision.RandomFlip(), vision.RandomVerticalFlip()],
        [vision.CenterCrop((30, 91))],
        [vision.Pad((1, 2, 3, 4)), vision.RandomFlip(), vision.Crop(15, 5, 40, 40)],
        [vision.RandomCrop(50, padding=5)],
        [vision.RandomFlip(), vision.RandomResizedCrop(48, scale=(0.4, 1)), vision.Resize(64)],
    ],
)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("normalized", [False, True])
def test_a_painted_rectangle_matches_its_box_and_its_mask(ops, format, normalized):
    scale = [HEIGHT, WIDTH] * 2 if format == "yxyx" else [WIDTH, HEIGHT] * 2
    box = np.divide(FORMATS[format], scale if normalized else 1).tolist()
    declared = vision.Boxes("boxes", format, normalized=normalized), vision.Mask("mask")
    data = painted(8, box).map(*declared, *ops, vision.ConvertBoxes("xyxy"))
    batch = data.gather(slice(None), pad={name: bl.Pad((0, 1)) for name in ("image", "mask")})
    for image, mask, [box] in zip(batch["image"], batch["mask"], batch["boxes"], strict=True):
        assert np.abs(box - outline(image[..., 0] > 127)).max() <= 1
        assert np.abs(box - outline(mask == 15)).max() <= 1.5  # two nearest resizes add up


@pytest.mark.parametrize("format", FORMATS)
def test_boxes_convert_to_each_format(format):
    data = painted(1).map(vision.Boxes("boxes", "xyxy"), vision.ConvertBoxes(format))
    np.testing.assert_array_equal(data[0]["boxes"], np.float32([FORMATS[format]]), strict=True)


def test_a_crop_clips_boxes_and_removes_empty_ones_with_their_values():
    boxes = [[[0, 0, 5, 5], [8, 8, 30, 30], [40, 0, 50, 10]], [[0, 0, 10, 10]], []]
    labels = [np.array([1, 2, 3]), np.array([4]), np.zeros(0, int)]
    rows = bl.from_arrays(
        image=[noise(50, 50)] * 3, boxes=boxes, labels=labels, names=[["a", "b", "c"], ["d"], []]
    )
    data = rows.map(vision.Boxes("boxes", "xyxy", aligned=["labels", "names"]))
    data = data.rename(picture="image", ids="labels").map(
        vision.Crop(10, 10, 15, 30, field="picture")
    )
    assert data[0]["boxes"].tolist() == [[0, 0, 20, 15]]
    assert (data[0]["ids"].tolist(), data[0]["names"]) == ([2], ["b"])
    for row in data[1:]:
        assert (row["boxes"].shape, row["ids"].shape, row["names"]) == ((0, 4), (0,), [])
    batch = data.gather(
        [0, 1, 2], pad={"boxes": bl.Pad(0, lengths="count"), "ids": bl.Pad(value=-1)}
    )
    assert (batch["count"].tolist(), batch["ids"].tolist()) == ([1, 0, 0], [[2], [-1], [-1]])


def test_boxes_follow_their_own_image_through_functions():
    data = painted(1).with_columns(thumbnail=[noise(HEIGHT, WIDTH)])
    data = data.map(
        vision.Boxes("boxes", "xyxy"), lambda row: {**row}, vision.Resize(6, field="thumbnail")
    )
    assert data.map(vision.Resize(30))[0]["boxes"].tolist() == [[10, 5, 25, 22]]


@pytest.mark.parametrize("stored", ["bytes", "decoded", "loaded", "pillow", "array"])
def test_a_palette_mask_keeps_its_ids(stored, tmp_path):
    ids = np.random.default_rng(0).choice(np.uint8([0, 1, 15, 255]), (HEIGHT, WIDTH))
    mask = Image.fromarray(ids)
    mask.putpalette(noise(256, 1).ravel().tolist())
    (tmp_path / "mask.png").write_bytes(file := encoded(mask))
    value, *first = {
        "bytes": [file],
        "decoded": [file, vision.Decode("mask")],
        "loaded": ["mask.png", vision.Load("mask", tmp_path)],
        "pillow": [mask],
        "array": [ids],
    }[stored]
    data = bl.from_dataset([{"image": noise(HEIGHT, WIDTH), "mask": value}])
    ops = vision.Resize((47, 133), filter="bicubic"), vision.Pad(2), vision.Normalize(0.5, 0.5)
    ours = data.map(*first, vision.Mask("mask", fill=7), *ops)[0]["mask"]
    expected = np.pad(mask.resize((133, 47), Image.NEAREST), 2, constant_values=7)
    np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "largest"), [("bool", 1), ("uint16", 65535), ("int64", 2**24 - 1)]
)
def test_masks_keep_their_dtype_and_large_ids(dtype, largest):
    ids = (np.eye(6, dtype=int) * largest).astype(dtype)
    data = bl.from_arrays(image=[noise(6, 6)], mask=[ids]).map(
        vision.Mask("mask"), vision.Resize(12)
    )
    np.testing.assert_array_equal(data[0]["mask"], ids.repeat(2, 0).repeat(2, 1), strict=True)


@pytest.mark.parametrize("declare_first", [True, False])
def test_a_turned_image_with_boxes_needs_exif_to_be_chosen(declare_first):
    exif = Image.Exif()
    exif[0x112] = 6
    image = painted(1)[0]["image"]
    rows = bl.from_arrays(image=[encoded(image), encoded(image, exif=exif)], boxes=[[XYXY]] * 2)

    def data(exif, rows=rows):
        ops = [vision.Boxes("boxes", "xyxy"), vision.Decode(exif=exif)]
        return rows.map(*ops[:: 1 if declare_first else -1], vision.RandomFlip(1))

    assert data(None)[0]["boxes"].tolist() == [[30, 10, 60, 44]]
    with pytest.raises(bl.DataError, match="row 1: EXIF"):
        data(None)[1]
    upright = rows.with_columns(boxes=[[[16, 20, 50, 50]]] * 2)
    for row in data(False)[1], data(True, upright)[1]:
        assert row["boxes"].tolist() == [outline(row["image"][..., 0] > 127)]


@pytest.mark.parametrize(
    ("fields", "op", "message"),
    [
        ({"boxes": [[[1, 2, 3]]]}, vision.Boxes("boxes", "xyxy"), r"row 0.*\(1, 3\)"),
        ({"ids": [[1, 2]]}, vision.Boxes("boxes", "xyxy", ["ids"]), "1 boxes, but 'ids' 2"),
        ({"mask": [np.zeros((5, 5), "B")]}, vision.Mask("mask"), r"\[5, 5\].*\[60, 80\]"),
        ({"mask": [np.full((HEIGHT, WIDTH), 2**25)]}, vision.Mask("mask"), "33554432"),
        ({}, vision.ConvertBoxes("xywh"), "Declare"),
    ],
)
def test_targets_that_do_not_fit_are_refused(fields, op, message):
    with pytest.raises(ValueError, match=message):
        painted(1).with_columns(**fields).map(op, vision.Resize(30))[0]
