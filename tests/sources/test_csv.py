import csv
import gzip
import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import checksum

import batchline as bl

CLEAN = 'id,path,label,score\n007,"a, ""b"".jpg",1,0.5\n010,é.jpg,-2,3\n'
BATCH = {
    "id": ["007", "010"],
    "path": ['a, "b".jpg', "é.jpg"],
    "label": np.array([1, -2]),
    "score": np.array([0.5, 3]),
}


def read(folder, content, name="a.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return bl.read_csv(folder / name, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        gzip.compress(CLEAN.encode("utf-16"), mtime=0),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", "\n\n"),
        " \n" + CLEAN.replace("\n", "\n \t\n"),
        ",,,\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("label,", " label ,").replace(",1,", ", 1 ,"),
    ],
    ids=range(13),
)
def test_files_as_people_save_them_give_the_clean_rows(tmp_path, content):
    assert checksum(read(tmp_path, content).gather(slice(None))) == checksum(BATCH)


@pytest.mark.parametrize("delimiter", [";", "\t", "|", " "])
@pytest.mark.parametrize("cell", ["x", "1,5"])
def test_another_separator_is_named_and_then_works(tmp_path, delimiter, cell):
    content = f"a{delimiter}b\nx{delimiter}1\n{cell}{delimiter}2\n"
    with pytest.raises(bl.DataError, match="Pass delimiter=") as error:
        read(tmp_path, content)
    assert f"delimiter={delimiter!r}" in str(error.value)
    assert read(tmp_path, content, delimiter=delimiter)[1] == {"a": cell, "b": 2}


def test_one_column_is_fine(tmp_path):
    assert list(read(tmp_path, "my text\na; b\nc")) == [{"my text": "a; b"}, {"my text": "c"}]
    assert read(tmp_path, "a;b\n1;2", delimiter=",")[0] == {"a;b": "1;2"}
    assert not len(read(tmp_path, "a"))
    assert not len(read(tmp_path, "a,b"))


def test_quotes_are_plain_text_in_tsv(tmp_path):
    data = read(tmp_path, 'text\tn\n"open\t1\nsay "a"\t2\n', "a.TSV")
    assert [row["text"] for row in data] == ['"open', 'say "a"']


def test_a_tsv_whose_names_are_all_quoted_has_quoted_values(tmp_path):
    data = read(tmp_path, '"text"\t"n"\r\n"a\t""b"""\t1\r\n', "a.tsv")
    assert list(data) == [{"text": 'a\t"b"', "n": 1}]


def test_real_prompts_read_as_the_csv_module_reads_them(real_data):
    [path] = (real_data / "prompts").glob("*.tsv")
    with path.open(encoding="utf-8", newline="") as file:
        expected = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert list(bl.read_csv(path)) == expected


@given(st.lists(st.tuples(*[st.text('a ,;"\n\ré', max_size=5)] * 2), max_size=8))
def test_any_text_from_the_csv_module_comes_back(tmp_path, rows):
    csv.writer(text := io.StringIO()).writerows([("k", "a", "b"), *(("x", *row) for row in rows)])
    assert [(row["a"], row["b"]) for row in read(tmp_path, text.getvalue())] == rows


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "", "NA", "-3"], [1, None, None, -3]),
        (["1", "1e3", ".5", "-inf", "+2.0"], [1.0, 1000.0, 0.5, -np.inf, 2.0]),
        (["TRUE", "false"], [True, False]),
        ([str(2**63 - 1)], [2**63 - 1]),
        *(
            (texts, texts)
            for texts in (
                ["1"] * 5000 + ["01"],
                ["1", str(2**63)],
                ["+4912345", "+3312345"],
                ["0x10", "0x11", "1"],
                ["", "NA", "DE"],
                ["2024-01-02"],
            )
        ),
    ],
    ids=range(10),
)
def test_a_column_is_numbers_only_if_nothing_is_lost(tmp_path, cells, expected):
    data = read(tmp_path, "k,v\n" + "".join(f"x,{cell}\n" for cell in cells))
    [rows] = bl.Loader(data, len(data), collate=list, workers=0)
    values = [row["v"].item() if isinstance(row["v"], np.generic) else row["v"] for row in rows]
    assert [(type(value), value) for value in values] == [(type(e), e) for e in expected]


def test_the_cell_that_keeps_numbers_as_text_is_named(tmp_path):
    with pytest.warns(UserWarning, match="'v' is read as text, because row 2 holds '1,200'"):
        data = read(tmp_path, 'v,w\n1,a\n2,b\n"1,200",c\n')
    assert [row["v"] for row in data] == ["1", "2", "1,200"]


def test_a_space_after_each_comma_is_no_part_of_the_text(tmp_path):
    assert read(tmp_path, "label, path\n1, a b.jpg\n")[0] == {"label": 1, "path": "a b.jpg"}
    assert read(tmp_path, "label,text\n1, a\n")[0] == {"label": 1, "text": " a"}


@given(st.lists(st.sampled_from(["{},x", '{},"x\n\ny"', "{}", "{},x,y", "", " ", ",", ",,"])))
def test_a_row_of_too_few_or_too_many_fields_is_a_bad_row_and_harms_no_other(tmp_path, lines):
    lines = ["n,text", *lines, *["{},x"] * (len(lines) + 1)]
    content = "\n".join(line.format(number) for number, line in enumerate(lines))
    rows = [row for row in csv.reader(io.StringIO(content)) if "".join(row).strip()][1:] * 2
    read(tmp_path, content, "a.csv")
    read(tmp_path, content, "b.csv")
    loader = bl.Loader(bl.read_csv(tmp_path), 3, max_errors=len(rows), workers=0)
    found = [[str(n), text] for batch in loader for n, text in zip(*batch.values(), strict=True)]
    assert found == [row for row in rows if len(row) == 2]
    bad = [number % (len(rows) // 2) for number, row in enumerate(rows) if len(row) != 2]
    assert [error.row for error in loader.report().errors] == bad
    assert all("fields, but the first line names 2" in e.cause for e in loader.report().errors)


def test_types_and_places_hold_across_files(tmp_path):
    read(tmp_path, "id,n\n1,1\n", "a.csv")
    read(tmp_path, "n,id\n2,02\n,03\n", "b.csv")
    data = bl.read_csv(tmp_path, columns=["n", "id"])
    assert checksum(data.gather([0, 1])) == checksum({"n": np.array([1, 2]), "id": ["1", "02"]})
    with pytest.raises(bl.DataError, match=r"b\.csv, row 1: .* is None"):
        data.gather([0, 1, 2])
    with bl.Loader(data[:2], 2, executor="processes", workers=1) as loader:
        assert [batch["id"] for batch in loader] == [["1", "02"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("a,b\n1,2\n3\n4\n", "row 1: '3' has 1 fields, but the first line names 2"),
        ("My title\na,b\n1,2\n", "Put the header first"),
        ("My title,,\na,b,c\n1,2,3\n", "Put the header first"),
        ('a,b\n1,2\n3,"x\n4,y\n', "row 1: a quote is opened and never closed"),
        ('a,b\n1,2\n"3,x\n4,y\n', "row 1: a quote is opened and never closed"),
        ('a,b\n1,2\n,"', "row 1: a quote is opened and never closed"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("a\né".encode("cp1252"), "not UTF-8"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "cannot be decompressed"),
    ],
    ids=range(10),
)
def test_a_file_that_is_no_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(bl.DataError, match=message) as error:
        read(tmp_path, content)
    assert error.value.file.endswith("a.csv")


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of a few rows, none of which is held."""
    monkeypatch.setattr("batchline.sources.csv.blocks.BLOCK_BYTES", 24)
    monkeypatch.setattr("batchline.sources.csv.source._HELD_BYTES", -1)


@given(st.lists(st.tuples(*[st.text('a ,"\n\ré\ufeff', max_size=9)] * 2), max_size=20))
def test_blocks_end_where_the_csv_module_ends_a_row(tmp_path, small_blocks, cells):
    def written(cell):  # with stray quotes wherever they are plain text
        is_plain = not cell.startswith('"') and not set(cell) & set(",\r\n")
        return cell if is_plain else '"' + cell.replace('"', '""') + '"'

    content = "a,k,b\n" + "".join(f"{written(a)},x,{written(b)}\r\n" for a, b in cells)
    expected = list(csv.DictReader(io.StringIO(content, newline="")))
    assert list(read(tmp_path, content)) == expected


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([""] * 30 + ["1"], np.int64),
        (["1"] * 30 + ["0.5"], np.float64),
        ([str(2**63)] + ["1"] * 30 + ["0.5"], np.float64),
        (["1"] * 30 + [str(2**63)], str),
        (["1"] * 30 + ["01"], str),
    ],
)
def test_a_late_block_decides_the_type_too(tmp_path, small_blocks, cells, dtype):
    data = read(tmp_path, "k,v\n" + "".join(f"x,{cell}\n" for cell in cells))
    assert [row["v"] for row in data] == [dtype(cell) if cell else None for cell in cells]
    assert type(data[-1]["v"]) is dtype


def test_rows_keep_their_numbers_across_blocks(tmp_path, small_blocks):
    lines = ["k,v", *["x,1"] * 30, "x", *["x,1"] * 30, "x,true"]
    with pytest.warns(UserWarning, match="row 60 holds 'true'"):
        data = read(tmp_path, "\n".join(lines))
    with pytest.raises(bl.DataError, match="row 30: 'x' has 1 fields"):
        data[30]
    assert data[61] == {"k": "x", "v": "true"}
    with pytest.raises(bl.DataError, match="row 62: a quote is opened"):
        read(tmp_path, "\n".join([*lines, 'x,"1', *lines]))


@pytest.fixture
def large(tmp_path):
    lines = "".join(f"{n},{str(n) * 300}x\n" for n in range(10_000))
    (path := tmp_path / "large.csv").write_text("id,text\n" + lines)
    return path


def require_an_epoch(data, shuffle):
    ids = []
    for batch in bl.Loader(data, 500, shuffle=shuffle, workers=0):
        assert batch["text"] == [f"{str(n) * 300}x" for n in batch["id"]]
        ids += batch["id"].tolist()
    assert sorted(ids) == list(range(10_000))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_large_file_is_not_held_and_is_scanned_once(large, cache_folder, monkeypatch, shuffle):
    bl.read_csv(large)
    monkeypatch.setattr("batchline.sources.csv.survey.Blocks.scan", None)
    data = bl.read_csv(large)
    require_an_epoch(data, shuffle)
    assert len(pickle.dumps(data)) < 10_000
    assert any(cache_folder.glob("unpacked-1/*")) == shuffle


def test_a_large_file_is_shuffled_without_a_cache_folder(large, monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE", str(large))
    monkeypatch.setattr("batchline.sources.csv.source._WINDOW_BYTES", 1 << 20)
    require_an_epoch(bl.read_csv(large), shuffle=True)


def test_a_large_file_that_is_edited_while_open_is_refused(large):
    data = bl.read_csv(large)
    large.write_text("id,text\n")
    with pytest.raises(bl.DataError, match="has changed"):
        data[0]
