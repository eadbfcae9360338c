import gzip
import os
from typing import ClassVar

import fsspec
import pytest
from sharding import epoch, serving, write_numbered, write_tar

import batchline as bl
from batchline.storage import access, remote


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_connection_dropped_mid_body_changes_no_batch(tmp_path, monkeypatch, has_ranges, mode):
    monkeypatch.setattr(access, "FETCH_BYTES", 4096)
    for shard in range(3):
        members = [(f"{shard}-{row}.bin", os.urandom(900)) for row in range(10)]
        write_tar(tmp_path / f"{shard}.tar", members, mode=mode)
    local = bl.read_webdataset(tmp_path)
    with serving(tmp_path, drops=2, has_ranges=has_ranges) as server:
        data = bl.read_webdataset(f"{server.url}/{{0..2}}.tar")
        assert epoch(data, "bin", shuffle=True) == epoch(local, "bin", shuffle=True)
    assert len(server.fetched) >= 9
    assert data.node.identity() == local.node.identity()


def test_a_second_run_fetches_nothing_until_the_file_changes(tmp_path):
    path = write_numbered(tmp_path, 1, 5) / "0000.txt"
    with serving(tmp_path) as server:
        for _ in range(2):
            assert epoch(bl.read_lines(f"{server.url}/*.txt"), "text")[0] == list("01234")
        assert server.fetched == ["0000.txt"]
        path.write_text(path.read_text().replace("0", "9"))
        os.utime(path, (1, 1))
        assert bl.read_lines(f"{server.url}/0000.txt")[0] == {"text": "9"}


class Bucket(fsspec.AbstractFileSystem):
    """A store that keeps its listings in fsspec's cache, as those for S3 and GCS do."""

    protocol = "bucket"
    files: ClassVar = {}

    def ls(self, path, detail=True, **_):
        if "data" not in self.dircache:
            self.dircache["data"] = [
                {"name": name, "type": "file", "size": len(data), "ETag": data.hex()}
                for name, data in self.files.items()
            ]
        return self.dircache["data"] if path else [{"name": "data", "type": "directory"}]

    def invalidate_cache(self, path=None):
        self.dircache.clear()

    def cat_file(self, path, start=None, end=None):
        return self.files[path][start:end]


def test_a_listing_that_fsspec_has_kept_hides_no_change():
    fsspec.register_implementation("bucket", Bucket)
    Bucket.files["data/a.txt"] = b"old"
    assert list(bl.read_lines("bucket://data/*.txt")) == [{"text": "old"}]
    Bucket.files["data/b.txt"] = b"added"
    assert [row["text"] for row in bl.read_lines("bucket://data/*.txt")] == ["old", "added"]
    stamp = access.stamp_of("bucket://data/a.txt")
    Bucket.files["data/a.txt"] = b"new"
    assert access.stamp_of("bucket://data/a.txt") != stamp


def test_a_busy_server_is_asked_again_and_a_missing_file_is_not(tmp_path):
    write_numbered(tmp_path, 1, 5)
    with serving(tmp_path) as server:
        server.refusals = [503, 429]
        assert len(bl.read_lines(f"{server.url}/0000.txt")) == 5
        server.refusals = [404] * 3
        with pytest.raises(bl.DataError, match=r"absent.txt: cannot be fetched.*404"):
            bl.read_lines(f"{server.url}/absent.txt")
        assert len(server.refusals) == 2


def test_a_server_that_never_finishes_is_an_error_and_leaves_no_copy(tmp_path, cache_folder):
    write_numbered(tmp_path, 1, 5)
    with serving(tmp_path, drops=99) as server, pytest.raises(bl.DataError) as caught:
        bl.read_lines(f"{server.url}/0000.txt")
    assert caught.value.file == f"{server.url}/0000.txt"
    assert not os.listdir(cache_folder / "unpacked-1")


def test_a_remote_file_can_be_read_in_ranges(tmp_path):
    (tmp_path / "f").write_bytes(contents := bytes(range(256)))
    with serving(tmp_path, drops=1) as server, access.open_file(f"{server.url}/f") as file:
        file.seek(-6, os.SEEK_END)
        assert (file.read(2), file.tell(), file.read()) == (b"\xfa\xfb", 252, contents[252:])


def test_data_larger_than_the_cache_is_fetched_once_an_epoch_in_blocks(
    tmp_path, cache_folder, monkeypatch
):
    monkeypatch.setenv("BATCHLINE_CACHE_LIMIT", "45K")
    write_numbered(tmp_path, 12, 100, width=99)
    with serving(tmp_path) as server:
        data = bl.read_lines(f"{server.url}/{{0000..0011}}.txt")
        server.fetched.clear()
        lines, _ = epoch(data, "text", 20, shuffle=bl.order.Blocks(100), workers=0)
    assert sorted(map(int, lines)) == list(range(1200))
    assert len(set(server.fetched)) == len(server.fetched) >= 8
    assert sum(f.stat().st_size for f in (cache_folder / "unpacked-1").iterdir()) <= 45 << 10


def test_copies_that_are_evicted_while_in_use_are_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE_LIMIT", "2K")
    for path in list(write_numbered(tmp_path, 6, 10, width=99).iterdir()):
        path.write_bytes(gzip.compress(path.read_bytes()))
    lines, _ = epoch(bl.read_lines(tmp_path), "text", shuffle=True, workers=3)
    assert sorted(map(int, lines)) == list(range(60))
