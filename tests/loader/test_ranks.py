"""Several ranks in one process. They send no messages, so that is all a job is to them."""

import itertools
import json
import pickle

import numpy as np
import pytest
from support import checksum, run_python, write_images

import batchline as bl
from batchline import vision


def numbers(rows):
    return bl.from_arrays(id=np.arange(rows))


def job(data, batch_size, world_size, **options):
    options = {"workers": 0, "shuffle": True, **options}
    return [
        bl.Loader(data, batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def joined(batches):
    def join(parts):
        return list(itertools.chain(*parts)) if isinstance(parts[0], list) else np.concat(parts)

    return {key: join([batch[key] for batch in batches]) for key in batches[0]}


def epoch(loaders):
    """The global batches. Unequal steps are an error."""
    return [joined(step) for step in zip(*loaders, strict=True)]


def ids(batches):
    return [int(id) for batch in batches for id in batch["id"][batch.get("batch_mask", ...)]]


def with_noise(row, rng):
    return {**row, "noise": rng.random(2)}


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
@pytest.mark.parametrize("rows", [1, 5, 21, 101])
class TestAnEpoch:
    def test_padded_holds_each_row_once_in_full_batches(self, rows, world_size):
        loaders = job(numbers(rows), 4, world_size, last="pad")
        batches = epoch(loaders)
        assert sorted(ids(batches)) == list(range(rows))
        assert {len(loader) for loader in loaders} == {len(batches)}
        assert all(batch["id"].shape == (4 * world_size,) for batch in batches)
        assert not any(batch["id"][~batch["batch_mask"]].any() for batch in batches)

    def test_short_holds_each_row_once_or_every_rank_refuses_it(self, rows, world_size):
        loaders = job(numbers(rows), 4, world_size)
        if rows >= world_size:
            steps = list(zip(*loaders, strict=True))
            assert sorted(ids(map(joined, steps))) == list(range(rows))
            assert all(1 <= len(batch["id"]) <= 4 for step in steps for batch in step)
        else:
            for loader in loaders:
                with pytest.raises(ValueError, match=f'{world_size} ranks.*last="pad"'):
                    next(iter(loader))

    def test_dropped_holds_all_but_the_tail(self, rows, world_size):
        delivered = ids(epoch(job(numbers(rows), 2, world_size, last="drop")))
        assert len(set(delivered)) == len(delivered) == rows - rows % (2 * world_size)


def test_the_last_two_steps_are_evened_out():
    sizes = [[len(batch["id"]) for batch in loader] for loader in job(numbers(25), 4, 3)]
    assert sizes == [[4, 3, 2], [4, 2, 2], [4, 2, 2]]


def test_batches_of_one_that_cannot_be_shared_are_refused_before_the_first_step():
    for loader in job(numbers(7), 1, 2):
        with pytest.raises(ValueError, match="7 rows at batch_size=1"):
            next(iter(loader))
        assert loader.state_dict()["position"] == 0


@pytest.mark.parametrize("last", ["drop", "pad"])
@pytest.mark.parametrize("world_size", [2, 3, 12])
def test_global_batches_do_not_depend_on_the_world_size(world_size, last):
    data = numbers(53).map(with_noise)
    several = job(data, 12 // world_size, world_size, last=last)
    one = job(data, 12, 1, last=last)
    for _ in range(2):
        assert checksum(epoch(several)) == checksum(epoch(one))


def test_plain_loops_reshuffle_all_ranks_alike_and_set_epoch_adds_nothing():
    plain, told = job(numbers(60), 5, 3), job(numbers(60), 5, 3)
    orders = set()
    for number in range(3):
        for loader in told:
            loader.sampler.set_epoch(number)
        order = ids(epoch(plain))
        assert order == ids(epoch(told))
        assert sorted(order) == list(range(60))
        orders.add(tuple(order))
    assert len(orders) == 3


def test_no_two_ranks_share_a_draw():
    data = numbers(32).map(with_noise).map_batch(lambda b, rng: {**b, "batch": rng.random(1)})
    loaders = job(data, 4, 2)
    batches = epoch(loaders) + epoch(loaders)
    for field, count in ("noise", 128), ("batch", 16):
        assert len(np.unique(joined(batches)[field])) == count


@pytest.fixture
def photos(tmp_path):
    names = [f"{number % 3}/{number}.jpg" for number in range(41)]
    return bl.read_images(write_images(tmp_path, names))


@pytest.mark.parametrize("is_mixture", [False, True])
def test_a_run_moved_from_4_to_2_to_3_ranks_has_the_unbroken_runs_bytes(photos, is_mixture):
    ops = vision.RandomResizedCrop(8), vision.RandomFlip(), with_noise
    data = bl.concat(photos[:30], photos[30:]).map(*ops)
    options = {"last": "drop", "seed": 5, "shuffle": bl.order.Mix([1, 2]) if is_mixture else True}
    [unbroken] = job(data, 12, 1, **options)
    state, batches = unbroken.state_dict(), []
    for world_size, steps in (4, 2), (2, 4), (3, 4):  # an epoch has three
        loaders = job(data, 12 // world_size, world_size, workers=1, **options)
        for loader in loaders:
            loader.load_state_dict(state)
        batches += epoch([itertools.islice(loader.repeat(), steps) for loader in loaders])
        [saved] = {json.dumps(loader.state_dict()) for loader in loaders}
        state = json.loads(saved)
    assert checksum(batches) == checksum(list(itertools.islice(unbroken.repeat(), 10)))
    assert state == unbroken.state_dict()


@pytest.mark.parametrize("last", ["short", "pad"])
@pytest.mark.parametrize(("batch_size", "world_size"), [(7, 1), (2, 5), (50, 2)])
def test_a_resume_at_another_global_batch_size_loses_and_repeats_no_row(
    batch_size, world_size, last
):
    before = job(numbers(47), 3, 4, last=last)
    first = epoch([itertools.islice(loader, 2) for loader in before])
    after = job(numbers(47), batch_size, world_size, last=last)
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    remaining = len(after[0]) - after[0].step
    rest = epoch(after)
    assert len(rest) == remaining
    assert ids(first + rest) == ids(epoch(job(numbers(47), 47, 1)))
    assert sorted(ids(epoch(after))) == list(range(47))


def test_a_resume_with_fewer_rows_left_than_ranks_says_so():
    [loader] = job(numbers(10), 8, 1)
    next(iter(loader))
    for resumed in job(numbers(10), 2, 4):
        resumed.load_state_dict(loader.state_dict())
        with pytest.raises(ValueError, match=r"2 rows .* 4 ranks"):
            next(iter(resumed))


def test_a_filter_that_empties_one_ranks_share_leaves_the_steps_equal():
    data = numbers(200).filter(lambda row: row["id"] % 8 < 4 or row["id"] % 40 == 4)
    assert ids(epoch(job(data, 4, 2, shuffle=False))) == data.gather(slice(None))["id"].tolist()


def dropping(row):
    return bl.DROP if row["id"] in (6, 7) else row


def failing(row):
    return {"id": row["id"] + 0 * (1 // int(row["id"] not in (6, 7)))}


@pytest.mark.parametrize("function", [dropping, failing])
class TestAnEmptyBatch:
    def loaders(self, function, **options):
        return job(numbers(12).map(function), 2, 2, shuffle=False, max_errors=2, **options)

    def test_is_an_error_on_its_rank_and_never_a_skipped_step(self, function):
        loop = iter(self.loaders(function)[1])
        next(loop)
        for _ in range(2):
            with pytest.raises(bl.DataError, match=r'(?s)rank 1 .* empty.*last="pad"'):
                next(loop)

    def test_is_masked_under_pad(self, function):
        batches = epoch(self.loaders(function, last="pad"))
        assert batches[1]["batch_mask"].tolist() == [True, True, False, False]
        assert ids(batches) == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2, "world_size": 2}, "rank=2 is outside world_size=2.* 0 to 1"),
        ({"rank": -1, "world_size": 2}, "rank must be an integer of at least 0"),
        ({"rank": 0, "world_size": 0}, "world_size must be an integer of at least 1"),
        ({"rank": "0", "world_size": 2}, "rank must be an integer"),
        ({"rank": 1}, "Pass both"),
        ({"world_size": 2}, "Pass both"),
    ],
)
def test_a_rank_outside_the_world_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        bl.Loader(numbers(8), 2, **options)


class TestDetection:
    @pytest.fixture
    def launch(self, monkeypatch):
        def launch(rank, world_size, names=("RANK", "WORLD_SIZE")):
            for name, value in zip(names, (rank, world_size), strict=True):
                monkeypatch.setenv(name, str(value))

        return launch

    @pytest.mark.parametrize(
        "names", [("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM")]
    )
    def test_reads_a_launchers_variables(self, launch, names):
        launch(1, 2, names)
        loader = bl.Loader(numbers(8), 2)
        assert (loader.rank, loader.world_size, len(loader)) == (1, 2, 2)
        assert ids([loader.peek()]) == [2, 3]
        assert ids(loader) == [2, 3, 6, 7]

    def test_yields_to_arguments(self, launch):
        launch(1, 2)
        assert ids(bl.Loader(numbers(8), 2, world_size=1)) == list(range(8))
        assert ids(bl.Loader(numbers(8), 2, rank=3, world_size=4)) == [6, 7]

    def test_finds_ranks_that_start_after_the_loader_was_used(self, launch):
        loader = bl.Loader(numbers(8), 2)
        assert (len(loader), ids(loader)) == (4, list(range(8)))
        launch(1, 2)
        assert (len(loader), ids(loader)) == (2, [2, 3, 6, 7])

    def test_keeps_its_ranks_but_does_not_pass_them_to_another_process(self, launch):
        launch(0, 2)
        loader = bl.Loader(numbers(8), 2)
        assert loader.rank == 0
        launch(1, 2)
        assert (loader.rank, pickle.loads(pickle.dumps(loader)).rank) == (0, 1)

    @pytest.mark.parametrize(
        ("rank", "message"), [(2, r"\$RANK=2 is outside \$WORLD_SIZE=2"), ("a", r"\$RANK is 'a'")]
    )
    def test_names_a_bad_variable(self, launch, rank, message):
        launch(rank, 2)
        with pytest.raises(ValueError, match=message):
            len(bl.Loader(numbers(8), 2))

    @pytest.mark.frameworks
    def test_imports_and_starts_no_framework(self):
        run_python("""
            import sys
            import batchline as bl
            data = bl.from_arrays(x=[1, 2])
            list(bl.Loader(data, 1))
            assert not {"torch", "jax", "tensorflow", "paddle"} & sys.modules.keys()

            from jax._src import xla_bridge
            assert len(bl.Loader(data, 1, to="jax")) == 2
            assert not xla_bridge.backends_are_initialized()  # or jax.distributed could not start
        """)
