"""Shuffled rows of an array and their labels. Takes a .npy file, or draws 60,000 × 784 floats."""

import numpy as np

import batchline as bl
from workloads._floors import copying
from workloads._torch import data_loader

BATCH_SIZE = 256
NEEDS_FILES = False


def prepare(files, scratch):
    if files is None:
        np.save(files := scratch / "x.npy", np.random.default_rng(0).random((60_000, 784), "f"))
    return files


def arrays(data):
    x = np.load(data)
    return x, np.arange(len(x)) % 10


def ours(data):
    x, y = arrays(data)
    return bl.Loader(bl.from_arrays(x=x, y=y), BATCH_SIZE, shuffle=True, last="drop")


def torch_tensors(data):
    import torch

    dataset = torch.utils.data.TensorDataset(*map(torch.from_numpy, arrays(data)))
    return data_loader(dataset, BATCH_SIZE, workers=0)


def tf_data(data):
    import tensorflow as tf

    x, y = arrays(data)
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).repeat()
    return dataset.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def numpy_indexing(data):
    (x, y), rng = arrays(data), np.random.default_rng(0)
    while True:
        order = rng.permutation(len(x))
        for start in range(0, len(x) - BATCH_SIZE + 1, BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            yield x.take(rows, 0), y.take(rows)


def bare_copy(data):
    x = np.load(data, mmap_mode="r")
    return copying(x.nbytes, x[:BATCH_SIZE].nbytes, x[:BATCH_SIZE].nbytes)


PEERS = {"torch": torch_tensors, "tf.data": tf_data}
FLOORS = {"NumPy indexing": numpy_indexing, "bare copy": bare_copy}
