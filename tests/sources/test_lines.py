import gzip
import json
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sharding import epoch
from support import checksum

import batchline as bl
from batchline.storage import lines

ROWS = [{"text": "a\u2028é 🙂", "n": 1, "x": 0.5}, {"text": " b ", "n": -2, "x": 2}]
SAVED = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "mark, then a blank line": lambda text: ("\n" + text).encode("utf-8-sig"),
    "joined with marks": lambda text: text.replace("\n", "\n\ufeff").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\r\n")).encode(),
    "no last newline": lambda text: text[:-1].encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them_read_as_clean_ones(tmp_path, save):
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
    (tmp_path / "a.JSONL").write_bytes(save(text))
    (tmp_path / "a.txt").write_bytes(save("".join(row["text"] + "\n" for row in ROWS)))
    assert list(bl.read_lines(tmp_path / "a.JSONL")) == ROWS
    assert list(bl.read_lines(tmp_path / "a.txt")) == [{"text": row["text"]} for row in ROWS]


@given(st.text("ab é\r\n", max_size=30), st.integers(1, 8))
def test_lines_are_pythons_wherever_a_chunk_ends(tmp_path, monkeypatch, text, chunk):
    monkeypatch.setattr(lines, "_CHUNK", chunk)
    (tmp_path / "a.txt").write_bytes(text.encode())
    expected = [line for line in re.split("[\r\n]", text) if line.strip()]
    assert [row["text"] for row in bl.read_lines(tmp_path)] == expected


def test_json_numbers_become_arrays_and_lists_can_be_padded(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1, "ids": [1, 2], "m": {"x": 0.5}}\n' * 2)
    batch = bl.read_lines(tmp_path).gather([0, 1], pad={"ids": bl.Pad(to=3)})
    assert (batch["n"].dtype, batch["m"]["x"].dtype) == (np.int64, np.float32)
    assert batch["ids"].tolist() == [[1, 2, 0]] * 2


def test_every_batch_has_the_first_rows_order_of_keys(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"b": 1, "a": 2}\n{"a": 2, "b": 1}\n')
    assert [list(batch) for batch in bl.Loader(bl.read_lines(tmp_path), 1)] == [["b", "a"]] * 2


def test_rows_keep_their_own_keys(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n  {"a": 2, "b": null}\n{}\n')
    assert list(bl.read_lines(tmp_path)) == [{"a": 1}, {"a": 2, "b": None}, {}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"n": 1', "is not JSON"),
        (b'{"n": 1} {"n": 2}', "Extra data at column 10"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"n": "caf\xe9"}', "not UTF-8"),
        (b'{"n":' * 100_000, "nested too deeply"),
    ],
    ids=["cut", "two", "list", "Latin-1", "deep"],
)
def test_a_bad_line_is_named_and_can_be_skipped(tmp_path, line, cause):
    (tmp_path / "a.jsonl").write_text('{"n": 0}\n\n')
    (path := tmp_path / "b.jsonl").write_bytes(b'\r\n{"n": 1}\n\n' + line + b'\n\n{"n": 2}\n')
    with pytest.raises(bl.DataError, match=rf"b.jsonl, row 1 \(byte 12\): line 4 .*({cause})"):
        epoch(bl.read_lines(tmp_path), "n")
    kept, [error] = epoch(bl.read_lines(tmp_path), "n", max_errors=1)
    assert (kept, error.file) == ([0, 1, 2], str(path))


def test_what_is_not_text_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("no mark\n", "utf-16-le")
    with pytest.raises(bl.DataError, match=r"a.txt: it is not UTF-8"):
        bl.read_lines(tmp_path)


def test_text_and_json_do_not_mix(tmp_path):
    (tmp_path / "a.txt").touch()
    (tmp_path / "b.jsonl").touch()
    with pytest.raises(ValueError, match=r"b.jsonl is JSON Lines, but .*a.txt is text"):
        bl.read_lines(tmp_path)


@pytest.mark.parametrize(
    "value",
    ["NaN", "-Infinity", "1e999", "0.1e-7", "-0.0", str(10**30), r'"\ud800"', '{"a":1,"a":2}'],
)
def test_odd_values_are_what_pythons_json_gives(tmp_path, value):
    (tmp_path / "a.jsonl").write_text(line := f'{{"x": [{value}]}}')
    assert ascii(bl.read_lines(tmp_path)[0]) == ascii(json.loads(line))


def test_a_batch_may_be_changed_without_changing_any_other(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": [[1]]}')
    data = bl.read_lines(tmp_path)
    first, second = data.gather([0, 0])["x"]
    first[0].append(2)
    assert second == data[0]["x"] == [[1]]


IDS = json.dumps({"ids": list(range(20))})
PIECES = ["0", "1", "-0", "-7", "01", "-", "1.5", "1e2", "true", " ", "\t", ",", "[", "]", '"', "{"]
INTEGERS = st.integers(-3, 40) | st.sampled_from([10**18 - 1, -(10**18), 2**63, 10**30])
LISTS = st.lists(INTEGERS, max_size=3)
JSON = st.recursive(
    LISTS | st.none() | st.text('[]{}1,"\\', max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("k"), inner),
    max_leaves=3,
)
FIELDS = st.builds(json.dumps, JSON) | st.lists(st.sampled_from(PIECES), max_size=5).map(
    lambda pieces: f"[{''.join(pieces)}]"
)


@given(st.lists(st.tuples(FIELDS, st.sampled_from(["ids", "b", r"\"["]), FIELDS), max_size=4))
def test_lines_with_lists_of_integers_read_as_json_reads_them(tmp_path_factory, fields):
    texts = [IDS, *(f'{{"ids": {a}, "{key}":{b}}}' for a, key, b in fields)] * 16
    (path := tmp_path_factory.mktemp("lines") / "a.jsonl").write_text("\n".join(texts))
    expected = []
    for line in texts:
        with suppress(ValueError):
            expected.append(json.loads(line))
    options = {"collate": list, "max_errors": len(texts), "workers": 0}
    [rows] = bl.Loader(bl.read_lines(path), len(texts), **options)
    assert json.dumps(rows) == json.dumps(expected)


@pytest.mark.parametrize(
    "lines",
    [
        ['{"a": [1', "2]}, {}"],
        ['{"a": "x', 'y"}, {}'],
        ["{}, {}", '{"a": "\\"}'],
        ["{}], [{}", '{"a": "\\'],
    ],
)
def test_lines_that_are_json_only_together_are_bad_rows(tmp_path, lines):
    good = json.dumps({"a": "\\" * 9 + '"[' * 9 + "\\"})
    (tmp_path / "a.jsonl").write_text("\n".join([*[good] * 4, *lines]))
    kept, errors = epoch(bl.read_lines(tmp_path), "a", 6, max_errors=2)
    assert kept == [json.loads(good)["a"]] * 4
    assert [error.row for error in errors] == [4, 5]


def test_lists_of_integers_are_lists_unless_they_are_padded(tmp_path):
    rows = [{"ids": list(range(-3, 30 - n)), "n": n} for n in range(30)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = bl.read_lines(tmp_path)
    for pad in None, {"ids": bl.Pad(value=9, mask="mask")}:
        assert checksum(data.gather(slice(None), pad)) == checksum(bl.collate(rows, pad))
