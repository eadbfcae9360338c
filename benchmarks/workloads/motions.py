"""Clips of varying length, padded, with lengths and a mask.

Takes a folder of .npy clips whose last axis is time, or draws 8,000 of [25, 6, 40 to 196].
"""

import numpy as np

import batchline as bl
from workloads._floors import copying
from workloads._torch import data_loader

BATCH_SIZE = 64
NEEDS_FILES = False


def clips(data):
    if files := sorted(data.glob("*.npy")):
        return [np.load(file).astype(np.float32) for file in files]
    rng = np.random.default_rng(0)
    return [rng.random((25, 6, length), np.float32) for length in rng.integers(40, 197, 8_000)]


def ours(data):
    pad = {"x": bl.Pad(lengths="lengths", mask="mask")}
    return bl.Loader(bl.from_arrays(x=clips(data)), BATCH_SIZE, shuffle=True, last="drop", pad=pad)


def torch_inline(data):
    import torch

    def collate(rows):
        lengths = torch.tensor([clip.shape[-1] for clip in rows])
        batch = torch.zeros(len(rows), *rows[0].shape[:-1], int(lengths.max()))
        for padded, clip in zip(batch, rows, strict=True):
            padded[..., : clip.shape[-1]] = clip
        return batch, lengths, torch.arange(batch.shape[-1]) < lengths[:, None]

    rows = [torch.from_numpy(clip) for clip in clips(data)]
    return data_loader(rows, BATCH_SIZE, workers=0, collate_fn=collate)


def bare_copy(data):
    sizes = [clip.nbytes for clip in clips(data)]
    return copying(sum(sizes), BATCH_SIZE * sum(sizes) // len(sizes), BATCH_SIZE * max(sizes))


PEERS = {"torch": torch_inline}
FLOORS = {"bare copy": bare_copy}
