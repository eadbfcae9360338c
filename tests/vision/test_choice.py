import numpy as np
import pytest
from augmenting import many, pillow, scene
from support import write_images

import batchline as bl
from batchline import vision
from batchline.rng import Draws
from batchline.vision.images import Images


def adding(amount):
    return lambda row: {**row, "x": row["x"] + amount}


def results(count, *ops):
    return bl.from_arrays(x=np.zeros(count, np.int64)).map(*ops).gather(range(count))["x"]


@pytest.mark.parametrize(
    ("op", "shares"),
    [
        (vision.RandomApply([adding(1), adding(1)]), [0.5, 0, 0.5]),
        (vision.RandomApply(adding(1), p=1), [0, 1, 0]),
        (vision.RandomApply([adding(1)], p=0), [1, 0, 0]),
        (vision.RandomChoice([[], adding(1), adding(2)]), [1 / 3] * 3),
        (vision.RandomChoice([[], adding(1), [adding(1)] * 2], p=[3, 0, 1]), [0.75, 0, 0.25]),
        (vision.RandomApply([vision.RandomApply([adding(1)])] * 2), [0.625, 0.25, 0.125]),
    ],
)
def test_branches_are_taken_as_often_as_their_weights_say(op, shares):
    found = np.bincount(results(4000, op), minlength=3) / 4000
    np.testing.assert_allclose(found, shares, atol=0.025)
    assert ((found == 0) == np.equal(shares, 0)).all()


def test_an_op_inside_draws_independently_of_the_choice():
    pixels = scene(4, 6)
    batch = many(4000, pixels, vision.RandomApply([vision.RandomFlip()]))
    assert (batch != pixels).any(axis=(1, 2, 3)).mean() == pytest.approx(0.25, abs=0.025)


def test_a_branch_may_drop_rows():
    def odd_only(row):
        return row if row["x"] % 2 else bl.DROP

    data = bl.from_arrays(x=np.arange(200)).map(
        lambda row: row if row["x"] % 5 else bl.DROP,
        vision.RandomChoice([[odd_only, adding(1000)], []]),
    )
    found = data.gather(range(200))["x"]
    assert (np.diff(found % 1000) > 0).all()
    assert set(found[found > 1000] % 2) == {1}
    assert {x for x in range(200) if x % 2 and x % 5} < set(found % 1000)


def test_images_stay_encoded_through_a_choice(tmp_path):
    write_images(tmp_path, [f"{i}.jpg" for i in range(12)])
    choice = vision.RandomChoice([vision.Resize((8, 8)), [vision.CenterCrop(8), lambda row: row]])
    node, rows = bl.read_images(tmp_path).map(choice).node, np.arange(12)
    column = node.read(rows, Draws(0, rows))["image"]
    assert isinstance(column, Images)
    assert not any(isinstance(picture, np.ndarray) for picture in column.pictures)


def test_pillow_images_become_arrays_in_every_branch():
    data = bl.from_arrays(image=[pillow(scene())] * 10)
    batch = data.map(vision.RandomApply([vision.RandomFlip(p=1)])).gather(range(10))["image"]
    assert {row.tobytes() for row in batch} == {scene().tobytes(), scene()[:, ::-1].tobytes()}


def test_boxes_follow_their_own_rows_branch():
    image = np.zeros((10, 20, 1), np.uint8)
    image[2:4, 3:8] = 1
    data = bl.from_arrays(image=[image] * 20, boxes=np.tile([3, 2, 8, 4], (20, 1, 1))).map(
        vision.Boxes("boxes", "xyxy"),
        vision.RandomChoice([vision.RandomFlip(p=1), vision.RandomRotation((180, 180)), []]),
        vision.RandomVerticalFlip(),
    )
    batch = data.gather(range(20))
    boxes = batch["boxes"][:, 0].astype(int)
    assert len(np.unique(boxes, axis=0)) == 4
    for pixels, (left, top, right, bottom) in zip(batch["image"], boxes, strict=True):
        assert pixels[top:bottom, left:right].sum() == 10


def test_a_missing_field_is_refused_when_the_op_is_mapped():
    with pytest.raises(KeyError, match="no field 'image'"):
        bl.from_arrays(x=[1]).map(vision.RandomApply([vision.RandomFlip()], p=0))
