"""Objects that can give many rows in one call."""

import random

import numpy as np
import pytest
from support import checksum

import batchline as bl


class Together:
    def __init__(self, rows_of):
        self.rows_of, self.single_reads = rows_of, 0

    def __len__(self):
        return 100

    def __getitem__(self, index):
        self.single_reads += 1
        return self.rows_of([index])[0]

    def __getitems__(self, indices):
        return self.rows_of(indices)


class Alone(Together):
    __getitems__ = None


def epoch(source, **options):
    return list(bl.Loader(bl.from_dataset(source), 10, workers=0, **options))


def test_rows_are_read_together_once_a_few_have_been_compared():
    source = Together(lambda indices: [None if i == 50 else i for i in indices])
    assert np.concatenate(epoch(source)).tolist() == [i for i in range(100) if i != 50]
    assert source.single_reads < 10


@pytest.mark.parametrize(
    "rows_of",
    [
        lambda indices: [random.random() for _ in indices],
        lambda indices: [np.random.rand() if i == 77 else 0.0 for i in indices],
        lambda indices: [i / (max(indices) + 1) for i in indices],
        lambda indices: np.array(indices),
    ],
    ids=["random", "rarely random", "depends on neighbours", "already collated"],
)
def test_reading_together_never_changes_a_row(rows_of):
    assert checksum(epoch(Together(rows_of))) == checksum(epoch(Alone(rows_of)))


def test_a_bad_row_among_those_read_together_is_named():
    with pytest.raises(bl.DataError, match="row 42: ZeroDivisionError"):
        epoch(Together(lambda indices: [1 / (i - 42) for i in indices]))


@pytest.mark.frameworks
def test_a_hugging_face_dataset_gives_its_own_rows_with_or_without_a_transform():
    import datasets

    plain = datasets.Dataset.from_dict({"n": [1] * 90 + list(range(10)), "text": ["a"] * 100})
    scaled = plain.with_transform(lambda rows: {"n": [n - max(rows["n"]) for n in rows["n"]]})
    for source in plain, scaled:
        assert checksum(epoch(source)) == checksum(epoch([source[i] for i in range(100)]))
