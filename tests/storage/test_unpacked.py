import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run_python

from batchline.storage.unpacked import open_unpacked, unpacked


def put(key, size=400):
    return unpacked(key, lambda file: file.write(bytes(size)))


def test_an_entry_is_made_once_however_many_ask():
    made = []

    def write(file):
        made.append(time.sleep(0.05))
        file.write(b"contents")

    def read(_):
        with open_unpacked("key", write) as file:
            return file.read()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read, range(4))) == {b"contents"}
    assert len(made) == 1


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE_LIMIT", "1K")
    os.utime(put("old"), (1, 1))
    os.utime(put("unused"), (2, 2))
    put("old")
    assert sorted(os.listdir(put("new").parent)) == ["new", "old"]


def test_what_cannot_fit_is_refused_and_evicts_nothing(monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE_LIMIT", "1 KiB")
    folder = put("small").parent
    with pytest.raises(ValueError, match=r"1,024 bytes\. Raise BATCHLINE_CACHE_LIMIT"):
        put("large", 1025)
    assert os.listdir(folder) == ["small"]


def test_a_limit_that_is_no_size_is_refused(monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE_LIMIT", "plenty")
    with pytest.raises(ValueError, match="such as 500M"):
        put("key")


def test_a_killed_writer_leaves_nothing_that_lasts():
    code = """
import time
from batchline.storage.unpacked import unpacked
unpacked("killed", lambda file: (file.write(bytes(1 << 20)), print(flush=True), time.sleep(60)))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        folder = put("a").parent
        while_alive = sorted(os.listdir(folder))
        child.kill()
    assert while_alive == ["a", "killed.partial"]
    run_python("from batchline.storage.unpacked import unpacked; unpacked('b', lambda file: 0)")
    assert sorted(os.listdir(folder)) == ["a", "b"]
    assert put("killed").stat().st_size == 400


def test_a_cache_folder_that_cannot_be_made_says_what_to_set(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHLINE_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(ValueError, match="Set BATCHLINE_CACHE"):
        put("key")


def test_a_full_area_stays_within_its_limit_and_is_seldom_listed(monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE_LIMIT", "1600")
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: listed.append(1) or iterdir(folder))
    with ThreadPoolExecutor(3) as pool:
        paths = list(pool.map(lambda n: put(f"{n:03}", 10), range(240)))
    assert 150 <= len(os.listdir(paths[0].parent)) <= 160
    assert len(listed) < 24
