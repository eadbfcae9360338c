import collections
import importlib.util
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import checksum, run_python, write_images

import batchline as bl
from batchline import vision
from batchline.executors import shared

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
Pair = collections.namedtuple("Pair", "x index")


def numbers(count):
    return bl.from_arrays(i=np.arange(count))


def in_processes(data, batch_size, workers=1, **options):
    return bl.Loader(data, batch_size, executor="processes", workers=workers, **options)


def with_pid(row):
    return {**row, "pid": os.getpid()}


def test_batches_equal_those_made_inline(tmp_path):
    write_images(tmp_path, [f"{i % 3}/{i}.jpg" for i in range(23)], size=(90, 120))

    def jitter(row, rng):
        time.sleep(0.005)  # slow enough for a batch to be shared
        row["tokens"] = np.arange(rng.integers(1, 9))
        row["nested"] = {"draw": rng.random(), "blob": bytes(20_000)}
        return bl.DROP if rng.random() < 0.2 else row

    data = bl.read_images(tmp_path).map(
        vision.RandomResizedCrop(80), vision.RandomFlip(), vision.Normalize(0.5, 0.5), jitter
    )
    data = data.map_batch(lambda batch, rng: {**batch, "mixed": batch["image"] * rng.random()})
    options = {"shuffle": True, "last": "pad", "pad": {"tokens": bl.Pad(mask="mask")}}
    loader = bl.Loader(data, 8, workers=0, **options)
    expected = checksum([list(loader), list(loader)])
    for prefetch in None, 0:
        with in_processes(data, 8, workers=2, prefetch=prefetch, **options) as loader:
            assert checksum([list(loader), list(loader)]) == expected


def test_workers_share_a_batch_when_few_may_be_made_ahead():
    data = numbers(96).map(lambda row: time.sleep(0.002) or with_pid(row))
    with in_processes(data, 32, workers=2, prefetch=1) as loader:
        batches = list(loader)
    assert np.concatenate([batch["i"] for batch in batches]).tolist() == list(range(96))
    assert len(set(batches[-1]["pid"].tolist()) - {os.getpid()}) == 2


def test_a_script_needs_no_main_guard_and_gets_its_own_classes_back(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import collections, batchline as bl\n"
        "print('started')\n"
        "Row, offset = collections.namedtuple('Row', 'a b'), 10\n"
        "data = bl.from_dataset([0, 1]).map(lambda i: Row(i + offset, 'x'))\n"
        "[batch] = bl.Loader(data, 2, executor='processes', workers=1)\n"
        "print(type(batch) is Row, batch.a)\n"
    )
    printed = run_python("import runpy, sys; runpy.run_path(sys.argv[1], None, '__main__')", script)
    assert printed == "started\nTrue [10 11]\n"


def test_a_module_that_workers_cannot_import_still_works_and_is_left_as_it_was(
    tmp_path, monkeypatch
):
    (tmp_path / "config.py").write_text("class Box:\n    def size(self): return 3\n")
    spec = importlib.util.spec_from_file_location("loaded_by_path", tmp_path / "config.py")
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    box, method = module.Box, module.Box.size
    with in_processes(numbers(1).map(lambda row: box()), 1) as loader:
        [[made]] = loader
    assert type(made) is box
    assert box.size is method


@linux_only
def test_large_batches_use_neither_the_pipe_nor_dev_shm():
    data = numbers(3).map(lambda row: np.full(100 << 20, row["i"], np.uint8))
    with in_processes(data, 1, prefetch=0) as loader:
        for index, batch in enumerate(loader):
            assert batch.min() == batch.max() == index
            assert batch.flags.writeable
            assert batch.ctypes.data % 64 == 0
            [worker] = our_workers()
            assert "/dev/shm" not in Path(f"/proc/{worker.pid}/maps").read_text()
        assert worker.io_counters().write_chars < 1 << 20


def our_workers():
    children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "batchline" in child.cmdline()]


def test_batches_come_through_the_pipe_where_memory_cannot_be_shared(monkeypatch):
    monkeypatch.setattr(shared, "shared_file", lambda: None)
    x = np.random.default_rng(0).random((6, 50_000))
    with in_processes(bl.from_arrays(x=x), 2) as loader:
        assert checksum(np.concatenate([batch["x"] for batch in loader])) == checksum(x)


@linux_only
def test_thousands_of_kept_batches_hold_no_descriptor_and_never_change():
    run_python("""
        import resource, numpy as np, batchline as bl
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        data = bl.from_dataset(range(5000)).map(lambda i: np.full(5000, i, np.int32))
        with bl.Loader(data, 1, executor="processes", workers=2) as loader:
            kept = list(loader)
        assert [(b.min(), b.max()) for b in kept] == [(i, i) for i in range(5000)]
    """)


@linux_only
def test_a_memory_mapped_array_is_mapped_by_workers_and_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(600).reshape(100, 6))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")[90:3:-2, 1::2]
    with in_processes(bl.from_arrays(x=x), 100) as loader:
        assert next(iter(loader))["x"].tolist() == x.tolist()
        [worker] = our_workers()
        assert str(tmp_path / "x.npy") in Path(f"/proc/{worker.pid}/maps").read_text()


@linux_only
def test_a_worker_has_no_copy_of_its_own_of_many_small_arrays():
    def where(row):
        for line in Path("/proc/self/maps").read_text().splitlines():
            start, stop = (int(end, 16) for end in line.split()[0].split("-"))
            if start <= arrays[row["i"]].ctypes.data < stop:
                return line
        return ""

    arrays = [np.arange(100) for _ in range(3)]
    with in_processes(numbers(3).map(where), 3) as loader:
        assert ["memfd:batchline" in line for line in next(iter(loader))] == [True] * 3


def test_a_killed_worker_is_replaced_and_its_tasks_run_again():
    data = numbers(60).map(lambda row: time.sleep(0.003) or with_pid(row))
    with in_processes(data, 5) as loader:
        batches = []
        for batch in loader:
            if len(batches) == 2:
                psutil.Process(int(batch["pid"][0])).kill()
            batches.append(batch)
    assert np.concatenate([batch["i"] for batch in batches]).tolist() == list(range(60))
    assert batches[0]["pid"][0] != batches[-1]["pid"][0]
    assert not loader.report().errors


def test_a_row_that_kills_workers_is_named_and_can_be_skipped(tmp_path):
    write_images(tmp_path, ["a.png", "b.png", "c.png", "d.png"])
    data = bl.read_images(tmp_path).select("path").with_index()
    data = data.map(lambda row: os._exit(9) if row["index"] == 1 else row)
    with in_processes(data, 4, max_errors=1, prefetch=0) as loader:
        assert [batch["index"].tolist() for batch in loader] == [[0, 2, 3]]
    [error] = loader.report().errors
    assert (error.file, error.row) == (str(tmp_path / "b.png"), 1)
    assert "killed its worker twice (exit code 9)" in str(error)


def test_a_batch_function_that_kills_workers_blames_no_row():
    data = numbers(2).map_batch(lambda batch: os._exit(1))
    with in_processes(data, 2) as loader, pytest.raises(RuntimeError, match="no single row"):
        list(loader)


class FussyError(Exception):
    def __init__(self, code, *, lock):
        super().__init__(f"code {code}")
        self.lock = lock


def test_an_error_keeps_its_causes_and_the_workers_traceback():
    def parse(row):
        try:
            return {}["missing"]
        except KeyError as error:
            raise FussyError(7, lock=threading.Lock()) from error

    with in_processes(numbers(3).map(parse), 3) as loader, pytest.raises(bl.DataError) as caught:
        list(loader)
    cause = caught.value.__cause__
    assert (caught.value.row, type(cause), str(cause)) == (0, FussyError, "code 7")
    assert type(cause.__cause__) is KeyError
    assert 'return {}["missing"]' in "".join(traceback.format_exception(caught.value))


class Unloadable:
    def __call__(self, row):
        return row

    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda row, lock=threading.Lock(): row, "dataset cannot be pickled.*lock"),  # noqa: B008
        (Unloadable(), "dataset cannot be unpickled.*no number"),
        (lambda row: threading.Lock(), "batch cannot be pickled.*lock"),
    ],
)
def test_what_cannot_travel_is_refused_with_the_remedy(function, problem):
    with (
        in_processes(numbers(3).map(function), 3) as loader,
        pytest.raises(ValueError, match=f'{problem}.*executor="threads"'),
    ):
        list(loader)


def test_libraries_in_a_worker_start_no_threads_of_their_own(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "16")

    def native_threads(row):
        np.ones((300, 300)) @ np.ones((300, 300))
        return psutil.Process().num_threads() - threading.active_count()

    with in_processes(numbers(1).map(native_threads), 1) as loader:
        assert next(iter(loader)).tolist() == [0]


def test_the_same_workers_make_the_next_epoch_before_it_is_asked_for(tmp_path):
    def mark(row, rng):
        (tmp_path / f"{rng.integers(1 << 62)}").touch()
        return with_pid(row)

    with in_processes(numbers(4).map(mark), 2) as loader:
        first = list(loader)
        wait_until(lambda: len(list(tmp_path.iterdir())) > 4)
        assert next(iter(loader))["pid"][0] == first[0]["pid"][0]


def test_leaving_a_loop_stops_the_tasks_made_ahead_for_it():
    data = numbers(2_001).map(lambda row: time.sleep(0.3) or row if row["i"] >= 1000 else row)
    with in_processes(data, 1000, prefetch=1) as loader:
        for _ in range(3):  # each would otherwise wait for minutes of rows that nobody wants
            assert next(iter(loader))["i"][0] == 0


def wait_until(is_done, seconds=30):
    deadline = time.monotonic() + seconds
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("is_closed", [True, False])
def test_closing_or_dropping_a_loader_ends_workers_that_are_stuck(is_closed):
    loader = in_processes(numbers(9).map(lambda r: time.sleep(999 * r["i"]) or with_pid(r)), 1)
    pid = int(next(iter(loader))["pid"][0])
    if is_closed:
        loader.close()
    else:
        del loader
    assert not psutil.pid_exists(pid)


@linux_only
@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("pass", 0),
        ("raise SystemExit(3)", 3),
        ("os.killpg(0, signal.SIGINT); time.sleep(99)", -signal.SIGINT),
        ("os.kill(os.getpid(), 9)", -9),
    ],
)
def test_nothing_is_left_behind_however_the_program_ends(ending, code, tmp_path):
    program = f"""
import os, signal, time, numpy as np, batchline as bl
signal.signal(signal.SIGINT, signal.default_int_handler)
data = bl.from_dataset(range(9)).map(lambda i: time.sleep(999 * i) or np.full(99999, os.getpid()))
loader = bl.Loader(data, 1, executor="processes", workers=1)
print(next(iter(loader))[0, 0], flush=True)
{ending}
"""
    child = psutil.Popen(
        [sys.executable, "-c", program],
        stdout=-1,
        stderr=-1,
        start_new_session=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    )
    printed, complaints = child.communicate(timeout=60)  # until the workers close these pipes too
    assert child.returncode == code
    assert complaints.count(b"Traceback") == (code == -signal.SIGINT), complaints
    wait_until(lambda: is_gone(int(printed)))
    assert not list(tmp_path.iterdir())


@linux_only
def test_a_fork_can_use_a_live_loader_and_leaves_the_parents_workers_alone():
    printed = run_python("""
        import os, sys, batchline as bl
        data = bl.from_dataset(range(50)).map(lambda i: (i, os.getpid()))
        loader = bl.Loader(data, 1, executor="processes", workers=1)
        worker = next(iter(loader))[1][0]
        if not os.fork():
            rows, pids = zip(*loader)
            sys.exit(0 if len(rows) == 50 and worker not in pids else 1)
        print(os.wait()[1], {int(pid[0]) for _, pid in loader} == {worker})
    """)
    assert printed == "0 True\n"


def test_several_loaders_read_one_folder_at_once(tmp_path):
    write_images(tmp_path, [f"{i}.png" for i in range(4)])
    data = bl.read_images(tmp_path).select("path")
    loaders = [in_processes(data, 2) for _ in range(4)]
    for step in zip(*loaders, strict=True):
        assert len(set(map(checksum, step))) == 1


@pytest.mark.frameworks
def test_workers_start_after_opencv_jax_and_torch_have_started_threads():
    printed = run_python("""
        import cv2, jax.numpy as jnp, numpy as np, torch, batchline as bl
        cv2.GaussianBlur(np.zeros((2000, 2000), np.uint8), (9, 9), 0)
        jnp.ones((99, 99)).sum().block_until_ready()

        def work(i):
            cv2.GaussianBlur(np.zeros((2000, 2000), np.uint8), (9, 9), 0)
            return cv2.getNumThreads(), torch.get_num_threads()

        data = bl.from_dataset(range(2)).map(work)
        print(*next(iter(bl.Loader(data, 2, executor="processes", workers=1))))
    """)
    assert printed == "[1 1] [1 1]\n"


@pytest.mark.frameworks
def test_tensors_from_a_collate_function_come_back_as_they_were():
    import torch

    def collate(rows):
        x = torch.stack([torch.full((50_000,), float(row["i"])) for row in rows])
        return Pair(x, {"half": x.bfloat16(), "turned": x.T, "scalar": x.sum()})

    with in_processes(numbers(4), 2, collate=collate) as loader:
        expected = list(bl.Loader(numbers(4), 2, collate=collate, workers=0))
        torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
