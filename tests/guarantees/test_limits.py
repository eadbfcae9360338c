"""Input past a limit is refused by name and in little memory, and each limit can be moved."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from guarantees import excess
from PIL import Image
from support import encoded

import batchline as bl
from batchline import vision


@pytest.mark.frameworks  # for the time that it takes
def test_each_excess_is_refused_under_a_memory_cap(tmp_path, cache_folder):
    excess.write(tmp_path)
    command = [sys.executable, "-m", "guarantees.excess", tmp_path, *excess.INPUTS]
    refusals = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    for name, (limit, *_) in excess.INPUTS.items():
        assert f"raise BATCHLINE_{limit}_LIMIT" in refusals[name][0], name
        assert name in refusals[name][0] or name == "deep.rows"
    assert not list(cache_folder.glob("unpacked-1/*"))


@pytest.mark.parametrize("name", ["deep.jsonl", "deep.tar", "deep.rows"])
def test_the_limit_on_nesting_can_be_raised(name, tmp_path, monkeypatch):
    _, write, read = excess.INPUTS[name]
    write(tmp_path / name)
    monkeypatch.setenv("BATCHLINE_NESTING_LIMIT", "102")
    assert len(list(bl.Loader(read(tmp_path / name), 1))) == 1


def test_the_limit_on_nesting_covers_parquet(tmp_path, monkeypatch):
    pq.write_table(pa.table({"a": [{"b": [1]}]}), tmp_path / "a.parquet")
    monkeypatch.setenv("BATCHLINE_NESTING_LIMIT", "2")
    with pytest.raises(bl.DataError, match="BATCHLINE_NESTING_LIMIT"):
        bl.read_parquet(tmp_path)


def test_a_line_that_is_too_deep_spoils_no_other(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(f'{{"a": {"[" * n}1{"]" * n}}}' for n in (99, 100)))
    loader = bl.Loader(bl.read_lines(tmp_path), 2, max_errors=1)
    assert [len(batch["a"]) for batch in loader] == [1]
    assert [error.row for error in loader.report().errors] == [1]


def test_a_state_of_any_depth_is_refused_in_few_words():
    loader, deep = bl.Loader(bl.from_arrays(x=[1]), 1), []
    for _ in range(10_000):
        deep = [deep]
    for state in deep, *(loader.state_dict() | {key: deep} for key in loader.state_dict()):
        with pytest.raises(ValueError, match=r"^.{0,60}state.{0,200}$"):
            loader.load_state_dict(state)


@pytest.mark.parametrize(
    ("variable", "low", "read"),
    [
        ("UNPACKED", "100K", bl.read_parquet),
        ("RATIO", "20", bl.read_parquet),
        ("RATIO", "20", bl.read_csv),
    ],
)
def test_the_limits_on_unpacking_can_be_moved(variable, low, read, tmp_path, monkeypatch):
    monkeypatch.setattr("batchline.storage.limits._ANY_RATIO_BYTES", 0)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a\n" + b"0\n" * 60_000))
    pq.write_table(pa.table({"a": np.zeros(60_000)}), tmp_path / "a.parquet")
    monkeypatch.setenv("BATCHLINE_RATIO_LIMIT", "2K")
    with monkeypatch.context() as lowered:
        lowered.setenv(name := f"BATCHLINE_{variable}_LIMIT", low)
        with pytest.raises(bl.DataError, match=name):
            read(tmp_path)
    assert len(read(tmp_path)) == 60_000


@pytest.mark.parametrize(
    "column",
    [
        ["x" * 1000] * 200,
        [None, *["x" * 1000] * 200],
        [[], ["x" * 1000] * 200],
        [{"a": 1, "b": b"x" * 1000}] * 200,
        pa.array([b"x" * 1000] * 200, pa.binary(1000)),
    ],
    ids=["text", "null first", "list", "struct", "fixed"],
)
def test_the_repeats_of_a_string_count_towards_a_row_groups_size(column, tmp_path, monkeypatch):
    pq.write_table(pa.table({"a": column}), tmp_path / "a.parquet")
    monkeypatch.setenv("BATCHLINE_UNPACKED_LIMIT", "199000")
    with pytest.raises(bl.DataError, match=r"(?s)about 200,\d00 bytes.*BATCHLINE_UNPACKED_LIMIT"):
        bl.read_parquet(tmp_path)[0]
    monkeypatch.setenv("BATCHLINE_UNPACKED_LIMIT", "201000")
    assert bl.read_parquet(tmp_path)[-1]["a"] == pa.array(column)[-1].as_py()


def test_one_long_string_among_many_short_ones_is_no_excess(tmp_path, monkeypatch):
    pq.write_table(pa.table({"a": ["x" * 1000, *["y"] * 1000]}), tmp_path / "a.parquet")
    monkeypatch.setenv("BATCHLINE_UNPACKED_LIMIT", "10K")
    assert bl.read_parquet(tmp_path)[1] == {"a": "y"}


@pytest.mark.parametrize("mode", ["1", "L", "RGB"])
def test_the_smallest_sound_pngs_are_not_taken_for_damaged(mode):
    blank = encoded(Image.new(mode, (2000, 2000)), optimize=True)
    assert bl.from_arrays(image=[blank]).map(vision.Decode())[0]["image"].shape == (2000, 2000, 3)


def test_a_png_cannot_claim_memory_that_its_bytes_could_never_fill():
    small, large = excess.image("PNG", ">II", 11), excess.image("PNG", ">II", 10_000)
    for file in large, small[:33] + large[8:]:
        with pytest.raises(bl.DataError, match=r"cannot hold 10000 by 10000|header at byte 33"):
            bl.from_arrays(image=[file]).map(vision.Decode())[0]
