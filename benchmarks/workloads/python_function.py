"""A row function in pure Python, which hashes the words of a text. Takes a text file, or none."""

from pathlib import Path

import numpy as np

import batchline as bl
from workloads._torch import Rows, data_loader

BATCH_SIZE = 64
NEEDS_FILES = False
LENGTH = 128


def prepare(files, scratch):
    if files is None:
        words = np.random.default_rng(0).integers(1 << 32, size=(20_000, LENGTH)).tolist()
        lines = (" ".join(f"{word:x}" for word in line) for line in words)
        (files := scratch / "lines.txt").write_text("\n".join(lines))
    return files


def word_ids(row):
    ids = [0] * LENGTH
    for place, word in enumerate(row["text"].split()[:LENGTH]):
        for character in word:
            ids[place] = (ids[place] * 31 + ord(character)) % 50_000
    return {"ids": np.array(ids)}


def texts(data):
    return Path(data).read_text(encoding="utf-8").splitlines()


def ours(data):
    dataset = bl.from_arrays(text=texts(data)).map(word_ids)
    return bl.Loader(dataset, BATCH_SIZE, shuffle=True, last="drop")


def torch_loader(data):
    lines = texts(data)
    return data_loader(Rows(len(lines), lambda i: word_ids({"text": lines[i]})), BATCH_SIZE)


PEERS = {"torch": torch_loader}
