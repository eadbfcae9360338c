import numpy as np
import pytest
from augmenting import assert_same_distribution, repeated

import batchline as bl
from batchline import vision
from batchline.errors import UsageError

both = pytest.mark.parametrize("mix", [vision.MixUp, vision.CutMix])


def flat_images(shape, dtype=np.float32):
    """Each has one level, ten times its row."""
    rows = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    images = np.broadcast_to(10 * rows, shape).astype(dtype)
    images.flags.writeable = False
    return images


@both
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("shape", [(5, 3, 16, 21), (5, 16, 21, 3), (5, 16, 21), (1, 9, 9, 1)])
def test_labels_say_how_much_of_each_image_there_is(mix, dtype, shape):
    labels, rng = np.arange(shape[0]), np.random.default_rng(0)
    batch = {"image": flat_images(shape, dtype), "label": labels, "path": ["kept"]}
    for _ in range(10):
        mixed = mix(num_classes=6)(batch, rng)
        assert (mixed["image"].dtype, mixed["image"].shape) == (dtype, shape)
        assert (mixed["label"].dtype, mixed["path"]) == (np.float32, ["kept"])
        np.testing.assert_allclose(mixed["label"].sum(axis=1), 1, 1e-6)
        levels = mixed["image"].reshape(shape[0], -1).mean(axis=1, dtype=float)
        limit = 0.5 if dtype == np.uint8 else 0.02
        np.testing.assert_allclose(levels, mixed["label"] @ np.arange(0, 60, 10), atol=limit)
    assert batch["label"] is labels


@both
def test_dicts_tuples_and_named_fields_are_mixed_alike(mix):
    images, labels = flat_images((4, 3, 8, 8)), np.array([2, 0, 1, 1])

    def run(batch, **options):
        return mix(**{"num_classes": 3, **options})(batch, np.random.default_rng(1))

    x, y = run((images, labels))
    assert (x != images).any()
    for other in [
        run({"image": images, "label": np.eye(3)[labels]}, num_classes=None).values(),
        run({"x": images, "y": labels}, field="x", labels_getter="y").values(),
        run((labels, images), field=1, labels_getter=lambda batch: batch[0])[::-1],
        run((images, images, labels), field=(0, 1), labels_getter=2)[1:],
    ]:
        for found, expected in zip(other, (x, y), strict=True):
            np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize("alpha", [0.2, 1.0])
def test_mixing_is_torchvisions(name, alpha):
    import torch
    from torchvision.transforms import v2

    rng, labels = np.random.default_rng(0), np.arange(3)
    images = rng.random((3, 1, 7, 10), np.float32)
    ours, theirs = (getattr(m, name)(alpha=alpha, num_classes=3) for m in (vision, v2))
    tensors = torch.tensor(images), torch.tensor(labels)
    assert_same_distribution(
        [np.append(*ours((images, labels), rng)).round(2) for _ in range(2000)],
        repeated(2000, lambda: np.append(*(t.numpy() for t in theirs(*tensors))).round(2)),
    )


def test_a_choice_between_mixes_is_made_for_each_batch():
    choice = vision.RandomChoice([vision.MixUp(num_classes=2), vision.CutMix(num_classes=2)])
    data = bl.from_arrays(image=flat_images((80, 16, 16)), label=np.arange(80) % 2)
    images = [batch["image"][0] for batch in bl.Loader(data.map_batch(choice), 2, workers=0)]
    assert 8 < sum(len(np.unique(image)) == 2 for image in images) < 30
    with pytest.raises(UsageError, match="RandomFlip works on rows"):
        data.map_batch(vision.RandomApply([vision.RandomFlip()], p=0)).gather([0, 1])


@pytest.mark.parametrize(
    ("op", "batch", "message"),
    [
        (vision.MixUp(), (np.ones((2, 5, 5)), np.arange(2)), "num_classes=None"),
        (vision.MixUp(num_classes=2), (np.ones((2, 5, 5)), np.array([0, -1])), "label is -1"),
        (vision.MixUp(num_classes=2), (np.ones((2, 5, 5)), np.ones((2, 3))), r"\[2, 3\]"),
        (vision.MixUp(num_classes=2), (np.ones((3, 5, 5)), np.arange(2)), "2 images"),
        (vision.MixUp(num_classes=2), {"image": np.ones((5, 5, 3)), "label": 1}, "map_batch"),
        (vision.MixUp(num_classes=2), {"image": np.ones((2, 5, 5))}, "no field 'label'"),
        (vision.MixUp(num_classes=2), np.ones((2, 5, 5)), "a dict or a tuple"),
        (vision.CutMix(num_classes=2), (np.ones((2, 8, 8, 8)), np.arange(2)), "layout="),
    ],
)
def test_batches_that_cannot_be_mixed_are_refused(op, batch, message):
    with pytest.raises(UsageError, match=message):
        op(batch, np.random.default_rng(0))
