import itertools
import json
import os

import numpy as np
import pytest
from support import checksum, run_python

import batchline as bl


def augment(row, rng):
    return bl.DROP if rng.random() < 0.2 else row | {"noise": rng.random(2)}


DATA = (
    bl.concat(bl.from_arrays(x=np.arange(20)), bl.from_dataset([{"x": -i} for i in range(1, 9)]))
    .filter(lambda row: row["x"] % 5)
    .map(augment)
    .map_batch(lambda batch, rng: batch | {"x": batch["x"] + rng.random()})
)


def make(**options):
    return bl.Loader(DATA, 4, **{"shuffle": True, "seed": 3, "executor": "threads", **options})


def resumed(state, **options):
    loader = make(**options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def take(loader, count):
    return [checksum(batch) for batch in itertools.islice(loader.repeat(), count)]


@pytest.mark.parametrize("workers", [0, 1, 2, 7])
@pytest.mark.parametrize("last", ["short", "drop", "pad"])
def test_a_resume_at_any_step_gives_the_same_bytes(last, workers):
    expected = take(make(last=last, workers=0), 20)
    loader = make(last=last, workers=2)
    states = [loader.state_dict()]
    states += [loader.state_dict() for _ in itertools.islice(loader.repeat(), 13)]
    for step, state in enumerate(states):
        assert take(resumed(state, last=last, workers=workers), 7) == expected[step : step + 7]


@pytest.mark.parametrize("is_exhausted", [False, True])
def test_the_epochs_after_a_state_at_the_end_are_whole(is_exhausted):
    loader = make()
    iterator = iter(loader)
    for _ in range(len(loader)):
        next(iterator)
    if is_exhausted:
        assert next(iterator, None) is None
    restored = resumed(loader.state_dict())
    for _ in range(2):
        assert checksum(list(restored)) == checksum(list(loader))


def test_a_mix_of_filtered_parts_resumes_at_any_step():
    parts = [bl.from_arrays(x=np.arange(n)).filter(lambda row: row["x"] % 5) for n in (20, 4)]
    data = bl.concat(*parts).map(augment)

    def mixed():
        return bl.Loader(data, 4, shuffle=bl.order.Mix([1, 2]), prefetch=3)

    expected, loader = take(mixed(), 16), mixed()
    for step, _ in enumerate(itertools.islice(loader.repeat(), 11), 1):
        (restarted := mixed()).load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert take(restarted, 5) == expected[step : step + 5]


def test_resumes_can_be_chained():
    state, delivered = make().state_dict(), []
    for count in 2, 3, 4:
        loader = resumed(state)
        assert loader.state_dict() == state
        delivered += take(loader, count)
        state = loader.state_dict()
    assert delivered == take(make(), 9)


def test_set_epoch_does_not_rewind_a_loaded_state():
    loader = make()
    expected = take(make(), 2 * len(loader))
    take(loader, len(loader) + 2)
    restored = resumed(loader.state_dict())
    assert (restored.epoch, restored.step) == (1, 2)
    restored.set_epoch(1)
    assert checksum(restored.peek()) == expected[len(loader) + 2]
    assert list(map(checksum, restored)) == expected[len(loader) + 2 :]


def test_under_set_epoch_of_a_finished_epoch_the_loop_is_empty():
    loader = make()
    list(loader)
    restored = resumed(loader.state_dict())
    restored.set_epoch(0)
    assert list(restored) == []
    restored.set_epoch(1)
    assert checksum(list(restored)) == checksum(list(loader))


def test_loading_a_state_rewinds_a_running_loader():
    loader = make()
    iterator = iter(loader)
    next(iterator)
    state, second = loader.state_dict(), next(iterator)
    loader.load_state_dict(state)
    with pytest.raises(RuntimeError, match="stale"):
        next(iterator)
    assert checksum(next(iter(loader))) == checksum(second)


def test_a_resume_reads_no_skipped_row():
    class Counting:
        def __len__(self):
            return 10**8

        def __getitem__(self, index):
            reads.append(index)
            return index

    reads = []
    with bl.Loader(bl.from_dataset(Counting()), 8, executor="threads", prefetch=2) as loader:
        loader.load_state_dict(loader.state_dict() | {"position": 8 * 10**6})
        assert next(iter(loader))[0] == 8 * 10**6
        assert loader.step == 10**6 + 1
    assert min(reads) == 8 * 10**6
    assert len(reads) <= 3 * 8


def test_a_state_loads_under_another_batch_size():
    data = bl.from_arrays(x=np.arange(30))
    first, second = (bl.Loader(data, size, shuffle=True) for size in (4, 7))
    batches = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert sorted(np.concatenate([batch["x"] for batch in [*batches, *second]])) == list(range(30))


def test_a_resume_checks_source_and_subset_but_not_ops():
    x = np.arange(5000)
    changed = np.where(x == 1234, 0, x)
    data = bl.from_arrays(x=x)
    state = bl.Loader(data[:4000], 4).state_dict()
    assert len(json.dumps(state)) < 300
    bl.Loader(bl.from_arrays(x=x.copy()).map(augment)[:4000], 4).load_state_dict(state)
    for other in data[1:4001], data.split([4, 1])[0], bl.from_arrays(x=changed)[:4000]:
        with pytest.raises(ValueError, match="strict=False"):
            bl.Loader(other, 4).load_state_dict(state)


def test_a_state_and_a_batch_are_the_same_in_every_process():
    code = """
        import types, batchline as bl
        rows = [{"tags": {"a", "b", str(i)}, "meta": types.SimpleNamespace(i=i)} for i in range(9)]
        data = bl.concat(bl.from_dataset(rows), bl.from_arrays(tags=[{"x", "y"}], meta=[object()]))
        data = data.split([3, 1])[0].map(lambda row, rng: (rng.random(), len(row["tags"])))
        loader = bl.Loader(data, 4, shuffle=True)
        print(next(iter(loader)), loader.state_dict())
    """
    assert len({run_python(code, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"}) == 1
