"""The reader behind TFRecord, tar and lines, seen through the simplest of them."""

import bz2
import gzip
import lzma
import os
import pickle
import shutil
import sys

import numpy as np
import pytest
from sharding import epoch, write_numbered
from support import run_python

import batchline as bl
from batchline.storage import spans
from batchline.storage.cache_folder import recalled, remember
from batchline.storage.lines import Lines
from batchline.storage.shard import Shard


@pytest.fixture(params=["kernel", "python"])
def either_reader(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(spans, "has_kernel", lambda: False)


def numbers(data, rows=slice(None)):
    return [int(text) for text in data.gather(rows)["text"]]


@pytest.mark.usefixtures("either_reader")
def test_any_rows_come_in_the_order_asked(tmp_path):
    write_numbered(tmp_path, 5, 7)
    (tmp_path / "0000-empty.txt").touch()
    (tmp_path / "0002-empty.txt").touch()
    data = bl.read_lines(tmp_path)
    rows = [*np.random.default_rng(0).integers(0, 35, 100), *range(35), 34, 34]
    assert numbers(data, rows) == rows
    assert data.node.locate(15) == (str(tmp_path / "0002.txt"), 1, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="the kernel is for Linux")
def test_a_batch_is_read_without_python(tmp_path, monkeypatch):
    path = write_numbered(tmp_path, 2, 7) / "0001.txt"
    path.write_bytes(gzip.compress(path.read_bytes()))
    data = bl.read_lines(tmp_path)
    monkeypatch.delattr(spans.Files, "_read_from")
    monkeypatch.delattr(Shard, "recover")
    assert numbers(data) == list(range(14))


def test_a_second_open_scans_nothing_and_writes_nothing_beside_the_data(tmp_path, monkeypatch):
    bl.read_lines(write_numbered(tmp_path, 2, 3))
    monkeypatch.setattr(Lines, "scan", None)
    assert numbers(bl.read_lines(tmp_path)) == list(range(6))
    assert sorted(os.listdir(tmp_path)) == ["0000.txt", "0001.txt"]


def test_an_edit_that_keeps_size_and_time_is_noticed_at_the_next_open(tmp_path):
    (path := tmp_path / "a.txt").write_text("1\n234\n")
    before, status = bl.read_lines(path).node, path.stat()
    path.write_text("123\n4\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert numbers(data := bl.read_lines(path)) == [123, 4]
    assert data.node.identity() != before.identity()
    assert data.node.fingerprint() != before.fingerprint()


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("now", ["9\n" * 8, "0\n", None])
def test_a_file_that_is_edited_cut_or_removed_while_open_is_an_error(tmp_path, now):
    data = bl.read_lines(path := write_numbered(tmp_path, 1, 8) / "0000.txt")
    path.chmod(0o600)
    assert numbers(data) == list(range(8))
    path.write_text(now) if now else path.unlink()
    with pytest.raises(bl.DataError, match="has changed" if now else "No such file") as caught:
        numbers(data)
    assert caught.value.file == str(path)


def test_a_run_resumes_on_moved_files_and_not_on_others(tmp_path):
    loader = bl.Loader(bl.read_lines(write_numbered(tmp_path / "a", 2, 5)), 4, shuffle=True)
    next(batches := iter(loader))
    state, rest = loader.state_dict(), list(batches)
    shutil.move(tmp_path / "a", tmp_path / "b")
    moved = bl.Loader(bl.read_lines(tmp_path / "b"), 4, shuffle=True)
    moved.load_state_dict(state)
    assert list(moved) == rest
    (tmp_path / "b" / "0000.txt").write_text("7\n" * 5)
    with pytest.raises(ValueError, match="dataset"):
        bl.Loader(bl.read_lines(tmp_path / "b"), 4, shuffle=True).load_state_dict(state)


def test_a_damaged_index_or_an_unusable_cache_folder_costs_only_time(
    tmp_path, cache_folder, monkeypatch
):
    bl.read_lines(write_numbered(tmp_path, 1, 8))
    [index] = cache_folder.glob("lines-*/*")
    whole = index.read_bytes()
    for place in range(0, len(whole), 13):
        index.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert numbers(bl.read_lines(tmp_path)) == list(range(8))
    monkeypatch.setenv("BATCHLINE_CACHE", str(index / "impossible"))
    assert numbers(bl.read_lines(tmp_path)) == list(range(8))


def zstd(data):
    import pyarrow

    return pyarrow.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd])
def test_compressed_files_are_known_by_their_contents_and_may_be_joined(tmp_path, compress):
    (tmp_path / "a.txt").write_bytes(compress(b"0\n1\n") + compress(b"2\n3"))
    assert numbers(bl.read_lines(tmp_path)) == [0, 1, 2, 3]


def test_a_cut_compressed_file_keeps_its_whole_rows_and_reports_the_rest(tmp_path):
    packed = gzip.compress("".join(f"{n}\n" for n in range(1000)).encode())
    (tmp_path / "a.txt.gz").write_bytes(packed[: len(packed) // 2])
    lines, [error] = epoch(bl.read_lines(tmp_path), "text", 100, max_errors=1)
    assert list(map(int, lines)) == list(range(error.row))
    assert error.row > 300
    assert "cut short" in error.cause


def test_a_compressed_file_with_a_wrong_checksum_is_refused(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"1234\n", 0).replace(b"23", b"32"))
    with pytest.raises(bl.DataError, match=r"a.txt.gz: it cannot be unpacked: CRC"):
        bl.read_lines(tmp_path)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("keeps_index", [True, False])
def test_a_changed_byte_in_a_copy_costs_only_time(tmp_path, cache_folder, keeps_index):
    expected = [10**n for n in range(20)]
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n".join(map(str, expected)).encode()))
    (tmp_path / "b.txt").write_text("7")
    bl.read_lines(tmp_path)
    [copy] = cache_folder.glob("unpacked-1/*")
    whole = copy.read_bytes()
    for place in range(0, len(whole) - 1, 1 if keeps_index else 50):
        copy.write_bytes(whole[:place] + b"5" + whole[place + 1 :])
        if not keeps_index:
            shutil.rmtree(cache_folder / "lines-1")
        assert numbers(bl.read_lines(tmp_path)) == [*expected, 7]


def test_an_index_from_before_copies_had_checksums_is_made_again(tmp_path, cache_folder):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"0\n1\n"))
    bl.read_lines(tmp_path)
    [index] = cache_folder.glob("lines-1/*")
    arrays = dict(recalled("lines-1", index.stem))
    del arrays["checksums"]
    remember("lines-1", index.stem, arrays)
    assert numbers(bl.read_lines(tmp_path)) == [0, 1]


def test_a_row_over_the_limit_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHLINE_RECORD_LIMIT", "10")
    (tmp_path / "a.txt").write_text("short\nmuch too long\n")
    with pytest.raises(bl.DataError, match=r"(?s)row 1 .*14 bytes.*BATCHLINE_RECORD_LIMIT"):
        bl.read_lines(tmp_path)[1]


def test_a_pickled_source_unpacks_into_the_cache_folder_that_it_finds(tmp_path, monkeypatch):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"0\n1\n2\n3\n"))
    assert numbers(data := bl.read_lines(tmp_path)) == [0, 1, 2, 3]
    monkeypatch.setenv("BATCHLINE_CACHE", str(tmp_path / "elsewhere"))
    assert numbers(pickle.loads(pickle.dumps(data))) == [0, 1, 2, 3]
    assert len(os.listdir(tmp_path / "elsewhere" / "unpacked-1")) == 1


def test_two_thousand_shards_need_few_descriptors(tmp_path):
    code = """
        import resource, sys
        import batchline as bl

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        kept = list(bl.Loader(bl.read_lines(sys.argv[1]), 256, shuffle=True, workers=8))
        print(sorted(int(text) for batch in kept for text in batch["text"]) == list(range(4000)))
    """
    assert run_python(code, write_numbered(tmp_path, 2000, 2)) == "True\n"
