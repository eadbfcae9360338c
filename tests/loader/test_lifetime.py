import gc
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import psutil
import pytest
from support import checksum, run_python, write_images

import batchline as bl

DATA = bl.from_arrays(x=np.random.default_rng(0).random((64, 10_000), "f"), y=np.arange(64))


@pytest.fixture
def new_threads():
    """The threads started during a test, in which only reference counts free objects."""
    before = set(threading.enumerate())
    gc.disable()
    yield lambda: set(threading.enumerate()) - before
    gc.enable()


def make(data=DATA, workers=2, **options):
    return bl.Loader(data, 8, shuffle=True, workers=workers, **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("keep", [lambda b: b, lambda b: b["x"][2:4, ::7]], ids=["batch", "view"])
def test_kept_batches_never_change(workers, keep):
    with make(workers=workers) as loader:
        kept = [(part := keep(b), checksum(part)) for b in itertools.islice(loader.repeat(), 100)]
        for batch in itertools.islice(loader.repeat(), 50):
            batch["x"].fill(-1)
            batch["y"].fill(-1)
    assert all(checksum(part) == original for part, original in kept)


def test_workers_start_on_first_use_stop_on_close_and_start_again(new_threads):
    expected = checksum(list(make(workers=0)))
    with make() as loader:
        iterator = iter(loader)
        assert not new_threads()
        batches = [next(iterator)]
        assert new_threads()
        loader.close()
        assert not new_threads()
        batches += iterator
    assert not new_threads()
    assert checksum(batches) == expected


def skip_a_bad_row(loader):
    list(loader)
    assert loader.report().errors


BAD = DATA.map(lambda row: 1 / int(row["y"]))


@pytest.mark.parametrize(
    ("options", "use"),
    [
        ({}, list),
        ({}, lambda loader: next(iter(loader))),
        ({}, lambda loader: (next(loader.repeat()), loader.state_dict(), loader.sampler.peek())),
        ({"data": BAD, "max_errors": 1}, skip_a_bad_row),
    ],
    ids=["epoch", "batch", "repeat", "skipped"],
)
def test_dropping_a_loader_stops_its_workers_at_once(new_threads, options, use):
    loader = make(**options)
    use(loader)
    reference = weakref.ref(loader)
    del loader
    assert reference() is None
    assert not new_threads()


def test_a_loader_that_has_raised_is_collected(new_threads):
    with pytest.raises(bl.DataError):
        list(make(BAD))
    gc.collect()  # an exception and its frames refer to each other
    assert not new_threads()


@pytest.mark.parametrize("workers", [0, 2])
def test_the_errors_in_a_report_hold_no_batch(workers):
    with make(BAD, workers, max_errors=1) as loader:
        references = [weakref.ref(batch) for _ in range(3) for batch in loader]
        errors = loader.report().errors
    gc.collect()
    assert len(errors) == 3
    assert [reference() is None for reference in references] == [True] * 24


def test_many_abandoned_iterators_leave_nothing_behind(new_threads):
    def usage(repeats):
        for _ in range(repeats):
            next(iter(loader))
        process = psutil.Process()
        descriptors = process.num_fds() if psutil.POSIX else process.num_handles()
        return len(new_threads()), descriptors, tracemalloc.get_traced_memory()[0]

    loader = make(executor="threads")
    tracemalloc.start()
    try:
        *before, memory_before = usage(20)
        *after, memory_after = usage(1000)
    finally:
        tracemalloc.stop()
    assert after <= before
    assert memory_after - memory_before < 200 * 8 * 40_000  # a leak would hold 1,000 batches


def test_a_running_loader_can_be_pickled():
    loader = make()
    next(iter(loader))
    assert checksum(list(pickle.loads(pickle.dumps(loader)))) == checksum(list(loader))


CHILD = """
import signal, sys, time, batchline as bl
signal.signal(signal.SIGINT, signal.default_int_handler)

def slow(row):
    time.sleep(0.2 if row["x"] >= 1000 else 0)  # each later batch would take 200 s
    return row

iterator = iter(bl.Loader(bl.from_arrays(x=range(10_000)).map(slow), 1000, executor="threads"))
next(iterator)
print("ready", flush=True)
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [("", 0), ("sys.exit(3)", 3), ("raise OSError", 1), ("next(iterator)", -signal.SIGINT)],
)
def test_the_interpreter_exits_while_workers_are_busy(ending, code):
    command = [sys.executable, "-c", CHILD + ending]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline().strip() == b"ready"
            if code < 0:
                os.kill(child.pid, signal.SIGINT)
            assert child.wait(60) == code
            assert b"Exception ignored" not in child.stderr.read()
        finally:
            child.kill()


# Each child is a fork, which spares it the imports, and ends as any program does.
MANY_EXITS = """
    import gc, os, signal, sys, time, batchline as bl
    signal.signal(signal.SIGINT, signal.default_int_handler)
    data = bl.read_images(sys.argv[1]).map(bl.vision.Resize(200), bl.vision.Normalize(0.5, 0.5))
    bl.Loader(data, 4).peek()
    gc.freeze()
    for number in range(51):
        if not (child := os.fork()):
            break
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    else:
        sys.exit()
    signal.alarm(100)
    batches = bl.Loader(data, 4, workers=2).repeat()
    next(batches)
    time.sleep(number / 20_000)
    if number % 3 == 1:
        raise OSError
    if number % 3 == 2:
        os.kill(os.getpid(), signal.SIGINT)
        list(batches)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_exits_amid_running_kernels_never_hang_or_abort(tmp_path):
    write_images(tmp_path, [f"{n}.jpg" for n in range(8)])
    codes = run_python(MANY_EXITS, tmp_path, timeout=600).split()
    assert codes == ["0", "1", str(-signal.SIGINT)] * 17


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_batches_use_no_shared_memory_by_default():
    data = bl.from_arrays(x=np.broadcast_to(np.uint8(7), (2, 100 << 20)))
    with bl.Loader(data, 1, prefetch=1) as loader:
        batch = next(iter(loader))["x"]
        assert batch.min() == batch.max() == 7
        shared = [region for region in psutil.Process().memory_maps() if "/dev/shm" in region.path]
        assert sum(region.size for region in shared) < 1 << 20
