import collections

import numpy as np
import pytest
from PIL import Image
from support import noise, write_images

import batchline as bl
from batchline import vision

PIXELS = np.stack([noise(128, 128, seed=seed) // 2 + 100 for seed in range(3)])  # no black or white
SIDE_BY_SIDE = np.concatenate(PIXELS, axis=1)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def changed(picture, background=0):
    """The bounds, xyxy, of all that is not background in the first tile."""
    ys, xs = np.nonzero((np.array(picture)[:128, :128] != background).any(axis=2))
    return [xs.min(), ys.min(), xs.max(), ys.max()]


@pytest.mark.parametrize(
    "op",
    [
        vision.Layout("HWC"),
        vision.Layout("CHW"),
        vision.Normalize(0, 1),
        vision.Normalize(0.5, 0.5, "HWC"),
        vision.Normalize(*IMAGENET),
        vision.Normalize(*IMAGENET, dtype="float16"),
    ],
)
def test_usual_normalisations_are_undone_from_the_batch_alone(op):
    batch = bl.from_arrays(image=PIXELS).map(op).gather(slice(None))
    assert np.array_equal(bl.show(batch), SIDE_BY_SIDE)
    assert np.array_equal(bl.show(batch["image"]), SIDE_BY_SIDE)


def test_any_normalisation_is_undone_given_the_dataset_and_masked_rows_are_not_drawn():
    data = bl.from_arrays(image=PIXELS).map(vision.Normalize((0.1, 0.9, 0.3), (2, 0.1, 0.7)))
    loader = bl.Loader(data, 4, last="pad", local_devices=2)
    for picture in bl.show(loader), bl.show(loader.peek(), data), bl.show(data):
        assert np.array_equal(picture, SIDE_BY_SIDE)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("format", ["xyxy", "yxyx", "xywh", "cxcywh"])
def test_boxes_sit_on_a_padded_image_in_any_format(format, normalized):
    data = bl.from_arrays(
        image=np.full((1, 100, 80, 3), 127, np.uint8), at=[[[8, 20, 40, 90]]]
    ).map(
        vision.Boxes("at", "xyxy"),
        vision.ConvertBoxes(format, normalized),
        vision.Normalize(0.5, 0.5),
    )
    loader = bl.Loader(data, 1, pad={"image": bl.Pad((1, 2), 128), "at": bl.Pad(0, 5)})
    picture = np.array(bl.show(loader)).astype(int)
    assert changed(abs(picture - 127) > 1) == pytest.approx([8, 20, 40, 90], abs=1)


def test_the_format_of_undeclared_boxes_is_told_from_the_whole_batch():
    boxes = np.array([[[0.5, 0.5, 0.75, 0.75]], [[0.8, 0.8, 0.1, 0.1]]])  # the first could be xyxy
    batch = {"image": np.zeros((2, 128, 128, 3), np.uint8), "target": {"boxes": boxes}}
    assert changed(bl.show(batch)) == [16, 16, 112, 112]
    assert changed(bl.show(batch, boxes="xyxy")) == [64, 64, 96, 96]


def test_a_mask_tints_its_pixels_and_a_padding_mask_does_not():
    mask = np.zeros((1, 128, 128), np.int64)
    mask[0, 10:20, 30:50] = 7
    batch = {"image": np.zeros((1, 3, 128, 128), np.uint8), "ids": mask, "padding_mask": mask == 0}
    assert changed(bl.show(batch)) == [30, 10, 49, 19]


def test_a_label_is_captioned_with_the_name_of_its_class(tmp_path):
    data = bl.read_images(write_images(tmp_path / "pets", ["cat/a.png", "dog/a.png"]))
    batch = data.select("image", "label", as_tuple=True).gather([1, 0])
    named = bl.show({"image": batch[0], "label": ["dog", "cat"]})
    assert np.array_equal(bl.show(batch, data), named)
    assert not np.array_equal(bl.show(batch), named)


def test_rows_of_pillow_images_are_drawn():
    rows = [(Image.fromarray(pixels),) for pixels in PIXELS]
    assert np.array_equal(bl.show(bl.from_dataset(rows)), SIDE_BY_SIDE)


def test_a_batch_without_images_is_refused():
    with pytest.raises(ValueError, match="no image"):
        bl.show({"ids": np.zeros((4, 77), np.int64), "text": list("abcd")})


@pytest.mark.frameworks
@pytest.mark.parametrize("to", ["torch", "jax"])
def test_a_frameworks_batch_is_drawn_alike(to):
    data = bl.from_arrays(image=PIXELS).map(vision.Normalize(*IMAGENET))
    assert np.array_equal(bl.show(bl.Loader(data, 3, to=to).peek()), SIDE_BY_SIDE)


def test_captions_outside_ascii_can_be_read():
    def drawn(label):
        return bl.show({"image": PIXELS[:1], "label": [label]}).tobytes()

    assert drawn("café") == drawn("cafe")
    assert drawn("猫") != drawn("犬")


def test_a_named_tuples_fields_are_found_by_their_names():
    Row = collections.namedtuple("Row", "image regions")
    black, box = np.zeros((128, 128, 3), np.uint8), np.array([[10.0, 20, 30, 40]])
    data = bl.from_dataset([Row(black, box)]).map(vision.Boxes(1, "xywh", image=0))
    assert changed(bl.show(data)) == [10, 20, 40, 60]
    batch = collections.namedtuple("Batch", "image boxes")(black[None], box[None])
    assert changed(bl.show(batch, boxes="xyxy")) == [10, 20, 30, 40]
