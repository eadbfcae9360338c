"""Shuffled batches of tiny rows. Takes a .npy file, or draws 1,000,000 × 32 floats.

There is next to nothing to copy, so this times what a loader adds to NumPy's indexing.
"""

import numpy as np

import batchline as bl
from workloads._torch import data_loader

BATCH_SIZE = 1024
NEEDS_FILES = False


def prepare(files, scratch):
    if files is None:
        np.save(files := scratch / "x.npy", np.random.default_rng(0).random((1_000_000, 32), "f"))
    return files


def ours(data):
    return bl.Loader(bl.from_arrays(x=np.load(data)), BATCH_SIZE, shuffle=True, last="drop")


def torch_rows(data):
    return data_loader(tensor_dataset(data), BATCH_SIZE, workers=0)


def torch_batches(data):
    """The tuned form: the dataset is indexed once for each batch."""
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    dataset = tensor_dataset(data)
    sampler = BatchSampler(RandomSampler(dataset), BATCH_SIZE, drop_last=True)
    return DataLoader(dataset, batch_size=None, sampler=sampler)


def tensor_dataset(data):
    import torch

    return torch.utils.data.TensorDataset(torch.from_numpy(np.load(data)))


def numpy_indexing(data):
    x, rng = np.load(data), np.random.default_rng(0)
    while True:
        order = rng.permutation(len(x))
        for start in range(0, len(x) - BATCH_SIZE + 1, BATCH_SIZE):
            yield x.take(order[start : start + BATCH_SIZE], 0)


PEERS = {"torch": torch_rows, "torch, by batch": torch_batches}
FLOORS = {"NumPy indexing": numpy_indexing}
