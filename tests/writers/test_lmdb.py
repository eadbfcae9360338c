import os
import subprocess
import sys

import numpy as np
import pytest
from lmdb_support import column_entries, entries_in, halves, write_entries
from numpy.testing import assert_array_equal
from support import checksum, write_images

import batchline as bl
from batchline import vision


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 200])
def test_the_entries_are_those_of_the_published_layout(tmp_path, rows):
    columns = {
        "latents": halves(rows, 4, 8, 8),
        "prompts": ["", "猫 🐈", *map(str, range(rows))][:rows],
        "labels": np.arange(rows),
    }
    dtypes = bl.write_lmdb(tmp_path / "a/db", bl.from_arrays(**columns))
    assert dtypes == {"latents": "float16", "prompts": str, "labels": "int64"}
    expected = {key.encode(): value for key, value in column_entries(**columns).items()}
    assert entries_in(tmp_path / "a/db") == expected
    assert os.listdir(tmp_path / "a") == ["db"]


def test_any_dataset_reads_back_as_it_was(tmp_path):
    images = write_images(tmp_path / "images", [f"{i % 2}/{i}.png" for i in range(70)])
    data = bl.read_images(images).map(
        vision.RandomFlip(),
        lambda row: bl.DROP if "1.png" in row["path"] else {**row, "raw": b"\0\xff", "ok": True},
    )
    columns = bl.write_lmdb(tmp_path / "db", data)
    again = bl.read_lmdb(tmp_path / "db", columns)
    assert len(again) == 63
    assert checksum(again.gather(slice(None))) == checksum(data.gather(slice(None)))


def test_batch_functions_apply_and_bytes_are_stored_little_endian(tmp_path):
    data = bl.from_arrays(x=np.arange(100)).map_batch(lambda b: {"y": b["x"][::2].astype(">u2")})
    assert bl.write_lmdb(tmp_path, data) == {"y": "uint16"}
    entries = entries_in(tmp_path)
    assert (entries[b"y_shape"], entries[b"y_49_data"]) == (b"50", bytes([98, 0]))


@pytest.mark.parametrize(
    ("row", "names"),
    [
        ((1, "a"), ["0", "1"]),
        (1.5, ["value"]),
        ({"a": {"b": 1, "c": (2, 3)}}, ["a/b", "a/c/0", "a/c/1"]),
    ],
)
def test_tuple_bare_and_nested_rows_get_column_names(tmp_path, row, names):
    columns = bl.write_lmdb(tmp_path, bl.from_dataset([row] * 3))
    assert list(columns) == names
    assert len(list(bl.read_lmdb(tmp_path, columns))) == 3


def test_an_empty_dataset_gives_an_empty_database(tmp_path):
    bl.write_lmdb(tmp_path, bl.from_arrays(x=halves(3, 2))[:0])
    assert len(bl.read_lmdb(tmp_path, {"x": "float16"})) == 0


def test_the_map_grows_as_needed(tmp_path):
    rows = np.broadcast_to(np.arange(1 << 16, dtype=np.uint32), (130, 1 << 16))
    columns = bl.write_lmdb(tmp_path, bl.from_arrays(x=rows))
    assert_array_equal(bl.read_lmdb(tmp_path, columns).gather([0, 64, 129])["x"], rows[:3])


def test_nothing_that_exists_is_written_over(tmp_path):
    database = write_entries(tmp_path / "db", {"old": b"row"})
    (tmp_path / "link").symlink_to(database)
    for path in database, database / "data.mdb", tmp_path / "link", tmp_path:
        with pytest.raises(ValueError, match="already exists"):
            bl.write_lmdb(path, bl.from_arrays(x=[1]))
    assert entries_in(database) == {b"old": b"row"}


def test_a_database_that_appears_meanwhile_is_left_alone(tmp_path):
    def race(row):
        write_entries(tmp_path / "db", {"theirs": b""})
        return row

    with pytest.raises(ValueError, match="already exists"):
        bl.write_lmdb(tmp_path / "db", bl.from_arrays(x=[1]).map(race))
    assert entries_in(tmp_path / "db") == {b"theirs": b""}
    assert os.listdir(tmp_path) == ["db"]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda i: {"x": 1 // (i - 150)}, "row 150: ZeroDivisionError"),
        (lambda i: {"x": np.zeros(1 + (i == 70))}, r"(?s)row 70: .*has shape \(2,\).*one shape"),
        (lambda i: {"x": np.zeros(1 + (i >= 64))}, r"row 64: field 'x' is float64 of shape \(2,\)"),
        (lambda i: {"x": 1 if i < 128 else 0.5}, "is float32 .* earlier rows it is int64"),
        (lambda i: {"x": "a" if i < 64 else b"a"}, "is bytes, but in earlier rows it is str"),
        (lambda i: {"x": 1, "y": 2} if i < 64 else {"x": 1}, "'y' is missing"),
        (lambda i: {"a/b": 1, "a": {"b": 2}}, "Two fields would be stored as 'a/b'"),
        (lambda i: {"x": "a\udcff"}, "'x' holds 'a.udcff', which UTF-8 cannot"),
        (lambda i: {"x": None if i == 9 else "a"}, "'x' holds NoneType and str"),
    ],
)
def test_rows_that_do_not_fit_are_named_and_leave_nothing_behind(tmp_path, odd, message):
    data = bl.from_arrays(i=np.arange(200)).map(lambda row: odd(int(row["i"])))
    with pytest.raises(ValueError, match=message) as caught:
        bl.write_lmdb(tmp_path / "db", data)
    assert "pad=" not in str(caught.value)
    assert not os.listdir(tmp_path)


def test_a_killed_write_leaves_no_database_and_can_be_run_again(tmp_path):
    code = """
import sys, time, numpy as np, batchline as bl
def stall(row):
    if row["x"] == 1500:
        print("writing", flush=True)
        time.sleep(60)
    return row
bl.write_lmdb(sys.argv[1], bl.from_arrays(x=np.arange(2000)).map(stall))
"""
    command = [sys.executable, "-c", code, tmp_path / "db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline() == "writing\n"
        writer.kill()
    assert not (tmp_path / "db").exists()
    [partial] = tmp_path.glob(".partial-*/database")
    assert b"x_0_data" in entries_in(partial)
    with pytest.raises(bl.DataError, match="interrupted"):
        bl.read_lmdb(partial, {"x": "int64"})
    assert bl.write_lmdb(tmp_path / "db", bl.from_arrays(x=[1])) == {"x": "int64"}
    assert os.listdir(tmp_path) == ["db"]
