"""What happens around a long run: kills, full disks, missing folders and changing files."""

import gzip
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from guarantees import shelf
from sharding import write_numbered
from support import run_python, write_images

import batchline as bl
from batchline.executors import pickling
from batchline.executors.base import Untransferable
from batchline.storage.partial import partial_folder
from batchline.task import Job, as_rows

TESTS = Path(__file__).parents[1]
SUM_OF_LINES = """
import sys, batchline as bl
loader = bl.Loader(bl.read_lines(sys.argv[1]), 64, shuffle=True, max_errors=9)
print(sum(int(text) for batch in loader for text in batch["text"]))
"""
LINES = 3000
SLOW = pytest.mark.frameworks  # for the time that it takes
LIMIT_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"


@pytest.fixture
def lines(tmp_path):
    return write_numbered(tmp_path / "lines", 1, LINES)


def reads_every_line(lines, first="", **options):
    return int(run_python(first + SUM_OF_LINES, lines, **options)) == sum(range(LINES))


def test_a_kill_while_an_index_is_written_leaves_none(lines, cache_folder):
    fatal = "import signal; signal.signal(signal.SIGXFSZ, lambda *_: signal.raise_signal(9))\n"
    command = [sys.executable, "-B", "-c", fatal + LIMIT_FILES + SUM_OF_LINES, lines]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert list(cache_folder.glob("lines-1/.partial-*"))
    assert not list(cache_folder.glob("lines-1/[!.]*"))
    assert reads_every_line(lines)
    assert [path.suffix for path in cache_folder.glob("lines-1/*")] == [".npz"]


def test_a_write_removes_only_the_partial_folders_that_are_surely_abandoned(tmp_path):
    def left(name, host=None, hours=0):
        (folder := tmp_path / f".partial-{name}").mkdir()
        (folder / "data").touch()
        if host:
            (folder / ".batchline-host").write_text(host)
        for path in folder, *folder.iterdir():
            os.utime(path, (time.time() - 3600 * hours,) * 2)
        return folder

    with partial_folder(tmp_path) as in_use:
        kept = {in_use, left("not ours", hours=99), left("elsewhere", "another host", hours=23)}
        left("killed", socket.gethostname())
        left("killed elsewhere", "another host", hours=25)
        run_python(
            "import batchline as bl; bl.write_tfrecord('a', bl.from_arrays(x=[1]))", cwd=tmp_path
        )
        assert set(tmp_path.glob(".partial-*")) == kept


def test_a_full_disk_costs_no_row_though_neither_index_nor_kernel_can_be_kept(lines, cache_folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_folder / "kernels")}
    assert reads_every_line(lines, LIMIT_FILES, env=environment)
    assert not list(cache_folder.rglob("*.npz"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_while_unpacking_says_what_to_set_and_skips_no_row(
    tmp_path, cache_folder, monkeypatch
):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"1\n2\n"))
    loader = bl.Loader(bl.read_lines(tmp_path), 2, max_errors=9)
    [copy] = cache_folder.glob("unpacked-1/*")
    copy.unlink()
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", lambda _: Path("/dev/full").write_text("no room"))
        with pytest.raises(ValueError, match=r"No space left.*Set BATCHLINE_CACHE"):
            list(loader)
    assert list(loader) == [{"text": ["1", "2"]}]


def test_a_user_without_a_home_and_a_read_only_install(lines, tmp_path):
    install = tmp_path / "install" / "batchline"
    shutil.copytree(Path(bl.__file__).parent, install, ignore=lambda *_: ["__pycache__"])
    for folder, _, _ in os.walk(install):
        Path(folder, "__pycache__").touch()  # unlike a mode, this stops root too
    (empty := tmp_path / "work").mkdir()
    unset = "HOME", "XDG_CACHE_HOME", "BATCHLINE_CACHE", "NUMBA_CACHE_DIR"
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"PYTHONPATH": str(install.parent), "TMPDIR": str(tmp_path)}
    unknown = "import pwd; pwd.getpwuid = {}.__getitem__\n"  # as under `docker run --user`
    assert reads_every_line(lines, unknown, env=environment, cwd=empty)
    assert not list(empty.iterdir())


@pytest.mark.parametrize("harm", ["remove", "cut", "replace"])
@pytest.mark.parametrize("write", [shelf.images, shelf.tfrecord, shelf.lines, shelf.parquet])
def test_a_file_that_is_harmed_mid_epoch_is_named_and_gives_no_wrong_row(write, harm, tmp_path):
    data = write(tmp_path, list(range(30)), False)
    loader = bl.Loader(data, 2, workers=0, max_errors=99)
    batches = [next(loop := iter(loader))]
    last = max(tmp_path.iterdir())
    contents = last.read_bytes()
    last.unlink()
    if harm != "remove":
        last.write_bytes(contents[: len(contents) // 2] if harm == "cut" else contents[::-1])
    batches += loop
    ids = [id for batch in batches for id in batch["id"]]
    images = np.concatenate([batch["image"] for batch in batches])
    assert (images == list(map(shelf.pixels, ids))).all()
    assert {error.file for error in loader.report().errors} == {str(last)}
    assert ids == list(range(30 - len(loader.report().errors)))


@pytest.mark.parametrize("executor", ["threads", pytest.param("processes", marks=SLOW)])
@pytest.mark.parametrize(
    "write", [shelf.tfrecord, shelf.tar, shelf.lines, shelf.parquet, shelf.lmdb]
)
def test_files_that_are_swapped_for_sound_ones_never_lend_a_row(write, executor, tmp_path):
    for name in "used", "other":
        (tmp_path / name).mkdir()
    write(tmp_path / "other", list(range(200, 230)), False)
    data = write(tmp_path / "used", list(range(100, 130)), False)
    assert data[0]["id"] == 100
    for path in (tmp_path / "other").iterdir():
        path.replace(tmp_path / "used" / path.name)
    with bl.Loader(data, 4, max_errors=30, workers=1, executor=executor) as loader:
        ids = [id for batch in loader for id in batch["id"]]
    assert set(ids) <= set(range(100, 130))
    assert len(ids) + len(loader.report().errors) == 30


def test_a_worker_never_maps_the_file_that_has_taken_a_memmaps_place(tmp_path):
    for name, value in ("used", 1), ("other", 2):
        np.save(tmp_path / name, np.full((9, 2), value, order="F"))
    job = Job(bl.from_arrays(x=np.load(tmp_path / "used.npy", mmap_mode="r")).node, as_rows)
    before = pickling.dump_job(job)
    (tmp_path / "other.npy").replace(tmp_path / "used.npy")
    with pytest.raises(Untransferable) as refused:
        pickling.load_job(before)
    assert "replaced since it was mapped" in str(refused.value.__cause__)
    assert bl.Dataset(pickling.load_job(pickling.dump_job(job)).node)[8]["x"].tolist() == [1, 1]


def images_with_one_gone(folder):
    return bl.read_images(write_images(folder, [f"{n}.png" for n in range(6)])), folder / "0.png"


def arrays_with_one_gone(folder):
    for number in range(6):
        np.save(folder / f"{number}.npy", np.ones(2))
    return bl.read_npy(folder), folder / "0.npy"


@pytest.mark.parametrize("make", [images_with_one_gone, arrays_with_one_gone])
def test_a_missing_file_is_only_a_bad_row_to_a_cache(make, tmp_path):
    data, gone = make(tmp_path)
    gone.unlink()
    loader = bl.Loader(data.cache(tmp_path / ".cache"), 6, max_errors=1)
    assert [len(batch["path"]) for batch in loader] == [5]


@pytest.mark.parametrize("executor", ["threads", pytest.param("processes", marks=SLOW)])
def test_a_loader_goes_on_rightly_after_ctrl_c_at_any_moment(executor):
    code = """
        import os, random, signal, sys, numpy as np, batchline as bl
        data = bl.from_arrays(x=np.arange(300)).map(lambda row: row)
        dice = random.Random(0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGINT))  # as a terminal does
        with bl.Loader(data, 3, workers=2, executor=sys.argv[1], prefetch=4) as loader:
            loader.peek(), list(loader)
            for number in range(300):
                if number % 100 == 99:  # so that the next comes while the workers start
                    loader.close()
                try:
                    signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-5, 5e-3))
                    for _ in zip(range(500), loader.repeat()):
                        pass
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    pass
                loader.load_state_dict(state := loader.state_dict())
                assert next(iter(loader))["x"][0] == state["position"] % 300
        """
    run_python(code, executor, timeout=60, start_new_session=True)


EVERY_SOURCE = """
import os, sys, pathlib, batchline as bl
from guarantees import shelf
from batchline import vision
folder = pathlib.Path(sys.argv[1])
tar = bl.read_webdataset(folder / "tar").rename(id="cls", image="png", name="txt")
tables = bl.read_parquet(folder / "parquet", window_mb=1).map(vision.Decode())
database = bl.read_lmdb(folder / "lmdb", {"id": "int64", "image": "uint8", "name": str})
data = bl.concat(tar.select(*shelf.FIELDS), tables, database)
data = bl.concat(data, data.cache(folder / "cache"))
loader = bl.Loader(data, 16, shuffle=True, workers=2, executor="threads")

def check_an_epoch():
    rows = [row for batch in loader for row in zip(batch["id"], batch["image"])]
    assert len(rows) == len(data) and all((shelf.pixels(id) == image).all() for id, image in rows)
"""


@pytest.fixture
def every_source(tmp_path, cache_folder):
    for write in shelf.tar, shelf.parquet, shelf.lmdb:
        (tmp_path / write.__name__).mkdir()
        write(tmp_path / write.__name__, list(range(30)), False)
    shutil.rmtree(cache_folder)
    return lambda code, **options: run_python(EVERY_SOURCE + code, tmp_path, cwd=TESTS, **options)


@SLOW
def test_eight_processes_open_one_dataset_at_once(every_source):
    with ThreadPoolExecutor(8) as pool:
        printed = pool.map(every_source, ["check_an_epoch(); print(len(data))"] * 8)
        assert list(printed) == ["180\n"] * 8


def test_a_child_forked_among_busy_threads_can_use_the_loader(every_source):
    code = """
import signal
check_an_epoch()
for _ in range(10):
    next(iter(loader))
    if not os.fork():
        signal.alarm(20)
        check_an_epoch()
        os._exit(0)
    assert os.wait()[1] == 0
check_an_epoch()
"""
    every_source(code)


@pytest.mark.parametrize("executor", ["threads", pytest.param("processes", marks=SLOW)])
def test_more_files_than_descriptors(executor, tmp_path):
    code = """
        import resource, sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq, batchline as bl
        from PIL import Image
        for n in range(200):
            pq.write_table(pa.table({"n": [n]}), f"{n}.parquet")
            Image.new("L", (2, 2), n).save(f"{n}.png")
            np.save(f"{n}.npy", n)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        readers = {"n": bl.read_parquet, "image": bl.read_images, "array": bl.read_npy}
        for field, read in readers.items():
            data = read(".").select(field)
            for view in data, data.cache(".cache"):
                batches = list(bl.Loader(view, 150, shuffle=True, workers=3, executor=sys.argv[1]))
                print(len({value.max() for batch in batches for value in batch[field]}))
        """
    assert run_python(code, executor, cwd=tmp_path).split() == ["200"] * 6
