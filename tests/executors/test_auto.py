import multiprocessing
import os
import random
import threading
import time

import numpy as np
import pytest
from support import checksum, run_python, write_images

import batchline as bl
from batchline import recipes
from batchline.executors import auto, scan, watch


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    monkeypatch.setattr(auto, "usable_cpus", lambda: 2)
    monkeypatch.setattr(scan, "usable_cpus", lambda: 2)


@pytest.fixture
def faces(tmp_path):
    return write_images(tmp_path, [f"{i}.jpg" for i in range(64)], size=(218, 178))


def in_python(row, rng):
    return {"i": row["i"], "draw": rng.random(), "sum": sum(i * i for i in range(5000))}


def until(loader, is_done, seconds):
    """Batches from before `is_done` and a few from after it, or those of so many seconds."""
    batches, deadline, stream = [], time.monotonic() + seconds, loader.repeat()
    while not is_done(loader.report()) and time.monotonic() < deadline:
        batches.append(checksum(next(stream)))
    return batches + [checksum(next(stream)) for _ in range(40 * is_done(loader.report()))]


def has_moved(report):
    return report.executor == "processes"


def test_pure_python_moves_to_processes_mid_epoch_and_no_batch_changes():
    data = bl.from_arrays(i=np.arange(10**6)).map(in_python)
    with bl.Loader(data, 16, shuffle=True, workers=2) as loader:
        batches = until(loader, has_moved, seconds=60)
        assert (loader.report().executor, loader.epoch) == ("processes", 0)
    inline = bl.Loader(data, 16, shuffle=True, workers=0)
    assert batches == [checksum(batch) for _, batch in zip(batches, inline, strict=False)]


def test_images_move_beside_a_thread_that_runs_python_all_the_time(faces):
    stop = threading.Event()

    def train():
        while not stop.is_set():
            pass

    with recipes.faces(faces, 16, workers=2) as loader:
        loader.peek()
        (thread := threading.Thread(target=train)).start()
        try:
            deadline = time.monotonic() + 60
            for _ in loader.repeat():
                if has_moved(loader.report()) or time.monotonic() > deadline:
                    break
        finally:
            stop.set()
            thread.join()
        assert has_moved(loader.report())


@pytest.mark.parametrize("work", ["faces", "arrays", "labels", "waiting"])
def test_work_that_processes_would_not_speed_up_starts_none(work, faces, monkeypatch):
    moves = []
    monkeypatch.setattr(auto.Auto, "_move", lambda *args, **options: moves.append(args))
    labels = bl.from_arrays(y=np.arange(5000))
    data = {
        "faces": recipes.faces(faces, 1).dataset,
        "arrays": bl.from_arrays(x=np.ones((5000, 784), np.float32)),
        "labels": labels,
        "waiting": labels.map(lambda row: time.sleep(0.001) or row),
    }[work]
    with bl.Loader(data, 64, shuffle=True, workers=2) as loader:
        loader.peek()
        deadline = time.monotonic() + 0.8
        for _ in loader.repeat():
            if time.monotonic() > deadline:
                break
    assert not moves


def test_a_function_that_cannot_be_pickled_stays_on_threads_and_the_report_says_why():
    lock = threading.Lock()
    data = bl.from_arrays(i=np.arange(10**6)).map(lambda row, rng: lock and in_python(row, rng))
    with bl.Loader(data, 16, workers=2) as loader:
        until(loader, lambda report: "cannot be pickled" in str(report), seconds=60)
        assert "on threads and not in processes" in str(loader.report())


@pytest.mark.parametrize(("crowding", "best"), [(3, 1), (0, 4)])
def test_threads_become_fewer_only_if_that_is_faster_and_no_batch_changes(
    crowding, best, monkeypatch
):
    inside, chosen, fit = [], [], auto.Auto._fit

    def crowded(batch):
        inside.append(None)
        time.sleep(len(inside) ** crowding / 2000 + 0.002)
        inside.pop()
        return batch

    def watched(self, threads, cpus_used):
        fit(self, threads, cpus_used)
        chosen.append(threads.workers)

    monkeypatch.setattr(watch.Watch, "look", lambda *_: watch.Sight(1.0, is_gil_bound=True))
    monkeypatch.setattr(auto.Auto, "_fit", watched)
    data = bl.from_arrays(i=np.arange(10**6))
    with bl.Loader(data.map_batch(crowded), 8, shuffle=True, workers=4, prefetch=8) as loader:
        batches = until(loader, lambda report: bool(chosen), seconds=60)
        assert chosen[0] == best
        assert ("turns at the GIL" in loader.report().note) == (best == 1)
    inline = bl.Loader(data, 8, shuffle=True, workers=0)
    assert batches == [checksum(batch) for _, batch in zip(batches, inline, strict=False)]


class Noisy:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return {"draws": np.array([random.random(), np.random.rand()]), "pid": os.getpid()}


class Locked(Noisy):
    def __init__(self):
        self.lock = threading.Lock()


class Unloadable(Noisy):
    def __reduce__(self):
        return int, ("no number",)


class GivesLocks(Noisy):
    def __getitem__(self, index):
        return {**super().__getitem__(index), "lock": threading.Lock()}


@pytest.mark.parametrize(
    ("kind", "executor"),
    [(Noisy, "processes"), (Locked, "inline"), (Unloadable, "inline"), (GivesLocks, "inline")],
)
def test_a_dataset_object_runs_in_processes_or_else_inline_with_the_same_draws(kind, executor):
    expected = [batch["draws"] for batch in bl.Loader(bl.from_dataset(Noisy()), 2, workers=0)]
    with bl.Loader(bl.from_dataset(kind()), 2, workers=2) as loader:
        batches = list(loader)
        report = loader.report()
    assert checksum([batch["draws"] for batch in batches]) == checksum(expected)
    assert report.executor == executor
    assert {batch["pid"][0] == os.getpid() for batch in batches} == {executor == "inline"}
    assert ("pickled" in str(report)) == (executor == "inline")


def test_a_dataset_object_runs_inline_in_a_process_that_may_have_no_children(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with bl.Loader(bl.from_dataset(Noisy()), 6) as loader:
        assert next(iter(loader))["pid"][0] == os.getpid()


def test_a_short_pass_starts_no_process():
    parent = os.getpid()
    assert len(bl.from_dataset(Noisy()).filter(lambda row: row["pid"] == parent)) == 6


def test_a_long_pass_moves_to_processes():
    parent = os.getpid()

    class Slow:
        def __len__(self):
            return 3000

        def __getitem__(self, index):
            time.sleep(0.005 * (os.getpid() == parent))
            return index, os.getpid()

    elsewhere = bl.from_dataset(Slow()).with_index().filter(lambda row: row[1] != parent)
    assert 2000 < len(elsewhere) < 3000
    assert elsewhere[-1][0] == 2999


@pytest.mark.frameworks
def test_two_default_runs_of_a_torchvision_dataset_give_the_same_batches(tmp_path):
    write_images(tmp_path, [f"{i % 2}/{i}.jpg" for i in range(10)])
    program = """
        import hashlib, sys, batchline as bl
        from torchvision import datasets, transforms as T
        steps = [T.RandomResizedCrop(16), T.ColorJitter(0.4), T.ToTensor()]
        data = bl.from_dataset(datasets.ImageFolder(sys.argv[1], T.Compose(steps)))
        for options in {}, {"workers": 0}:
            loader = bl.Loader(data, 4, to="torch", **options)
            for epoch in range(2):
                print(hashlib.sha256(b"".join(x.numpy().tobytes() for x, _ in loader)).hexdigest())
    """
    first, second = (run_python(program, tmp_path).split() for _ in range(2))
    assert first == second
    assert first[:2] == first[2:]
    assert first[0] != first[1]


@pytest.mark.frameworks
def test_torch_is_seeded_even_if_the_first_row_imports_it():
    class Late(Noisy):
        def __getitem__(self, index):
            import torch

            return torch.rand(1).item()

    with bl.Loader(bl.from_dataset(Late()), 6, workers=1) as loader:
        assert checksum(list(loader)) == checksum(list(bl.Loader(loader.dataset, 6, workers=0)))
