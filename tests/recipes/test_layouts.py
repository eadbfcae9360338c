import io

import numpy as np
import pytest
from layout_records import CORNERS, IMAGE, LABEL, NODE, WORDS, record, write, write_records
from PIL import Image
from support import checksum, encoded, noise

import batchline as bl
from batchline import recipes, vision
from batchline.vision import libjpeg, pillow

BOX = [0.25, 0.25, 0.75, 0.75]
SMALL = encoded(noise(8, 6))


def test_one_record_through_the_whole_evaluation_pipeline(tmp_path):
    image = encoded((2 * np.arange(96)).astype(np.uint8).reshape(8, 4, 3))
    boxes = [[0, 0, 1, 1], [0.25, 0.125, 0.75, 0.5], [0.5, 0.5, 0.5, 0.75], [0, 0.5, 1, 1]]
    path = write(tmp_path / "eval", [record(image, [-1, 0, 3, 5], boxes)])
    [batch] = recipes.layouts(path, 2, train=False, max_size=6, max_boxes=5, local_devices=2)

    assert list(batch) == ["inputs", "padding_mask", "batch_mask", "label"]
    fields = {**batch.pop("label"), **batch}
    assert {name: (str(x.dtype), x.shape[2:]) for name, x in fields.items()} == {
        "inputs": ("float32", (6, 6, 3)),
        "padding_mask": ("float32", (6, 6)),
        "batch_mask": ("float32", ()),
        "boxes": ("float32", (5, 4)),
        "labels": ("int64", (5,)),
        **dict.fromkeys(["binary_labels", "obj_mask"], ("int32", (5,))),
        **dict.fromkeys(["desc_id", "resource_id", "name_id"], ("int64", (5, 10))),
        **dict.fromkeys(["orig_size", "size"], ("int32", (2,))),
    }
    assert all(x.shape[:2] == (2, 1) and not x[1].any() for x in fields.values())
    row = {name: x[0, 0] for name, x in fields.items()}
    assert row["batch_mask"] == 1
    assert (row["orig_size"].tolist(), row["size"].tolist()) == ([8, 4], [6, 3])
    assert row["labels"].tolist() == [1, 6, 0, 0, 0]
    assert row["binary_labels"].tolist() == [2, 1, 0, 0, 0]
    assert row["obj_mask"].tolist() == [1, 1, 0, 0, 0]
    assert row["boxes"].tolist() == [[0.5, 0.3125, 0.5, 0.375], [0.5, 0.75, 1, 0.5], *[[0] * 4] * 3]
    assert row["desc_id"][:, 0].tolist() == [110, 130, 0, 0, 0]
    assert row["padding_mask"].tolist() == [[1, 1, 1, 0, 0, 0]] * 6
    expected = [[-2.010446, -1.9131652, -1.6475816], [1.0035107, 1.1680673, 1.4199567], [0, 0, 0]]
    np.testing.assert_allclose(row["inputs"][[0, 5, 0], [0, 2, 3]], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "side", "cap", "expected"),
    [
        ((1920, 1080), 648, 1080, [1079, 607]),
        ((960, 540), 648, 1080, [1079, 607]),
        ((1920, 1080), 622, 1080, [1079, 607]),
        ((1920, 1080), 596, 1080, [1059, 596]),
        ((1920, 1080), 388, 1080, [689, 388]),
        ((480, 640), 800, 1333, [800, 1066]),
        ((427, 640), 800, 1333, [800, 1199]),
        ((100, 1000), 800, 1333, [133, 1330]),
        ((500, 500), 800, 1333, [800, 800]),
        ((1, 2000), 800, 1333, [1, 1333]),
        ((100, 1000), 800, None, [800, 8000]),
    ],
)
def test_output_sizes_round_down(size, side, cap, expected):
    data = bl.from_arrays(image=np.zeros((1, *size), np.uint8))
    resized = data.map(vision.RandomResize([side], cap), vision.Size()).select("size")
    assert resized[0]["size"].tolist() == expected


def test_training_draws_each_of_the_published_short_sides(tmp_path):
    path = write(tmp_path / "train", [record(SMALL, [1], [BOX])] * 60)
    rows = recipes.layouts(path, 1, train=True, max_size=1080).dataset
    sizes = bl.Dataset(rows.node).select("size").gather(slice(None))["size"]
    assert set(sizes[:, 1].tolist()) == {388, 414, 440, 466, 492, 518, 544, 570, 596, 622, 648}


@pytest.mark.parametrize(
    ("input_range", "expected"),
    [
        (
            None,
            [
                [-2.096069812774658, -2.0357141494750977, -1.804444432258606],
                [0.09589879959821701, 0.20518219470977783, 0.4264925718307495],
                [2.270742177963257, 2.4285714626312256, 2.640000104904175],
            ],
        ),
        ((-1, 1), [[-1] * 3, [1 / 255] * 3, [1] * 3]),
        ((2, 257), [[2] * 3, [130] * 3, [257] * 3]),
    ],
)
def test_normalised_levels(tmp_path, input_range, expected):
    grey = encoded(np.array([[0, 128, 255]] * 3, np.uint8))
    path = write(tmp_path / "eval", [record(grey, [1], [BOX])])
    batch = recipes.layouts(path, 1, False, max_size=5, input_range=input_range).peek()
    np.testing.assert_allclose(batch["inputs"][0, 0, :3], expected, rtol=2e-7, atol=2e-7)


def test_filters_count_the_root_and_decode_nothing(tmp_path, monkeypatch):
    flat = [0.5, 0.5, 0.5, 1]
    records = [
        record(SMALL, [-1, 1, 2], [BOX] * 3),
        record(SMALL, [-1, 3, 4, 5], [BOX, BOX, flat, flat]),  # too many, though one is real
        record(SMALL, [-1, -7], [BOX] * 2),
        record(SMALL, [6], [flat]),
        {IMAGE: SMALL},
        record(SMALL, [-7, 9], [BOX] * 2),
    ]
    path = write(tmp_path / "eval", records)
    with monkeypatch.context() as patch:
        patch.setattr(libjpeg, "Decoder", None)
        patch.setattr(pillow, "decode", None)
        loader = recipes.layouts(path, 2, False, max_size=16, max_boxes=4, node_ids=True)
    [batch] = loader
    assert batch["label"]["labels"].tolist() == [[2, 3, 0, 0], [10, 0, 0, 0]]
    assert batch["label"]["node_id"] == [[b"node 1", b"node 2"], [b"node 1"]]


def test_a_second_start_reads_no_record(tmp_path, monkeypatch):
    path = write_records(tmp_path / "train", 5)
    recipes.layouts(path, 2, True, max_size=16)
    monkeypatch.setattr(type(bl.read_tfrecord(path).node), "read", None)
    assert len(recipes.layouts(path, 2, True, max_size=16).dataset) == 5
    with pytest.raises(bl.DataError):
        recipes.layouts(path, 2, True, max_size=16, max_boxes=7)


@pytest.mark.parametrize("files", [[1] * 10, [10], [7, 3]])
def test_four_hosts_count_each_record_once_however_the_files_fall(tmp_path, files):
    labels = iter(range(1, 11))
    for index, count in enumerate(files):
        write(
            tmp_path / f"{'ab'[index > 0]}-{index}",
            [record(SMALL, [next(labels)], [BOX]) for _ in range(count)],
        )
    patterns = [str(tmp_path / pattern) for pattern in ["a-*", "b-*"][: len(files)]]
    seen = [
        batch["label"]["labels"][batch["batch_mask"] == 1, 0]
        for rank in range(4)
        for batch in recipes.layouts(patterns, 2, False, max_size=16, rank=rank, world_size=4)
    ]
    assert sorted(np.concatenate(seen)) == list(range(2, 12))


def test_training_is_full_repeatable_and_resumable(tmp_path):
    path = write_records(tmp_path / "train", 11)
    first, second = (recipes.layouts(path, 3, True, max_size=40, workers=n) for n in (0, 3))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    rest = list(batches)
    assert [batch["batch_mask"].tolist() for batch in rest] == [[1, 1, 1]] * 2
    assert checksum(list(second)) == checksum(rest)


@pytest.mark.parametrize(
    ("name", "length"), [(CORNERS[2], 1), (WORDS[1], 10), (WORDS[0], 15), (NODE, 1)]
)
def test_lists_of_unequal_length_name_file_record_and_feature(tmp_path, name, length):
    good = record(SMALL, [1, 2], [BOX] * 2)
    path = write(tmp_path / "train", [good, good, {**good, name: good[name][:length]}])
    with pytest.raises(bl.DataError, match=name) as raised:
        recipes.layouts(path, 1, True, node_ids=True)
    assert (raised.value.file, raised.value.row) == (path, 2)


def test_a_record_without_an_image_is_named(tmp_path):
    good = record(SMALL, [1], [BOX])
    path = write(tmp_path / "train", [good, {k: v for k, v in good.items() if k != IMAGE}])
    with pytest.raises(bl.DataError, match=f"row 1.*{IMAGE}"):
        recipes.layouts(path, 1, True)


def test_no_usable_record_and_no_file_are_errors(tmp_path):
    path = write(tmp_path / "train", [record(SMALL, [-1], [BOX])])
    with pytest.raises(ValueError, match="No record"):
        recipes.layouts(path, 1, True)
    with pytest.raises(ValueError, match="nothing-"):
        recipes.layouts([path, str(tmp_path / "nothing-*")], 1, True)


def test_splits_never_end_and_describe_their_batches(tmp_path):
    train, valid = write_records(tmp_path / "train", 5), write_records(tmp_path / "eval", 3)
    splits = recipes.layout_splits(train, valid, 2, 2, max_size=16, max_boxes=4)
    meta = splits.meta_data
    assert (meta["num_train_examples"], meta["num_eval_examples"]) == (5, 3)
    assert splits.test_iter is None
    assert [next(splits.valid_iter)["batch_mask"].sum() for _ in range(5)] == [2, 1, 2, 1, 2]
    batch = [next(splits.train_iter) for _ in range(7)][-1]
    fields = {"input": batch["inputs"], "obj_bbx": batch["label"]["boxes"]}
    fields |= {f"obj_{n}": batch["label"][n] for n in ("desc_id", "resource_id", "name_id")}
    for name, array in (fields | {"obj_mask": batch["label"]["obj_mask"]}).items():
        assert meta[f"{name}_shape"] == [-1, *array.shape[1:]]
        assert meta[f"{name}_dtype"] == array.dtype
    assert [recipes.LAYOUT_LABELS[raw + 1] for raw in (1, 3, 23)] == [
        "image",
        "button",
        "number stepper",
    ]


def tensorflow_example(tf, serialized, target):
    """The original's steps, given the size to resize to."""
    features = {name: tf.io.VarLenFeature(tf.int64) for name in [LABEL, *WORDS]}
    features |= {name: tf.io.VarLenFeature(tf.float32) for name in CORNERS}
    row = tf.io.parse_single_example(
        serialized, features | {IMAGE: tf.io.FixedLenFeature([], tf.string)}
    )
    if tf.io.is_jpeg(row[IMAGE]):
        image = tf.io.decode_jpeg(row[IMAGE], 3, dct_method="INTEGER_ACCURATE")
    else:
        image = tf.io.decode_png(row[IMAGE], 3)
    pixels = (tf.image.convert_image_dtype(image, tf.float32) - [0.48, 0.456, 0.406]) / [
        0.229,
        0.224,
        0.225,
    ]
    (h, w), (height, width) = image.shape[:2], target(*image.shape[:2])
    x0, y0, x1, y1 = (
        row[name].values * side for name, side in zip(CORNERS, [w, h] * 2, strict=True)
    )
    keep = (x1 > x0) & (y1 > y0) & (row[LABEL].values >= 0)
    x0, y0, x1, y1 = x0 * (width / w), y0 * (height / h), x1 * (width / w), y1 * (height / h)
    boxes = tf.stack([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], 1) / ([width, height] * 2)
    raw = row[LABEL].values[keep]
    words = [tf.reshape(row[name].values, [-1, 10])[keep] for name in WORDS]
    return {
        "inputs": tf.image.resize(pixels, (height, width)),
        "padding_mask": tf.ones((height, width)),
        "boxes": boxes[keep],
        "labels": raw + 1,
        "binary_labels": tf.where(raw == 0, 2, 1),
        "obj_mask": tf.ones_like(raw),
        "orig_size": tf.constant([h, w]),
        "size": tf.constant([height, width]),
        **dict(zip(["desc_id", "resource_id", "name_id"], words, strict=True)),
    }


@pytest.mark.frameworks
@pytest.mark.parametrize("train", [False, True])
def test_real_screens_equal_the_same_steps_in_tensorflow(tmp_path, real_data, train):
    import tensorflow as tf

    rng, images = np.random.default_rng(0), []
    for path in sorted((real_data / "screens").iterdir()):
        images.append(path.read_bytes())
        images.append(
            encoded(Image.open(io.BytesIO(images[-1])).convert("RGB"), "JPEG", quality=95)
        )
    images += [encoded(noise(90, 50, 4)), encoded(rng.integers(0, 65536, (40, 70), np.uint16))]
    records = []
    for image in images:
        count = rng.integers(5, 40)
        x, y = np.sort(rng.random((2, 2, count)).round(1), axis=1)
        records.append(
            record(
                image, [-1, *rng.integers(-2, 24, count - 1)], np.stack([x[0], y[0], x[1], y[1]], 1)
            )
        )
    path = write(tmp_path / "screens", records)

    loader = recipes.layouts(path, 1, train, max_size=1080, max_boxes=128, shuffle=False)
    for batch, serialized in zip(loader, tf.data.TFRecordDataset(path), strict=True):
        ours = {name: x[0] for name, x in {**batch.pop("label"), **batch}.items()}

        def target(h, w, ours=ours):
            short, long, side = min(h, w), max(h, w), int(ours["size"].min()) if train else 648
            if np.float32(long) / np.float32(short) * side > 1080:
                side = int(np.float32(1080 * short) / np.float32(long))
            return side * h // short, side * w // short

        for name, theirs in tensorflow_example(tf, serialized, target).items():
            padding = [(0, a - b) for a, b in zip(ours[name].shape, theirs.shape, strict=True)]
            tolerance = {"inputs": 1e-4, "boxes": 1e-5}.get(name, 0)
            assert np.abs(ours[name] - np.pad(theirs, padding)).max() <= tolerance, name
