"""An image classifier in plain JAX, with each batch sharded over all devices.

python examples/jax_classifier.py [FOLDER] --epochs 10
"""

import argparse
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from smileys import smileys

import batchline as bl
from batchline import vision


def initial_weights(classes: int) -> list[jax.Array]:
    shapes = [(3, 3, narrow, wide) for narrow, wide in pairwise([3, 16, 32, 32])]
    shapes.append((4 * 4 * 32, classes))
    keys = jax.random.split(jax.random.key(0), len(shapes))
    return list(map(jax.nn.initializers.he_normal(), keys, shapes))


def predict(weights, images):
    *kernels, head = weights
    layouts = "NHWC", "HWIO", "NHWC"
    for kernel in kernels:
        images = jax.lax.conv_general_dilated(
            images, kernel, (2, 2), "SAME", dimension_numbers=layouts
        )
        images = jax.nn.relu(images)
    return images.reshape(len(images), -1) @ head


@jax.jit
def train_step(weights, batch):
    def loss(weights):
        scores = jax.nn.log_softmax(predict(weights, batch["image"]))
        return -jnp.take_along_axis(scores, batch["label"][:, None], axis=1).mean()

    return jax.tree.map(lambda w, slope: w - 0.05 * slope, weights, jax.grad(loss)(weights))


@jax.jit
def count_correct(weights, batch):
    is_correct = predict(weights, batch["image"]).argmax(axis=1) == batch["label"]
    return jnp.sum(is_correct & batch["batch_mask"])


def main(folder: str, epochs: int) -> None:
    images = bl.read_images(folder)
    train, valid = images.select("image", "label").split([9, 1])
    resize, normalize = vision.Resize((32, 32)), vision.Normalize(0.5, 0.5, layout="HWC")
    train = train.map(resize, vision.RandomFlip(), normalize)
    valid = valid.map(resize, normalize)

    # "drop" and "pad" keep every batch the same shape, so each step is compiled once.
    sharding = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows"))
    size = 32 * jax.local_device_count()
    train_loader = bl.Loader(train, size, shuffle=True, last="drop", to="jax", device=sharding)
    valid_loader = bl.Loader(valid, size, last="pad", to="jax", device=sharding)

    weights = initial_weights(len(images.classes))
    for epoch in range(epochs):
        for batch in train_loader:
            weights = train_step(weights, batch)
        correct = sum(count_correct(weights, batch) for batch in valid_loader)
        print(f"epoch {epoch}: accuracy {correct / len(valid):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a folder for each class; by default, drawings")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    main(options.folder or smileys(), options.epochs)
