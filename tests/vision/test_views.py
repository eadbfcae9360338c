import tracemalloc

import numpy as np
import pytest
from augmenting import scene
from support import encoded, write_images

import batchline as bl
from batchline import vision
from batchline.errors import UsageError


def test_each_view_is_what_its_ops_give_alone(tmp_path):
    write_images(tmp_path, [f"{i % 2}/{i}.jpg" for i in range(6)])
    data = bl.read_images(tmp_path)
    views = {
        "small": [vision.Resize(12), vision.CenterCrop(10), vision.Normalize(0.5, 0.5)],
        "dark": [vision.ColorJitter(brightness=(0.5, 0.5))],
        "whole": [],
    }
    batch = data.map(vision.Views(**views)).gather(range(6))
    assert set(batch) == {*views, "path", "label"}
    for name, ops in views.items():
        np.testing.assert_array_equal(batch[name], data.map(*ops).gather(range(6))["image"])


def test_views_draw_independently():
    flip = vision.RandomFlip()
    data = bl.from_arrays(image=np.tile(np.uint8([[0, 1]]), (2000, 1, 1)))
    batch = data.map(vision.Views(a=flip, b=flip)).gather(range(2000))
    both = np.bincount(2 * batch["a"][:, 0, 0] + batch["b"][:, 0, 0]) / 2000
    np.testing.assert_allclose(both, [0.25] * 4, atol=0.04)


def test_an_image_is_decoded_once(monkeypatch):
    import PIL.PngImagePlugin

    png, decodes = PIL.PngImagePlugin.PngImageFile, []
    load_end = png.load_end
    monkeypatch.setattr(png, "load_end", lambda image: (decodes.append(1), load_end(image))[1])
    views = {f"local{i}": vision.RandomResizedCrop(8) for i in range(6)}
    data = bl.from_arrays(image=[encoded(scene(seed=i)) for i in range(3)])
    data.map(vision.Decode("image"), vision.Views(**views)).gather(range(3))
    assert len(decodes) == 3


def test_large_pictures_are_not_all_held_at_once():
    jpeg = encoded(np.zeros((3000, 3000, 3), np.uint8), "JPEG")
    view = [vision.CenterCrop(8), vision.Normalize(0.5, 0.5), vision.RandomErasing()]
    data = bl.from_arrays(image=[jpeg] * 10).map(vision.Decode("image"), vision.Views(a=view))
    data[0]
    tracemalloc.start()
    try:
        bl.Loader(data, 10, workers=0).peek()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * 27e6


def test_each_view_has_its_own_boxes_masks_and_aligned_fields():
    ids = np.arange(24, dtype=np.uint8).reshape(4, 6)
    row = bl.from_arrays(
        image=[scene(4, 6)], mask=[ids], boxes=[np.array([[0, 0, 2, 2], [4, 2, 6, 4]])], id=[[7, 8]]
    ).map(
        vision.Boxes("boxes", "xyxy", aligned=["id"]),
        vision.Mask("mask"),
        vision.Views(a=vision.Crop(0, 0, 4, 3), b=[]),
        vision.RandomFlip(p=1, field="b"),
    )[0]
    assert set(row) == {view + end for view in "ab" for end in ("", "_mask", "_boxes", "_id")}
    assert (row["a_boxes"].tolist(), list(row["a_id"])) == ([[0, 0, 2, 2]], [7])
    assert row["b_boxes"].tolist() == [[4, 0, 6, 2], [0, 2, 2, 4]]
    assert (row["a_mask"] == ids[:, :3]).all()
    assert (row["b_mask"] == ids[:, ::-1]).all()


def test_a_tuple_row_starts_with_its_views():
    views = vision.Views(field=0, a=vision.CenterCrop(4, field=0), b=[])
    a, b, label = bl.from_dataset([(scene(), 5)]).map(views)[0]
    assert (a.shape, b.shape, label) == ((4, 4, 3), scene().shape, 5)


def test_a_row_dropped_in_one_view_leaves_all():
    images = np.arange(6, dtype=np.uint8).reshape(6, 1, 1)
    views = vision.Views(a=[], b=lambda row: row if row["n"] % 2 else bl.DROP)
    batch = bl.from_arrays(image=images, n=np.arange(6)).map(views).gather(range(6))
    assert [batch[key].ravel().tolist() for key in ("a", "b", "n")] == [[1, 3, 5]] * 3


def test_a_view_may_not_overwrite_another_field():
    with pytest.raises(UsageError, match="would overwrite"):
        bl.from_arrays(image=[scene()], label=[1]).map(vision.Views(label=[]))[0]
