import json

import numpy as np
import pytest
from PIL import Image
from support import write_images

from batchline.cli import main

HOSTILE = "[red]<b>:smile:\x1b[2J\x9b\u202e"


def inspected(capsys, *arguments, status=0):
    assert main(["inspect", *map(str, arguments), "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("name", "rows", "field"),
    [
        ("faces", 400, "image"),
        ("photos", 111, "image"),
        ("screens", 15, "image"),
        ("prompts", 1632, "Prompt"),
        ("tfrecord", 9552, "image/encoded"),
        ("tfrecord/sequence_examples.gz", 4500, "s"),
        ("lmdb", 23, "value"),
        ("lmdb/imgs.lmdb", 21, "value"),
        ("tar", 101, "jpg"),
        ("parquet", 200, "messages"),
        ("motion", 8, "array"),
    ],
)
def test_it_reads_real_datasets(real_data, capsys, name, rows, field):
    facts = inspected(capsys, real_data / name)
    assert facts["rows"] == rows
    assert field in facts["fields"]


def test_it_counts_classes_and_bytes_and_spans_shapes(tmp_path, capsys):
    root = write_images(tmp_path / "pets", ["cat/1.png", "dog/1.png"], size=(8, 9))
    write_images(root, ["dog/2.png"], size=(12, 9))
    facts = inspected(capsys, root)
    assert facts["classes"] == {"dog": 2, "cat": 1}
    assert facts["bytes"] == sum(path.stat().st_size for path in root.glob("*/*"))
    assert facts["fields"]["image"] == {"dtype": "uint8", "shape": [[8, 12], 9, 3], "always": True}


def test_bad_rows_are_named_and_the_good_ones_still_drawn(tmp_path, capsys):
    root = write_images(tmp_path / "pets", ["b.png"])
    (root / "a.png").write_bytes(b"junk")
    [error] = inspected(capsys, root, "--grid", tmp_path / "grid.png", status=1)["errors"]
    assert "a.png" in error
    assert (tmp_path / "grid.png").exists()


def test_the_grid_has_a_raccoons_box_where_its_record_says(real_data, tmp_path, capsys):
    (script := tmp_path / "one.py").write_text(
        f"import batchline as bl\ndata = bl.read_tfrecord({str(real_data)!r} + '/*/*.record')[:1]"
    )
    inspected(capsys, f"{script}:data", "--grid", tmp_path / "grid.png")
    with Image.open(tmp_path / "grid.png") as picture:
        pixels = np.array(picture)
    height, width = pixels.shape[:2]
    ys, xs = np.nonzero((pixels == pixels[height // 2, int(0.2222 * width)]).all(axis=2))
    corners = np.array([xs.min(), ys.min(), xs.max(), ys.max()]) / [width, height, width, height]
    assert corners == pytest.approx([0.2222, 0.0762, 0.6917, 0.8762], abs=0.01)


@pytest.mark.parametrize("command", [["inspect"], ["inspect", "--json"], ["bench", "--seconds=0"]])
def test_markup_and_control_characters_stay_text(tmp_path, capsys, monkeypatch, command):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "300")
    (folder := tmp_path / HOSTILE).mkdir()
    (folder / "a.jsonl").write_text(json.dumps({HOSTILE: HOSTILE, "label": HOSTILE}))
    (folder / "s.py").write_text(
        f"import batchline as bl\nf = lambda row: row\nf.__name__ = {HOSTILE!a}\n"
        f"data = bl.read_lines({str(folder)!a}).map(f)"
    )
    for source in str(folder), f"{folder}/s.py:data":
        assert main([*command, source]) == 0
        out = capsys.readouterr().out
        assert not any(raw in out for raw in ("\x1b[2J", "\x9b", "\u202e", "\x1b[31m"))
    assert "[red]<b>:smile:\\" in out
