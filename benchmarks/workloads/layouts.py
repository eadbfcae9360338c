"""Screenshots with boxes from TFRecords, resized and padded to 1080².

Takes a folder of screenshots, from which it makes 1,024 records with random boxes.
"""

import io

import numpy as np
from PIL import Image

import batchline as bl
from batchline import recipes
from workloads._floors import decoding

BATCH_SIZE = 8
NEEDS_FILES = True

SIDE, MAX_BOXES = 1080, 128
IMAGE, LABEL = "image/encoded", "image/object/class/label"
CORNERS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
WORDS = [
    f"image/view_hierarchy/{n}/word_id" for n in ("description", "attributes/id", "class/name")
]


def prepare(files, scratch):
    screens = []
    for row in bl.read_images(files, classes=False)[:1024]:
        Image.fromarray(row["image"]).save(file := io.BytesIO(), "JPEG", quality=95)
        screens.append(file.getvalue())

    def record(index, rng):
        count = rng.integers(3, 140)
        corners = np.sort(rng.random((2, 2, count), np.float32).round(2), axis=0).reshape(4, -1)
        return {
            IMAGE: screens[index % len(screens)],
            LABEL: np.r_[-1, rng.integers(0, 24, count - 1)],
            **dict(zip(CORNERS, corners, strict=True)),
            **{name: rng.integers(0, 28_000, 10 * count) for name in WORDS},
        }

    records = bl.from_dataset(range(1024)).map(record)
    for shard in range(8):
        bl.write_tfrecord(scratch / f"train-{shard}", records[shard::8])
    return scratch


def ours(data):
    return recipes.layouts(str(data / "train-*"), BATCH_SIZE, True, SIDE, MAX_BOXES)


def tf_data(data):
    import tensorflow as tf

    features = {name: tf.io.FixedLenSequenceFeature([], tf.int64, True) for name in [LABEL, *WORDS]}
    features |= {name: tf.io.FixedLenSequenceFeature([], tf.float32, True) for name in CORNERS}
    features[IMAGE] = tf.io.FixedLenFeature([], tf.string)
    sides = tf.constant([int(side * SIDE / 1333) for side in range(480, 801, 32)], tf.float32)

    def example(row):
        pixels = tf.image.convert_image_dtype(tf.io.decode_jpeg(row[IMAGE], 3), tf.float32)
        pixels = (pixels - [0.48, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        size = tf.cast(tf.shape(pixels)[:2], tf.float32)
        side = sides[tf.random.uniform([], 0, len(sides), tf.int32)]
        scale = tf.minimum(side / tf.reduce_min(size), SIDE / tf.reduce_max(size))
        size = tf.cast(size * scale, tf.int32)
        x0, y0, x1, y1 = (row[name] for name in CORNERS)
        keep = (x1 > x0) & (y1 > y0) & (row[LABEL] >= 0)
        return {
            "inputs": tf.image.resize(pixels, size),
            "padding_mask": tf.ones(size),
            "boxes": tf.stack([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], 1)[keep],
            "labels": row[LABEL][keep] + 1,
            **{name: tf.reshape(row[name], [-1, 10])[keep] for name in WORDS},
        }

    shapes = {"inputs": [SIDE, SIDE, 3], "padding_mask": [SIDE, SIDE], "boxes": [MAX_BOXES, 4]}
    shapes |= {"labels": [MAX_BOXES], **dict.fromkeys(WORDS, (MAX_BOXES, 10))}
    auto = tf.data.AUTOTUNE
    rows = tf.data.Dataset.list_files(str(data / "train-*"))
    rows = rows.interleave(tf.data.TFRecordDataset, num_parallel_calls=auto)
    rows = rows.map(lambda record: tf.io.parse_single_example(record, features), auto)
    rows = rows.filter(lambda row: tf.size(row[LABEL]) < MAX_BOXES).shuffle(256).repeat()
    batches = rows.map(example, auto).padded_batch(BATCH_SIZE, shapes, drop_remainder=True)
    return batches.prefetch(2).as_numpy_iterator()


def bare_decoding(data):
    """With the images in memory. It also clears a batch's inputs and mask."""
    images = [row[IMAGE][0] for row in bl.read_tfrecord(data / "train-*")]
    batches = np.arange(len(images)).reshape(-1, BATCH_SIZE).tolist()
    return decoding(images.__getitem__, batches, BATCH_SIZE * SIDE * SIDE * 4 * 4)


PEERS = {"tf.data": tf_data}
FLOORS = {"bare decoding": bare_decoding}
