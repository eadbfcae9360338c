import io
import pickle
import tarfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sharding import epoch, write_tar
from support import checksum, encoded, noise

import batchline as bl
from batchline import vision


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def rows_of(tmp_path, members, **options):
    return list(bl.read_webdataset(write_tar(tmp_path / "a.tar", members, **options)))


@pytest.fixture
def five(tmp_path):
    """Five samples of 2,048 bytes: a header and a block for each of two members."""
    members = [(f"{n}.{kind}", str(n)) for n in range(5) for kind in ("cls", "txt")]
    return write_tar(tmp_path / "five.tar", members, tarfile.USTAR_FORMAT)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_members_are_parsed_by_their_last_extension(tmp_path, mode):
    pixels, array, pickled = noise(4, 6), np.arange(6.0).reshape(2, 3), pickle.dumps(print)
    members = {"txt": "é\n", "CLS": "7\n", "json": '{"a": [1]}', "seg.png": encoded(pixels)}
    members |= {"npy": npy(array), "pkl": pickled, "empty": ""}
    [row] = rows_of(tmp_path, [(f"k.{name}", data) for name, data in members.items()], mode=mode)
    expected = {"__key__": "k", "txt": "é\n", "cls": 7, "json": {"a": [1]}, "seg.png": pixels}
    assert checksum(row) == checksum(expected | {"npy": array, "pkl": pickled, "empty": b""})


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_grouped_in_any_order_and_under_any_name(tmp_path, format):
    keys = ["v1.0/a", "v1.1/a", "./b", "été " * 20 + "/" + "x" * 90]
    litter = ["._a.txt", "v1.0/._a.txt", "__MACOSX/b.txt", ".DS_Store", "README", "__meta__/a.txt"]
    members = [(f"{key}.txt", key) for key in keys] + [(name, "litter") for name in litter]
    members += [(f"{key}.cls", str(n)) for n, key in reversed(list(enumerate(keys)))]
    expected = [{"__key__": key, "txt": key, "cls": n} for n, key in enumerate(keys)]
    assert rows_of(tmp_path, members, format=format) == expected


def test_keys_with_dots_are_refused_rather_than_read_as_one_sample(tmp_path):
    with pytest.raises(bl.DataError, match=r"(?s)'599.jpg'.*first dot"):
        rows_of(tmp_path, [(f"cat.{n}.jpg", "") for n in range(600)])


def test_links_give_the_contents_of_their_targets(tmp_path):
    (folder := tmp_path / "d").mkdir()
    (folder / "b.txt").write_text("shared")
    (folder / "a.txt").symlink_to("b.txt")
    (folder / "c.txt").hardlink_to(folder / "b.txt")
    (folder / "e.txt").symlink_to("../elsewhere.txt")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(folder, "./d")
    texts, [error] = epoch(bl.read_webdataset(tmp_path), "txt", max_errors=1)
    assert texts == ["shared"] * 3
    assert "e.txt' links to 'elsewhere.txt'" in error.cause


def test_archives_joined_end_to_end_lose_no_sample(five):
    five.write_bytes(five.read_bytes() * 2)
    assert [row["cls"] for row in bl.read_webdataset(five)] == [*range(5)] * 2


def test_a_turned_image_with_boxes_needs_exif_to_be_chosen(tmp_path):
    (exif := Image.Exif())[0x112] = 6
    members = [("a.jpg", encoded(noise(8, 16), "JPEG", exif=exif)), ("a.json", "[[0, 0, 2, 2]]")]
    path = write_tar(tmp_path / "a.tar", members)
    ops = vision.Boxes("json", "xyxy", image="jpg"), vision.RandomFlip(1, field="jpg")
    assert bl.read_webdataset(path)[0]["jpg"].shape == (16, 8, 3)
    with pytest.raises(bl.DataError, match="Pass exif=True"):
        bl.read_webdataset(path).map(*ops)[0]
    assert bl.read_webdataset(path, exif=False).map(*ops)[0]["json"].tolist() == [[14, 0, 16, 2]]


def test_a_row_lacks_the_fields_that_its_sample_lacks(tmp_path):
    pixels = noise(4, 6)
    write_tar(tmp_path / "0.tar", [("a.cls", "0"), ("b.cls", "1"), ("b.png", encoded(pixels))])
    write_tar(tmp_path / "1.tar", [])
    write_tar(tmp_path / "2.tar", [("c.txt", "only")])
    data = bl.read_webdataset(tmp_path)
    assert [list(row)[1:] for row in data] == [["cls"], ["cls", "png"], ["txt"]]
    with pytest.raises(bl.DataError, match="is missing"):
        data.gather([0, 1])
    with_images = data.filter(lambda row: "png" in row)
    assert checksum(with_images.gather([0])["png"]) == checksum(pixels[None])


def test_images_stay_lazy_and_equal_those_in_a_folder(tmp_path):
    members = [(f"{n}.jpg", encoded(noise(30, 40, seed=n), "JPEG")) for n in range(6)]
    for name, data in members:
        (tmp_path / name).write_bytes(data)
    data = bl.read_webdataset(write_tar(tmp_path / "a.tar", [*members, ("6.jpg", "junk")]))
    assert epoch(data, "__key__")[0] == list("0123456")
    ops = vision.RandomResizedCrop(16), vision.Normalize(0.5, 0.5)
    ours, [error] = epoch(data.rename(image="jpg").map(*ops), "image", max_errors=1)
    assert checksum(ours) == checksum(epoch(bl.read_images(tmp_path).map(*ops), "image")[0])
    assert (error.file, error.row) == (str(tmp_path / "a.tar"), 6)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("b.cls", "cat")], "cls member cannot be parsed"),
        ([("b.json", "{")], "json member cannot be parsed"),
        ([("b.txt", b"\xff")], "txt member cannot be parsed"),
        ([("b.npy", npy(np.array([print])))], "(?i)pickle|objects"),
        ([("b.txt", "1"), ("b.TXT", "2")], "holds 'b.TXT' twice"),
    ],
)
def test_a_bad_member_names_its_row(tmp_path, members, cause):
    with pytest.raises(bl.DataError, match=cause) as caught:
        rows_of(tmp_path, [("a.cls", "1"), *members])
    assert (caught.value.file, caught.value.row) == (str(tmp_path / "a.tar"), 1)


@pytest.mark.parametrize("into_sample", [512, 600, 1024, 1100, 1536, 2048])
def test_a_cut_archive_never_passes_for_a_whole_one(five, into_sample):
    five.write_bytes(five.read_bytes()[: 3 * 2048 + into_sample])
    texts, [error] = epoch(bl.read_webdataset(five), "txt", max_errors=1)
    assert (texts, error.file, error.row) == (list("012"), str(five), 3)
    assert "cut short" in error.cause


@pytest.mark.parametrize("sample", [0, 2, 4])
def test_a_damaged_header_costs_only_its_sample(five, sample):
    data = bytearray(five.read_bytes())
    data[sample * 2048 + 126] ^= 1  # in the size
    five.write_bytes(data)
    texts, [error] = epoch(bl.read_webdataset(five), "txt", max_errors=1)
    assert (texts, error.row) == ([str(n) for n in range(5) if n != sample], sample)


@pytest.mark.parametrize("contents", [b"<html>Not found</html>", b"text " * 1000])
def test_another_format_is_refused(tmp_path, contents):
    (tmp_path / "a.tar").write_bytes(contents)
    with pytest.raises(bl.DataError, match=r"a.tar: it is not a tar archive"):
        bl.read_webdataset(tmp_path)


@given(st.integers(0, 12_000), st.integers(0, 600), st.binary(max_size=20))
def test_any_damage_gives_rows_or_data_errors(tmp_path, start, removed, inserted):
    names = [f"{'long' * 30}{n}.{kind}" for n in range(3) for kind in ("cls", "txt")]
    whole = write_tar(path := tmp_path / "a.tar", [(name, "1") for name in names]).read_bytes()
    path.write_bytes(whole[:start] + inserted + whole[start + removed :])
    with suppress(bl.DataError):
        assert len(epoch(bl.read_webdataset(path), "__key__", max_errors=9, workers=0)[0]) <= 6


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # its open files
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_real_shards_read_as_the_webdataset_library_reads_them(real_data):
    import gc

    import webdataset

    paths = sorted(map(str, (real_data / "tar").iterdir()))
    assert paths
    for path in paths:
        theirs = list(webdataset.WebDataset(path, shardshuffle=False).decode("rgb8"))
        for ours, row in zip(bl.read_webdataset(path), theirs, strict=True):
            expected = {k: v for k, v in row.items() if k == "__key__" or not k.startswith("__")}
            assert checksum(sorted(ours.items())) == checksum(sorted(expected.items()))
    gc.collect()
