import random

import numpy as np
import pytest

import batchline as bl
from batchline.ops import twister

SEEDS = [
    0,
    1,
    2**32 - 1,
    2**32,
    2**63,
    2**64 - 1,
    *(random.Random(n).getrandbits(64) for n in range(99)),
]


@pytest.mark.parametrize("is_known", [True, False])
def test_each_step_leaves_the_state_that_seed_does(is_known, monkeypatch):
    assert twister._is_laid_out_as_expected()
    monkeypatch.setattr(twister, "_is_laid_out_as_expected", lambda: is_known)
    generator = random.Random()
    for seed, _ in zip(
        SEEDS, twister.seeding_python(generator, np.array(SEEDS, np.uint64)), strict=True
    ):
        assert generator.getstate() == random.Random(seed).getstate()
        generator.gauss(0, 1)  # which keeps a second value for later


@pytest.mark.parametrize("is_known", [True, False])
def test_numpy_too_whether_or_not_a_row_has_drawn(is_known, monkeypatch):
    monkeypatch.setattr(twister, "_is_laid_out_as_expected", lambda: is_known)
    seeds = np.array(SEEDS, np.uint64) >> 32
    np.random.randn()
    for seed, _ in zip(seeds.tolist(), twister.seeding_numpy(seeds), strict=True):
        np.testing.assert_equal(np.random.get_state(), np.random.RandomState(seed).get_state())
        np.random.randn(seed % 3)


class Drawing:
    def __len__(self):
        return 600

    def __getitem__(self, index):
        return random.gauss(0, 1), random.getrandbits(60), np.random.randn() if index % 5 else 0.0


@pytest.fixture(params=[np.random.MT19937, np.random.PCG64])
def _source_of_bits(request):
    before = np.random.get_bit_generator()
    np.random.set_bit_generator(request.param())
    yield
    np.random.set_bit_generator(before)


@pytest.mark.usefixtures("_source_of_bits")
def test_a_row_draws_the_same_among_many_as_among_few():
    def draws(batch_size):
        loader = bl.Loader(bl.from_dataset(Drawing()), batch_size, workers=0, prefetch=0)
        return np.hstack([np.stack(batch, dtype=object) for batch in loader]).tolist()

    before = random.getstate()
    assert draws(600) == draws(3)
    assert random.getstate() == before
