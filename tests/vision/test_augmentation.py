"""What holds for every augmentation."""

import pickle
from functools import partial

import numpy as np
import pytest
from augmenting import scene
from support import checksum, write_images

import batchline as bl
from batchline import vision
from batchline.errors import UsageError

OPS = [
    partial(vision.ColorJitter, 0.4, 0.4, 0.4, 0.1),
    partial(vision.RandomSolarize, 128),
    partial(vision.GaussianBlur, 5),
    partial(vision.RandomRotation, 30, "bilinear", expand=True),
    partial(vision.RandomAffine, 10, (0.1, 0.1), (0.8, 1.2), 10),
    partial(vision.RandAugment, 3),
    partial(vision.TrivialAugmentWide, interpolation="bicubic"),
    partial(vision.RandomErasing, value="random"),
]
each_op = pytest.mark.parametrize("make", OPS, ids=lambda make: make.func.__name__)


def rows(data, batch_size):
    return [row for batch in bl.Loader(data, batch_size, collate=list, workers=0) for row in batch]


@each_op
@pytest.mark.parametrize("shape", [(12, 15, 3), (12, 15, 1), (12, 15)])
def test_a_row_does_not_depend_on_its_company_nor_change_the_users_array(make, shape):
    images = [scene(12, 15, seed=i)[..., : np.prod(shape[2:], dtype=int)] for i in range(12)]
    images = [image.reshape(shape).copy() for image in images]
    images[-1] = images[-1][:9]
    before, data = checksum(images), bl.from_arrays(image=images).map(make())
    alone = [row["image"] for row in rows(data, 1)]
    assert checksum(alone) != before
    assert {(a.dtype.name, a.shape[2:]) for a in alone} == {("uint8", shape[2:])}
    for batch_size in 5, 12:
        assert checksum([row["image"] for row in rows(data, batch_size)]) == checksum(alone)
    assert checksum(images) == before


@each_op
def test_paired_fields_share_each_draw(make):
    images = np.stack([scene()] * 8)
    op = pickle.loads(pickle.dumps(make(field=("a", "b"))))
    found = rows(bl.from_arrays(a=images, b=images, c=images).map(op), 8)
    assert len({checksum(row["a"]) for row in found}) > 1
    for row in found:
        assert checksum(row["a"]) == checksum(row["b"])
        assert (row["c"] == scene()).all()


def test_workers_and_prefetch_change_no_byte(tmp_path):
    for size in 20, 33:
        write_images(tmp_path / str(size), [f"{i}.jpg" for i in range(11)], (size, 40))
    view = [
        vision.RandomChoice([make() for make in OPS]),
        vision.RandomResizedCrop(16),
        vision.RandomApply([vision.RandAugment(), vision.RandomGrayscale(0.5)]),
        vision.Normalize(0.5, 0.5),
        vision.RandomApply([vision.RandomErasing(), vision.GaussianBlur(3)]),
        vision.RandomErasing(),
    ]
    mixes = [mix(num_classes=2, field=("a", "b")) for mix in (vision.MixUp, vision.CutMix)]
    data = bl.read_images(tmp_path).map(vision.Views(a=view, b=view))
    data = data.map_batch(vision.RandomChoice(mixes))

    def epochs(**options):
        with bl.Loader(data, 6, shuffle=True, **options) as loader:
            return [checksum(list(loader)) for _ in range(2)]

    expected = epochs(workers=0)
    assert expected[0] != expected[1]
    assert epochs(workers=3, executor="threads") == expected
    assert epochs(workers=3, executor="threads", prefetch=1) == expected
    assert epochs(workers=2, executor="processes") == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vision.ColorJitter(brightness=-0.1), "brightness"),
        (lambda: vision.ColorJitter(contrast=(1.2, 0.8)), "contrast"),
        (lambda: vision.ColorJitter(hue=0.6), "hue"),
        (lambda: vision.ColorJitter(hue=(0, 0.6)), "hue"),
        (lambda: vision.RandomGrayscale(p=2), "p must"),
        (lambda: vision.RandomSolarize(0.5), "Pass 128"),
        (lambda: vision.GaussianBlur(4), "odd"),
        (lambda: vision.GaussianBlur(3, sigma=0), "sigma"),
        (lambda: vision.RandomRotation(-5), "degrees"),
        (lambda: vision.RandomRotation(5, "lanczos"), "interpolation"),
        (lambda: vision.RandomRotation(5, center=3), "center"),
        (lambda: vision.RandomRotation(5, fill="red"), "fill"),
        (lambda: vision.RandomAffine(0, translate=(10, 10)), "translate"),
        (lambda: vision.RandomAffine(0, scale=(0, 1)), "scale"),
        (lambda: vision.RandomAffine(0, shear=90), "shear"),
        (lambda: vision.RandomAffine(0, shear=(1, 2, 3)), "shear"),
        (lambda: vision.RandAugment(magnitude=31), "magnitude"),
        (lambda: vision.TrivialAugmentWide(1), "num_magnitude_bins"),
        (lambda: vision.RandomErasing(scale=(0.5, 2)), "scale"),
        (lambda: vision.RandomErasing(value="pixel"), "value"),
        (lambda: vision.RandomApply([]), "at least one"),
        (lambda: vision.RandomApply([vision.RandomFlip]), "class"),
        (lambda: vision.RandomChoice(vision.RandomFlip()), "a list"),
        (lambda: vision.RandomChoice([3]), "callable"),
        (lambda: vision.RandomChoice([[], []], p=[1]), "each of 2"),
        (lambda: vision.RandomChoice([[], []], p=[0, 0]), "above 0"),
        (lambda: vision.MixUp(alpha=0), "alpha"),
        (lambda: vision.CutMix(layout="NCHW"), "layout"),
        (lambda: vision.Views(), "by name"),
    ],
)
def test_wrong_arguments_are_refused_when_the_op_is_built(make, message):
    with pytest.raises(UsageError, match=message):
        make()
