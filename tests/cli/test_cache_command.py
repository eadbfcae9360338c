import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from sharding import write_tar

import batchline as bl
from batchline.cli import main

KEY = "0123456789abcdef" * 2


@pytest.fixture
def run(capsys):
    def run(*arguments):
        assert main(["cache", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def contents(folder):
    """Everything but the locks, which other processes may hold."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: path.is_file() and path.read_bytes()
        for name, path in paths.items()
        if not name.startswith("locks")
    }


def store_everything(folder):
    """Make each kind of entry, through the public interface."""
    numbers = bl.from_arrays(x=np.arange(5))
    bl.write_tfrecord(folder / "a.tfrecord", numbers)
    bl.read_tfrecord(folder / "a.tfrecord")
    bl.read_tfrecord(folder / "a.tfrecord", {"x": bl.Feature("int64")})
    bl.read_webdataset(write_tar(folder / "a.tar", [("a.txt", "text")]))
    (folder / "a.txt.gz").write_bytes(gzip.compress(b"one\ntwo\n"))
    lines = bl.read_lines(folder / "a.txt.gz")
    bl.write_lmdb(folder / "db", numbers)
    bl.read_lmdb(folder / "db")
    numbers.filter(lambda row: row["x"] > 1, key="large")
    for number in range(2000):
        (folder / f"{number}.jpg").touch()
        (folder / f"{number}.npy").touch()
    bl.read_images(folder, classes=False)
    bl.read_npy(folder)
    (folder / "a.csv.gz").write_bytes(gzip.compress(b"x\n1\n"))
    bl.read_csv(folder / "a.csv.gz")
    return lines


def plant_users_files(folder):
    names = ["notes.txt", f"{KEY}.npz", f"results-1/{KEY}.npz", "tar-1/mine.npz", "index"]
    names += [f"unpacked-1/photos/{KEY}", f"deeper/lines-1/{KEY}.npz", "rows-1-mine/index"]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    (folder / "tar-1" / f"{KEY}.npz").symlink_to(folder / "notes.txt")
    (folder / "filter-7").mkdir()


def test_clear_removes_all_that_was_stored_and_nothing_else(run, cache_folder, tmp_path):
    plant_users_files(cache_folder)
    before = contents(cache_folder)
    assert run("list")["entries"] == []
    lines = store_everything(tmp_path)
    added = [data for name, data in contents(cache_folder).items() if data and name not in before]

    listed = run("list")
    assert listed["bytes"] == sum(map(len, added))
    assert sum(entry["files"] for entry in listed["entries"]) == len(added)
    storage = (Path(__file__).parents[2] / "docs" / "storage.md").read_text("utf-8")
    assert {e["name"] for e in listed["entries"]} >= set(re.findall(r"`([a-z-]+-\d)`", storage))

    assert run("clear")["bytes"] == listed["bytes"]
    assert contents(cache_folder) == before
    assert lines[1] == {"text": "two"}  # a dataset that is open makes its copy again


def test_a_folder_of_cached_rows_is_cleared_only_when_it_is_named(run, tmp_path):
    plant_users_files(tmp_path)
    before = contents(tmp_path)
    for length in 3, 4:
        data = bl.from_arrays(x=np.arange(length)).cache(tmp_path)
        data.gather(slice(None))
    assert run("clear")["files"] == 0
    first, second = run("list", tmp_path)["entries"]
    assert first["holds"] == second["holds"] == "cached rows"
    assert run("clear", tmp_path / first["name"])["bytes"] == first["bytes"]
    assert run("list", tmp_path)["entries"] == [second]
    run("clear", tmp_path)
    assert contents(tmp_path) == before
    assert data.gather(slice(None))["x"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", [f"unpacked-1/{KEY}.partial", f"tar-1/.partial-x_1/{KEY}.npz"])
def test_an_unfinished_file_stays_until_it_is_abandoned(run, cache_folder, name):
    (path := cache_folder / name).parent.mkdir(parents=True)
    path.write_bytes(b"half")
    assert run("clear")["being_written"] == 1
    os.utime(path, (0, 0))
    assert run("clear")["files"] == 1
    assert contents(cache_folder) == {}


def test_missing_folders(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BATCHLINE_CACHE", str(tmp_path / "[red]\x1b[2J"))
    assert main(["cache", "list"]) == main(["cache", "clear"]) == 0
    assert capsys.readouterr().out.count("[red]\\x1b[2J") == 2
    assert not list(tmp_path.iterdir())
    assert main(["cache", "clear", str(tmp_path / "typo")]) == main(["cache", "clear", ""]) == 2
