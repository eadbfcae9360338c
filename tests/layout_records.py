"""Records of screenshots with boxes, for tests of the layouts recipe."""

import numpy as np
from support import encoded, noise

import batchline as bl

WORDS = [
    f"image/view_hierarchy/{n}/word_id" for n in ("description", "attributes/id", "class/name")
]
CORNERS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
IMAGE, LABEL, NODE = "image/encoded", "image/object/class/label", "image/view_hierarchy/node_id"


def record(image, labels, boxes):
    """The features of one screenshot. Word ids count up from 100, 200 and 300."""
    count, boxes = len(labels), np.array(boxes, np.float32).reshape(-1, 4)
    return {
        IMAGE: image,
        LABEL: np.array(labels, np.int64),
        NODE: [b"node %d" % index for index in range(count)],
        **{name: boxes[:, index] for index, name in enumerate(CORNERS)},
        **{name: 100 * (index + 1) + np.arange(10 * count) for index, name in enumerate(WORDS)},
    }


def write(path, records):
    bl.write_tfrecord(path, bl.from_dataset(records))
    return str(path)


def write_records(path, count):
    """Write small screenshots, each with a root and two real objects."""
    boxes = [[0, 0, 1, 1], [0.1, 0.2, 0.5, 0.6], [0.5, 0.5, 1, 0.75]]
    images = [encoded(noise(32, 18, seed=seed)) for seed in range(count)]
    return write(
        path, [record(image, [-1, 0, 1 + i % 23], boxes) for i, image in enumerate(images)]
    )
