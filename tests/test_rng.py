"""The keys are fixed, so these statistical tests pass or fail for good."""

import itertools
import math
import pickle
from collections import Counter

import numpy as np
import pytest

from batchline.rng import Draws, derive, generators, hashed, permute


def order(length, seed):
    return permute(np.arange(length), length, derive(seed))


def assert_uniform(counts):
    """Pearson's chi-squared, within 4.5 standard deviations of its mean on either side."""
    counts = np.ravel(counts)
    freedom = counts.size - 1
    chi_squared = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    assert abs(chi_squared - freedom) < 4.5 * math.sqrt(2 * freedom)


def joint(a, b, bins=16):
    """Counts of pairs of values in [0, 1)."""
    return np.histogram2d(np.ravel(a), np.ravel(b), bins, [(0, 1), (0, 1)])[0]


@pytest.mark.parametrize(
    "length", [0, 1, 2, 3, 4095, 4096, 65**2, 65**2 + 1, *(4**k + 1 for k in range(1, 10))]
)
def test_a_permutation_holds_every_row_once(length):
    assert np.array_equal(np.sort(order(length, seed=length)), np.arange(length))


@pytest.mark.parametrize("length", [100, 5000])
def test_any_positions_give_their_part_of_the_whole(length):
    positions = np.array([length - 1, 0, 7, 7])
    assert np.array_equal(permute(positions, length, derive(1)), order(length, 1)[positions])
    assert positions.tolist() == [length - 1, 0, 7, 7]


def test_ten_billion_rows_are_permuted_without_being_listed():
    rows = permute(np.arange(20_000), 10**10, derive(0))
    assert len(set(rows.tolist())) == 20_000
    assert_uniform(np.bincount(rows // 10**8, minlength=100))


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_all_orders_of_a_small_set_are_equally_likely(length):
    counts = Counter(tuple(order(length, seed)) for seed in range(40 * math.factorial(length)))
    assert counts.keys() == set(itertools.permutations(range(length)))
    assert_uniform(list(counts.values()))


@pytest.fixture(scope="module", params=[4096, 4097, 10_007])
def orders(request):
    """[seeds, rows], on both sides of the change from sorting to a Feistel network."""
    return np.array([order(request.param, seed) for seed in range(300)])


def test_a_row_is_as_likely_at_any_position(orders):
    length = orders.shape[1]
    positions = np.broadcast_to(np.arange(length), orders.shape)
    counts = joint((orders + 0.5) / length, (positions + 0.5) / length, bins=8)
    margins = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    assert ((counts - margins) ** 2 / margins).sum() < 49 + 4.5 * math.sqrt(2 * 49)


@pytest.mark.parametrize("lag", [1, 2, 64, 65, 101])  # the last are the grids' widths
def test_the_gap_between_nearby_positions_is_uniform(orders, lag):
    length = orders.shape[1]
    gaps = (orders[:, lag:] - orders[:, :-lag]) % length
    assert_uniform(np.bincount(gaps.ravel(), minlength=length)[1:])


def test_one_row_stays_in_place_on_average(orders):
    fixed = (orders == np.arange(orders.shape[1])).sum(axis=1)
    assert fixed.mean() == pytest.approx(1, abs=0.25)
    assert (fixed == 0).mean() == pytest.approx(1 / math.e, abs=0.12)


def test_keys_depend_on_every_part_and_on_their_order():
    parts = [0, 1, 2, 2**64, 2**64 + 1, "rows", "order", "a long label 1", "a long label 2"]
    keys = [derive(*pair) for pair in itertools.product(parts, repeat=2)]
    assert len(set(keys)) == len(keys)
    assert derive(np.int64(3), 4) == derive(3, 4)


def test_draws_are_those_of_splitmix64():
    # The first outputs of the reference generator, seeded with 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert hashed(1234567, np.arange(1, 4)).tolist() == expected


def test_draws_are_uniform_and_independent():
    draws = Draws(derive(0), np.arange(50_000))
    first, second = draws.uniform(), draws.uniform()
    others = [
        second,
        np.roll(first, 1),
        draws.fork(0).uniform(),
        draws.take(slice(None)).uniform(),
        Draws(derive(1), np.arange(50_000)).uniform(),
    ]
    for other in others:
        assert_uniform(joint(first, other))


def test_every_bit_of_a_draw_is_fair():
    bits = np.unpackbits(Draws(0, np.arange(40_000)).bits().view(np.uint8)).reshape(-1, 64)
    assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.011


def test_a_row_draws_the_same_in_any_company():
    together = Draws(5, np.arange(10)).uniform(count=3)
    assert np.array_equal(Draws(5, np.array([7, 2])).uniform(count=3), together[[7, 2]])
    assert Draws(5, np.arange(10)).uniform(count=0).shape == (10, 0)


def test_integers_cover_their_range_evenly():
    assert_uniform(np.bincount(Draws(1, np.arange(30_000)).below(37), minlength=37))
    bounds = np.arange(1, 1001)
    assert (Draws(1, bounds).below(bounds) < bounds).all()


def test_the_generators_of_neighbouring_rows_are_independent():
    values = np.array([rng.random(2) for rng in generators(Draws(0, np.arange(10_000)))])
    assert_uniform(joint(values[:, 0], values[:, 1]))
    assert_uniform(joint(values[1:, 0], values[:-1, 0]))


def test_a_generator_can_be_spawned_from_and_pickled():
    first, second = generators(Draws(0, np.arange(2)))
    children = [*first.spawn(2), *first.spawn(1), *second.spawn(1)]
    assert len({child.random() for child in children}) == 4
    assert pickle.loads(pickle.dumps(first)).random() == first.random()
