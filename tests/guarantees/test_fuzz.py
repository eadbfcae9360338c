"""Damaged bytes give rows or a DataError: never a crash, a hang or a large allocation."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import re
import shutil
import struct
import tarfile
import tracemalloc
import zlib
from contextlib import contextmanager, suppress

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from guarantees import kernels, shelf
from guarantees.damage import damaged, some_records
from guarantees.effort import SEED, scaled
from PIL import Image
from sharding import write_tar
from support import checksum, encoded, noise, run_python

import batchline as bl
from batchline import vision
from batchline.storage.records import framed


@pytest.fixture
def dice():
    return random.Random(SEED)


@contextmanager
def small_allocations():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def good_rows(data):
    """The rows that can be read. Each other one must be refused on purpose."""
    assert len(data) < 10_000
    rows, errors = [], []
    for number in range(len(data)):
        try:
            rows.append(data[number])
        except bl.DataError as error:
            errors.append(error)
    # Any exception becomes a DataError, but only one that escaped lends it its name.
    assert not [e for e in errors if e.cause.startswith(f"{type(e.__cause__).__name__}:")]
    return rows


def rows_in(folder, suffix, contents, read):
    """The good rows of each of many files. The first is whole."""
    for number, data in enumerate(contents):
        (folder / f"{number}.{suffix}").write_bytes(data)
    found = [good_rows(read(folder / f"0.{suffix}"))]
    assert found[0]
    with small_allocations():
        for number in range(1, len(contents)):
            dataset = ()
            with suppress(bl.DataError):
                dataset = read(folder / f"{number}.{suffix}")
            found.append(good_rows(dataset))
    assert any(len(rows) < len(found[0]) for rows in found)
    return found


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_damaged_framing_never_gives_a_record_that_was_not_written(pack, tmp_path, dice):
    whole = pack(some_records(tmp_path / "whole", 6))
    contents = [whole, *(damaged(dice, whole) for _ in range(scaled(40)))]
    features = {"id": bl.Feature("int64", ()), "x": bl.Feature("float32", (2,))}
    written, *found = rows_in(tmp_path, "rec", contents, lambda p: bl.read_tfrecord(p, features))
    assert {checksum(row) for rows in found for row in rows} <= set(map(checksum, written))


def test_any_payload_under_a_right_checksum(tmp_path, dice):
    payload = some_records(tmp_path / "whole", 1)[12:-4]
    others = [framed(damaged(dice, payload)) for _ in range(scaled(60))]
    rows_in(tmp_path, "rec", [framed(payload), *others], bl.read_tfrecord)
    kernels.parse_examples(tmp_path, dice)


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_any_tar_header_under_a_right_checksum(format, tmp_path, dice):
    members = [("a.txt", "é"), ("a.cls", "1"), ("é" * 99 + ".json", "[1]"), ("b/c.d.bin", "")]
    whole = write_tar(tmp_path / "whole", members, format).read_bytes()[:7000]
    headers = [at for at in range(0, 6000, 512) if whole[at + 257 :].startswith(b"ustar")]

    def archive():
        data, at = bytearray(whole), dice.choice(headers)
        field, size = dice.choice([(0, 20), (124, 12), (157, 9), (345, 9), (512, 30)])
        part = slice(at + field, at + field + size)
        data[part] = damaged(dice, data[part]).ljust(size, b"\0")[:size]
        data[at + 156] = dice.choice([data[at + 156], dice.choice(b"0125LKxgS")])
        data[at + 148 : at + 156] = b" " * 8
        data[at + 148 : at + 156] = b"%06o\0 " % sum(data[at : at + 512])
        return data

    contents = [whole, *(archive() for _ in range(scaled(60)))]
    rows_in(tmp_path, "tar", contents, bl.read_webdataset)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_any_tar_bytes(pack, tmp_path, dice):
    members = [("a.txt", "é"), ("a.cls", "1"), ("b.json", "[1]"), ("c.txt", "x" * 600)]
    whole = pack(write_tar(tmp_path / "whole", members).read_bytes()[:5200])
    contents = [whole, *(damaged(dice, whole) for _ in range(scaled(20)))]
    rows_in(tmp_path, "tar", contents, bl.read_webdataset)


def test_any_tar_names_put_each_member_in_one_row_of_its_key(tmp_path, dice):
    for number in range(scaled(30)):
        parts = ["a", "a", "é", "/", "../", "./", ".", "_", " ", ".x", ".x", ".X", ".y"]
        names = ["".join(dice.choices(parts, k=dice.randint(1, 4))) for _ in range(6)]
        members = [(name, b"%d" % n) for n, name in enumerate(names)]
        data = bl.read_webdataset(write_tar(tmp_path / f"{number}.tar", members))
        found = []
        for row in (rows := good_rows(data)):
            key = row.pop("__key__")
            for extension, value in row.items():
                assert names[int(value)].lower() == f"{key}.{extension}".lower()
                found.append(int(value))
        assert len(found) == len(set(found))
        plain = {n for n, name in enumerate(names) if re.fullmatch(r"([aé]+/)*[aé]+(\.\w+)+", name)}
        assert plain <= set(found) or len(rows) < len(data)


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("pack", [bytes, bz2.compress, lzma.compress, zstd])
def test_any_lines_of_text(pack, tmp_path, dice):
    whole = pack("\ufeffone\r\n\n \nzwölf\rlast".encode())
    contents = [whole, *(damaged(dice, whole) for _ in range(scaled(15)))]
    rows_in(tmp_path, "txt", contents, bl.read_lines)


@pytest.mark.filterwarnings("ignore:Column .* is read as text")
@pytest.mark.parametrize(
    ("suffix", "pack"), [("csv", bytes), ("tsv", bytes), ("csv", gzip.compress)]
)
def test_any_csv(suffix, pack, tmp_path, dice):
    text = 'id,x,text,ok\r\n1,2.5,"é, ""a""\nb",true\n\n-2,,plain,false\n3,1e9,NA,true'
    text = text.replace("\nb", "").replace("é,", "").replace(",", "\t") if suffix == "tsv" else text
    whole = pack(text.encode())
    contents = [whole, *(damaged(dice, whole) for _ in range(scaled(20)))]
    rows_in(tmp_path, suffix, contents, bl.read_csv)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_any_json_lines(encoding, tmp_path, dice):
    whole = '{"a": [1, 2.5], "b": {"c": "é"}}\r\n\n{"a": null}\n{"a": 1e9}'.encode(encoding)
    contents = [whole, *(damaged(dice, whole) for _ in range(scaled(40)))]
    rows_in(tmp_path, "jsonl", contents, bl.read_lines)


def test_any_json_lines_of_integers(tmp_path, dice):
    kernels.parse_integer_lists(tmp_path, dice)


# NumPy warns of a header that it has mended, and of old names for dtypes.
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_any_npy_header(tmp_path, dice):
    np.save(file := io.BytesIO(), np.ones((3, 2), "f"))
    contents = [file.getvalue(), *(damaged(dice, file.getvalue(), 75) for _ in range(scaled(150)))]
    rows_in(tmp_path, "npy", contents, bl.read_npy)


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_any_jpeg_gives_the_same_pixels_whatever_was_decoded_before(options, dice):
    exif = Image.Exif()
    exif[0x112] = 1
    whole = encoded(noise(72, 24), "JPEG", exif=exif, **options)
    frame = whole.index(b"\xff\xc2" if "progressive" in options else b"\xff\xc0")
    files = [damaged(dice, whole, dice.choice([60, 700, None])) for _ in range(scaled(60))]
    files += [whole[:frame] + damaged(dice, whole[frame:], 19) for _ in range(scaled(30))]
    huge = whole[: frame + 5] + struct.pack(">HH", 9000, 9000) + whole[frame + 9 :]
    files += [huge, huge[:frame] + b"stray" + huge[frame:]]  # which leaves it to Pillow
    others = [encoded(np.full((72, 24, 3), level, np.uint8), "JPEG") for level in (0, 255)]
    bl.from_arrays(image=others).map(vision.Decode(), vision.Crop(0, 0, 8, 8)).gather([0, 1])
    decoded = 0
    with small_allocations():
        for file in files:
            crop = vision.Crop(dice.choice([0, 15, 40, 64]), dice.choice([0, 16]), 8, 8)
            draft = vision.Decode(draft=True), crop, vision.Resize(dice.choice([1, 2, 4]))
            steps = dice.choice([(vision.Decode(), crop)] * 2 + [draft])
            data = bl.from_arrays(image=[*others, file]).map(*steps)
            if rows := good_rows(data[2:]):
                decoded += 1
                for other in 0, 1:
                    assert (data.gather([other, 2])["image"][1] == rows[0]["image"]).all()
    assert 0 < decoded < len(files)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_the_smallest_sound_jpegs_are_not_taken_for_damaged(mode):
    blank = encoded(Image.new(mode, (2000, 2000)), "JPEG", optimize=True, progressive=True)
    assert bl.from_arrays(image=[blank]).map(vision.Decode())[0]["image"].shape == (2000, 2000, 3)


@pytest.mark.filterwarnings("ignore:::PIL")
def test_any_png_chunks_under_right_checksums(tmp_path, dice):
    whole, chunks, at = encoded(noise(9, 7), exif=Image.Exif().tobytes()), [], 8
    while at < len(whole):
        chunks.append(
            whole[at + 4 : (at := at + 12 + int.from_bytes(whole[at : at + 4], "big")) - 4]
        )

    def png():
        own = [dice.choice([c, c, damaged(dice, c)]) for c in chunks if dice.random() < 0.9]
        sizes = [max(len(chunk) - 4, 0) for chunk in own]
        parts = [
            struct.pack(f">I{len(c)}sI", n, c, zlib.crc32(c))
            for n, c in zip(sizes, own, strict=True)
        ]
        file = whole[:8] + b"".join(parts)
        return dice.choice([file, file, damaged(dice, file)])

    def read(path):
        return bl.from_arrays(image=[path.read_bytes()]).map(vision.Decode(), vision.Resize((4, 4)))

    rows_in(tmp_path, "png", [whole, *(png() for _ in range(scaled(60)))], read)


def odd_ids(folder):
    return bl.from_arrays(id=range(9)).filter(lambda row: row["id"] % 2, key="odd")


INDEXES = {  # how to write some data, and how to read it with such an index
    "tar-1": (shelf.tar, lambda folder: bl.read_webdataset(folder / "0.tar")),
    "tfrecord-features-1": (shelf.tfrecord, lambda folder: bl.read_tfrecord(folder / "0.tfrecord")),
    "lines-1": (shelf.lines, lambda folder: bl.read_lines(folder / "0.jsonl")),
    "csv-1": (lambda folder, *_: (folder / "a.csv").write_text("a\n1\n"), bl.read_csv),
    "listing-1": (shelf.images, bl.read_images),
    "lmdb-keys-1": (shelf.lmdb, bl.read_lmdb),
    "filter-1": (shelf.arrays, odd_ids),
}


@pytest.mark.parametrize("format", INDEXES)
def test_a_damaged_index_changes_no_row(format, tmp_path, cache_folder, dice, monkeypatch):
    monkeypatch.setattr("batchline.storage.watching._REMEMBERED_FROM", 1)
    write, read = INDEXES[format]
    write(tmp_path, [0, 1, 2], False)
    shutil.rmtree(cache_folder, ignore_errors=True)
    expected = checksum(list(read(tmp_path)))
    [index] = cache_folder.glob(f"{format}/*.npz")
    whole = index.read_bytes()
    sizes = whole.index(b"PK\1\2") + 20  # of the first member, in the archive's directory
    huge = whole[:sizes] + b"\xff\xff\xff\x7f" * 2 + whole[sizes + 8 :]
    unlisted = whole[: whole.rindex(b'["')] + b"[]"
    with small_allocations():
        for contents in [huge, unlisted, *(damaged(dice, whole) for _ in range(scaled(20)))]:
            index.write_bytes(contents)
            assert checksum(list(read(tmp_path))) == expected


def test_any_lmdb_sizes(tmp_path, dice):
    def read(path):
        with lmdb.open(f"{path}.db") as database, database.begin(write=True) as writing:
            writing.put(b"x_shape", path.read_bytes())
            for row in range(3):
                writing.put(b"x_%d_data" % row, bytes(24))
        return bl.read_lmdb(f"{path}.db", {"x": dice.choice(["f4", "f4", bytes])})

    contents = [b"3 2 3", *(damaged(dice, b"3 2 3") for _ in range(scaled(10)))]
    rows_in(tmp_path, "sizes", contents, read)


def test_a_damaged_unpacked_shard_of_records_changes_no_row(tmp_path, cache_folder, dice):
    (tmp_path / "a.gz").write_bytes(gzip.compress(some_records(tmp_path / "whole", 6)))
    data = bl.read_tfrecord(tmp_path / "a.gz")
    written = list(map(checksum, data))
    [copy] = cache_folder.glob("unpacked-1/*")
    whole = copy.read_bytes()
    with small_allocations():
        for _ in range(scaled(30)):
            copy.write_bytes(damaged(dice, whole))
            assert list(map(checksum, data)) == written


def test_a_damaged_unpacked_row_group_changes_no_row(tmp_path, cache_folder, dice, monkeypatch):
    monkeypatch.setattr("batchline.sources.row_groups.reader.Reader._is_scattered", lambda *_: True)
    columns = {
        "numbers": [[1, None], None, [2, 3]],
        "words": [[["é", None], []], [None], None],
        "nulls": [[None], [], [None, None]],
        "fields": [{"a": [True, None], "b": b"x"}, None, {"a": None, "b": b""}],
        "pairs": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        "points": pa.array([[[1, 2]], [], [[3, None]]], pa.list_(pa.list_(pa.float32(), 2))),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet", row_group_size=2)
    written = repr(list(bl.read_parquet(path)))
    [pack] = cache_folder.glob("unpacked-1/*")
    whole = pack.read_bytes()
    with small_allocations():
        for _ in range(scaled(60)):
            contents = damaged(dice, whole)
            pack.write_bytes(
                dice.choice([contents, contents[: len(whole)] + whole[len(contents) :]])
            )
            assert repr(list(bl.read_parquet(path))) == written


def test_a_damaged_cache_changes_no_row(tmp_path, dice):
    data = shelf.arrays(tmp_path, range(12), False).cache(tmp_path)
    expected = checksum(data.gather(slice(None)))
    files = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    assert checksum(data.gather(slice(None))) == expected
    with small_allocations():
        for _ in range(scaled(60)):
            for path, whole in files.items():
                path.write_bytes(dice.choice([whole, damaged(dice, whole)]))
            assert checksum(data.gather(slice(None))) == expected


def test_any_state_is_refused_or_goes_on_from_its_position(dice):
    data = bl.from_arrays(x=np.arange(9))
    loader = bl.Loader(data, 2, shuffle=True, workers=0)
    whole = loader.state_dict()
    odd = [None, True, -1, 0, 1, 5, 9, 10, 2.0, 2**63 - 1, 2**63, 10**30, "1", [], {}, np.ones(2)]
    accepted, refusals = 0, []
    for _ in range(scaled(400)):
        state, before = whole | {dice.choice(list(whole)): dice.choice(odd)}, loader.state_dict()
        with suppress(ValueError, RecursionError):
            state = dice.choice([state, json.loads(damaged(dice, json.dumps(whole).encode(), 50))])
        try:
            loader.load_state_dict(state)
        except ValueError as error:
            refusals.append(str(error))
            assert loader.state_dict() == before
        else:
            accepted += 1
            assert sum(len(batch["x"]) for batch in loader) == (9 - state["position"] or 9)
            loader.load_state_dict(loader.state_dict())
    assert accepted
    assert all("state" in message for message in refusals)


@pytest.mark.frameworks  # it compiles every kernel afresh
def test_kernels_stay_within_their_arrays(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    code = "import sys; from guarantees import kernels; kernels.run(sys.argv[1])"
    tests = os.path.dirname(os.path.dirname(__file__))
    run_python(code, tmp_path, cwd=tests, env=os.environ | checked, timeout=600 * scaled(1))
