"""What happens around a long run: kills, full disks, missing folders and changing files."""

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
from batchline.storage.partial import partial_folder

TESTS = Path(__file__).parents[1]
SUM_OF_LINES = """
import sys, batchline as bl
loader = bl.Loader(bl.read_lines(sys.argv[1]), 64, shuffle=True, max_errors=9)
print(sum(int(text) for batch in loader for text in batch["text"]))
"""
LINES = 3000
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
@pytest.mark.parametrize("write", [shelf.images, shelf.tfrecord, shelf.parquet])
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


def test_a_loader_goes_on_rightly_after_ctrl_c_at_any_moment():
    run_python("""
        import itertools, random, signal, numpy as np, batchline as bl
        data = bl.from_arrays(x=np.arange(300)).map(lambda row: row)
        dice = random.Random(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with bl.Loader(data, 3, workers=2, executor="threads", prefetch=4) as loader:
            loader.peek(), list(loader)
            for _ in range(400):
                try:
                    signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-5, 3e-3))
                    list(itertools.islice(loader.repeat(), 500))
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    pass
                loader.load_state_dict(state := loader.state_dict())
                assert next(iter(loader))["x"][0] == state["position"] % 300
        """, timeout=40)  # fmt: skip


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


@pytest.mark.frameworks  # for the time that it takes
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


def test_more_files_than_descriptors(tmp_path):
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
                batches = list(bl.Loader(view, 150, shuffle=True, workers=4))
                print(len({value.max() for batch in batches for value in batch[field]}))
        """
    assert run_python(code, cwd=tmp_path).split() == ["200"] * 6
