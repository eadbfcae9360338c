"""Each test plants faults in files that another library wrote, and expects exactly those back."""

import gzip
import json
import os
import random
import shutil
import struct
from pathlib import Path

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from guarantees.damage import damaged
from PIL import Image
from sharding import serving, write_tar
from support import encoded, noise, write_images

import batchline as bl
from batchline.cli import main
from batchline.cli.check import findings

LISTS = ("bad_files", "bad_rows", "duplicates", "misleading_extensions", "exif_rotation")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capsys):
    """Gives the lists that are not empty, with each place as (file name, row)."""

    def brief(entry):
        if isinstance(entry, list):
            return list(map(brief, entry))
        name = entry["file"] and os.path.basename(entry["file"])
        is_whole = not name or name.lower().endswith(("jpg", "png", "npy", "tif"))
        return name if is_whole or entry.get("row") is None else (name, entry["row"])

    def run(source, *options):
        status = main(["check", str(source), "--json", *options])
        run.report = report = json.loads(capsys.readouterr().out)
        assert status == bool(report["bad_files"] or report["bad_rows"])
        assert report["checked"] == report["rows"]
        return {name: brief(report[name]) for name in LISTS if report[name]}

    return run


def jpeg(seed, **options):
    return encoded(noise(48, 64, seed=seed), "JPEG", **options)


def oriented(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x112] = orientation
    return encoded(noise(8, 12, seed=100 + orientation), format, exif=exif)


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 0xFF
    Path(path).write_bytes(data)


def write_database(path, entries):
    with lmdb.open(str(path), map_size=1 << 24) as database, database.begin(write=True) as writing:
        for key, value in entries.items():
            writing.put(key.encode(), value)


@pytest.mark.parametrize("workers", ["1", "3"])
def test_an_image_folder(check, tmp_path, workers):
    root = write_images(tmp_path / "pets", [f"{'ab'[n % 2]}/{n:03}.jpg" for n in range(99)])
    assert check(root) == {}
    png = encoded(noise(9, 9))
    planted = {
        "a/000.jpg": jpeg(0)[:-200],
        "a/032.jpg": b"",
        "b/097.jpg": b"<html>Not found</html>",
        "b/crc.png": png[:60] + bytes([png[60] ^ 1]) + png[61:],
        "b/copy.jpg": (root / "a/002.jpg").read_bytes(),
        "a/png.JPG": png,
        "a/hidden.dat": jpeg(1),
        "a/notes.txt": b"no image",
        "a/upright.jpg": oriented(1),
        "a/turned.jpg": oriented(6),
        "a/turned.png": oriented(3, "PNG"),
        "a/turned.tif": oriented(8, "TIFF"),
    }
    for name, data in planted.items():
        (root / name).write_bytes(data)
    assert check(root, "--workers", workers) == {
        "bad_rows": ["000.jpg", "032.jpg", "097.jpg", "crc.png"],
        "duplicates": [["002.jpg", "copy.jpg"]],
        "misleading_extensions": ["hidden.dat", "png.JPG"],
        "exif_rotation": ["turned.jpg", "turned.png", "turned.tif"],
    }
    causes = [bad["cause"] for bad in check.report["bad_rows"]]
    assert all(map(str.__contains__, causes, ["cut", "empty", "<html>", "checksum"]))
    assert list(map(os.path.basename, check.report["other_files"])) == ["hidden.dat", "notes.txt"]

    data = bl.read_images(root)
    good = np.delete(np.arange(len(data)), [bad["index"] for bad in check.report["bad_rows"]])
    assert all(row["image"].size for row in data[good])


def test_a_damaged_jpeg_is_bad_just_if_training_would_fail_on_it(check, tmp_path):
    dice = random.Random(0)
    for number in range(150):
        whole = jpeg(number, subsampling=number % 3, progressive=number % 2)
        (tmp_path / f"{number:03}.jpg").write_bytes(damaged(dice, whole))
    with bl.Loader(bl.read_images(tmp_path), 1, max_errors=150) as loader:
        list(loader)
        failed = [os.path.basename(error.file) for error in loader.report().errors]
    assert 20 < len(failed) < 130
    assert check(tmp_path)["bad_rows"] == failed


def test_a_folder_in_which_every_image_is_bad(check, tmp_path):
    for number in range(33):
        (tmp_path / f"{number:02}.jpg").write_bytes(b"junk")
    assert check(tmp_path) == {"bad_rows": [f"{number:02}.jpg" for number in range(33)]}


def test_tfrecord(check, tmp_path):
    images = [jpeg(seed) for seed in range(40)]
    images[3], images[5], images[39] = images[3][:-200], b"junk", images[0]
    bl.write_tfrecord("a.tfrecord", bl.from_arrays(image=images, label=np.arange(40)))
    for name, first in ("b", 40), ("c", 50):
        rows = bl.from_arrays(image=[jpeg(first + n) for n in range(10)], label=np.arange(10))
        bl.write_tfrecord(f"{name}.tfrecord", rows)
    data, starts = Path("b.tfrecord").read_bytes(), [0]
    while starts[-1] < len(data):
        starts.append(starts[-1] + 16 + struct.unpack_from("<Q", data, starts[-1])[0])
    Path("b.tfrecord").write_bytes(data[:-9])
    flip("b.tfrecord", starts[2] + 40)
    flip("b.tfrecord", starts[6] + 1)
    Path("c.tfrecord").write_bytes(gzip.compress(Path("c.tfrecord").read_bytes()))
    Path("d.tfrecord").write_bytes(b"<html>" * 20)
    assert check(tmp_path) == {
        "bad_files": ["d.tfrecord"],
        "bad_rows": [("a.tfrecord", 3), ("a.tfrecord", 5), *(("b.tfrecord", n) for n in (2, 6, 9))],
        "duplicates": [[("a.tfrecord", 0), ("a.tfrecord", 39)]],
        "misleading_extensions": ["c.tfrecord"],
    }
    assert check.report["bad_rows"][0]["cause"].startswith("field 'image': ")


def test_a_shard_without_an_extension_is_checked_though_its_start_is_damaged(check, tmp_path):
    for n in range(3):
        bl.write_tfrecord("a.tfrecord", bl.from_arrays(x=np.arange(5) + 5 * n))
        os.rename("a.tfrecord", f"train-{n}-of-3")
    flip("train-1-of-3", 0)
    Path("train-2-of-3").write_bytes(b"<html>" * 20)
    Path("README").write_text("Three shards.")
    assert check(tmp_path) == {"bad_files": ["train-2-of-3"], "bad_rows": [("train-1-of-3", 0)]}


def test_tar_shards_on_disk_and_on_a_server(check, tmp_path):
    members = {}
    for n in range(40):
        members |= {f"{n}.jpg": jpeg(n), f"{n}.cls": "1", f"{n}.json": "{}"}
    members |= {"1.jpg": jpeg(1)[:-200], "2.json": "{", "3.cls": "cat", "4.jpg": jpeg(0)}
    members |= {"5.jpg": encoded(noise(5, 5)), "6.jpg": oriented(6)}
    del members["7.jpg"]
    write_tar("a.tar", members.items())
    write_tar("b.tar", [(f"{n}.jpg", jpeg(50 + n)) for n in range(3)])
    os.truncate("b.tar", Path("b.tar").read_bytes().index(jpeg(52)) + 10)
    expected = {
        "bad_rows": [("a.tar", 1), ("a.tar", 2), ("a.tar", 3), ("b.tar", 2)],
        "duplicates": [[("a.tar", 0), ("a.tar", 4)]],
        "misleading_extensions": [("a.tar", 5)],
        "exif_rotation": [("a.tar", 6)],
    }
    assert check("*.tar") == expected
    with serving(tmp_path) as server:
        assert check(server.url + "/{a,b}.tar") == expected


def test_lmdb_of_images_and_labels(check):
    entries = {f"image-{n:02}": jpeg(n) for n in range(20)}
    entries |= {f"label-{n:02}": b"cat" for n in range(20)} | {"num-samples": b"20"}
    write_database("db", entries | {"image-03": b"junk", "image-08": jpeg(8)[:-200]})
    assert check("db") == {"bad_rows": [("db", 3), ("db", 8)]}
    write_database("twice", entries | {"image-11": jpeg(1)})
    assert check("twice") == {"duplicates": [[("twice", 1), ("twice", 11)]]}


def test_lmdb_of_columns(check):
    entries = {f"x_{n}_data": np.full((2, 3), n, "float16").tobytes() for n in range(40)}
    entries |= {f"x_y_{n}_data": b"a prompt" for n in range(40) if n != 7}
    write_database("unfinished", entries)
    assert check("unfinished") == {"bad_files": ["unfinished"]}
    entries |= {"x_shape": b"40 2 3", "x_y_shape": b"40", "x_0_data": b"short"}
    write_database("db", entries | {"x_20_data": entries["x_10_data"]})
    assert check("db") == {
        "bad_rows": [("db", 0), ("db", 7)],
        "duplicates": [[("db", 10), ("db", 20)]],
    }


def test_parquet(check, tmp_path, capsys):
    images = [{"bytes": jpeg(n), "path": f"{n}.jpg"} for n in range(30)]
    images[2]["bytes"], images[4], images[29] = jpeg(2)[:-200], None, images[1]
    table = pa.table({"image": images, "label": range(30)})
    pq.write_table(table, "a.parquet", row_group_size=10, write_page_checksum=True)
    Path("b.parquet").write_bytes(Path("a.parquet").read_bytes()[:-20])
    flip("a.parquet", pq.read_metadata("a.parquet").row_group(1).column(0).data_page_offset - 99)
    assert check(tmp_path) == {
        "bad_files": ["b.parquet"],
        "bad_rows": [("a.parquet", row) for row in (2, *range(10, 20))],
        "duplicates": [[("a.parquet", 1), ("a.parquet", 29)]],
    }
    assert main(["check", "a.parquet"]) == 1
    assert "a.parquet, rows 10 to 19: " in capsys.readouterr().out


def test_a_damaged_database_does_not_hide_the_others(check, tmp_path):
    for name in "abc":
        write_database(name, {"image": jpeg(ord(name))[: -200 if name == "c" else None]})
    flip("a/data.mdb", 16)
    assert check(tmp_path) == {"bad_files": ["a"], "bad_rows": [("c", 0)]}


def test_json_lines_and_text(check):
    lines = [json.dumps({"id": n, "tags": [n]}).encode() for n in range(70)]
    lines[0], lines[31], lines[32], lines[69] = b"{", b"[]", b'{"id": "\xff"}', lines[5]
    lines[40:44] = [b'{"a": 1}', b'{"b": 1}', b'{"a": 1.0}', b'{"a": 100000000000000000000000}']
    Path("a.jsonl").write_bytes(b"\n".join(lines))
    assert check("a.jsonl") == {
        "bad_rows": [("a.jsonl", row) for row in (0, 31, 32)],
        "duplicates": [[("a.jsonl", 5), ("a.jsonl", 69)]],
    }
    Path("a.txt").write_bytes(b"one\ntwo\ncaf\xe9\none\none\n")
    assert check("a.txt") == {
        "bad_rows": [("a.txt", 2)],
        "duplicates": [[("a.txt", 0), ("a.txt", 3), ("a.txt", 4)]],
    }


def test_csv(check, tmp_path):
    Path("a.csv").write_text("path,label\na.jpg,1\nb.jpg,1\na.jpg,1\n")
    Path("b.csv").write_text("path,label\nc.jpg,1\nd.jpg,1,extra\n")
    Path("c.csv").write_text('path,label\n"e.jpg,1\n')
    assert check(tmp_path) == {
        "bad_files": ["c.csv"],
        "bad_rows": [("b.csv", 1)],
        "duplicates": [[("a.csv", 0), ("a.csv", 2)]],
    }


def test_npy(check, tmp_path):
    for number in range(6):
        np.save(f"{number}.npy", np.full((number + 1, 2), number))
    os.truncate("1.npy", os.path.getsize("1.npy") - 1)
    np.save("2.npy", np.array([{}]))
    shutil.copy("3.npy", "copy.npy")
    np.save("other_shape.npy", np.load("3.npy").T.copy())
    assert check(tmp_path) == {
        "bad_rows": ["1.npy", "2.npy"],
        "duplicates": [["3.npy", "copy.npy"]],
    }


SCRIPT = """
import batchline as bl
from batchline import vision

def step(row):
    print("no JSON")
    return bl.DROP if row["n"] % 5 == 0 else {"image": row["image"], "x": 1 / (int(row["n"]) - 33)}

def data():
    names = [f"{n}.jpg" for n in range(40)]
    rows = bl.from_arrays(image=names, n=list(range(40))).map(vision.Load("image"))
    return rows.map(step)

cropped = lambda: bl.Loader(bl.read_images(".").map(vision.Crop(0, 0, 4, 4), vision.Resize(2)), 2)
broken = lambda: bl.read_tfrecord("script.py")
"""


def test_a_script_with_its_own_steps_and_dropped_rows(check, tmp_path):
    write_images(tmp_path, [f"{n}.jpg" for n in range(40) if n != 12], size=(200, 16))
    Path("script.py").write_text(SCRIPT)
    assert check("script.py:data") == {"bad_rows": ["12.jpg", None]}
    assert [bad["index"] for bad in check.report["bad_rows"]] == [12, 33]
    assert "ZeroDivisionError" in check.report["bad_rows"][1]["cause"]


def test_a_picture_is_decoded_below_its_crop(check):
    whole = encoded(noise(200, 16), "JPEG")
    Path("a.jpg").write_bytes(whole[:-300] + whole[-2:])
    Path("script.py").write_text(SCRIPT)
    top = bl.read_images(".").map(bl.vision.Crop(0, 0, 4, 4), bl.vision.Resize(2))
    assert top[0]["image"].shape == (2, 2, 3)
    assert check("script.py:cropped") == {"bad_rows": ["a.jpg"]}


def test_a_file_that_a_script_cannot_open_is_a_bad_file(check):
    Path("script.py").write_text(SCRIPT)
    assert check("script.py:broken") == {"bad_files": ["script.py"]}


def test_names_stay_text(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    name = "[bold]:smile:\x1b]0;title\x07\n"
    for ending, data in ("a.jpg", b"junk"), ("b.png", oriented(6)), ("c.jpg", oriented(6)):
        (tmp_path / (name + ending)).write_bytes(data)
    (tmp_path / (name + "d.pdf")).write_bytes(b"")
    assert main(["check", "."]) == 1
    text = capsys.readouterr().out
    assert text.count("[bold]:smile:\\x1b]0;title\\x07\\n") == 7
    assert "\x1b]" not in text


def test_every_bad_row_is_shown_but_only_the_first_notes(tmp_path, capsys):
    for number in range(25):
        (tmp_path / f"bad{number}.jpg").write_bytes(b"")
        (tmp_path / f"odd{number}.png").write_bytes(jpeg(number))
    assert main(["check", "."]) == 1
    text = capsys.readouterr().out
    assert (text.count("it is empty"), text.count("it is JPEG")) == (25, 10)
    assert "and 15 more" in text
    assert "max_errors=25" in text


def test_an_interrupt_keeps_what_was_found(tmp_path, capsys, monkeypatch):
    def record_once(found, *others):
        record(found, *others)
        raise KeyboardInterrupt

    record = findings._record
    monkeypatch.setattr(findings, "_record", record_once)
    Path("a.txt").write_bytes(b"\xff\n" + b"".join(b"%d\n" % n for n in range(99)))
    assert main(["check", "a.txt"]) == 130
    assert "after 32 of 100 rows" in (text := capsys.readouterr().out)
    assert "a.txt, row 0" in text


def test_wrong_usage(capsys):
    Path("a.txt").write_text("fine\n")
    assert main(["check", "missing"]) == main(["check", "a.txt", "--workers", "0"]) == 2
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "name",
    [
        *("faces", "photos", "screens", "prompts", "parquet", "motion", "tar"),
        *("lmdb", "lmdb/imgs.lmdb", "tfrecord/raccoon.record", "tfrecord/sequence_examples.gz"),
    ],
)
def test_real_files_are_sound(check, real_data, name):
    assert not check(real_data / name).keys() & {"bad_files", "bad_rows"}
    assert check.report["rows"]


def test_the_invalid_files_of_pngsuite_are_the_bad_ones(check, real_data):
    suite = real_data / "image_formats" / "pngsuite"
    assert check(suite)["bad_rows"] == sorted(path.name for path in suite.glob("invalid/*.png"))
