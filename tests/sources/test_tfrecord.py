import gzip
import os
import zlib

import numpy as np
import pytest
from sharding import epoch
from support import checksum

import batchline as bl
from batchline import Feature
from batchline.storage.records import Records, framed

FROM_TENSORFLOW = bytes.fromhex(
    "18 00 00 00 00 00 00 00 a3 7f 4b 22"
    "0a 16 0a 14 0a 01 6b 12 0f 1a 0d 0a 0b ff ff ff ff ff ff ff ff ff 01 03 d4 70 11 dd"
)
N = {"n": Feature("int64", ())}


@pytest.fixture
def write(tmp_path):
    def write(*rows, name="a.tfrecord"):
        bl.write_tfrecord(tmp_path / name, bl.from_dataset(list(rows)))
        return tmp_path / name

    return write


@pytest.fixture
def five(write):
    """Five records of 30 bytes."""
    path = write(*({"n": n} for n in range(5)))
    assert path.stat().st_size == 150
    return path


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_a_file_from_tensorflow_reads_plain_or_compressed(tmp_path, compress):
    (tmp_path / "train-00000-of-00001").write_bytes(compress(FROM_TENSORFLOW * 2))
    (tmp_path / "dataset_info.json").write_text("{}")
    assert checksum(list(bl.read_tfrecord(tmp_path))) == checksum([{"k": np.array([-1, 3])}] * 2)


@pytest.mark.parametrize("length", [0x9C78, 0x088B1F])
def test_a_length_that_looks_like_compression_is_a_length(write, length):
    size = length - (22 if length < 1 << 21 else 0) - 1
    path = write({"b": bytes(size)})
    assert path.read_bytes()[:8] == length.to_bytes(8, "little")
    assert bl.read_tfrecord(path)[0] == {"b": [bytes(size)]}


def test_features_take_their_dtypes_and_shapes(write):
    path = write(
        {"s": "é", "n": 1, "f": np.arange(400.0), "grid": np.arange(6), "words": ["a", "b"]},
        {"s": "b", "n": 0, "f": np.arange(400.0)},
    )
    features = {
        "s": Feature(str),
        "n": Feature(bool, (1,)),
        "f": Feature(np.float16, (2, 200)),
        "grid": Feature("int32", (-1, 3)),
        "words": Feature(bytes, (-1, 1)),
        "label": Feature(int, (2,), default=-1),
        "name": Feature("bytes", (), default="none"),
    }
    expected = {
        "s": ["é", "b"],
        "n": np.array([[True], [False]]),
        "f": np.tile(np.arange(400, dtype=np.float16).reshape(2, 200), (2, 1, 1)),
        "grid": np.array([[[0, 1, 2], [3, 4, 5]], [[0, 0, 0], [0, 0, 0]]], np.int32),
        "words": [[[b"a"], [b"b"]], []],
        "label": np.full((2, 2), -1),
        "name": [b"none", b"none"],
    }
    data = bl.read_tfrecord(path, features)
    assert checksum(data.gather([0, 1], pad={"grid": bl.Pad(0)})) == checksum(expected)
    assert data[1]["grid"].shape == (0, 3)


def test_without_features_every_row_has_those_of_all_files(write, tmp_path):
    write({"n": 1}, {"n": 2, "rare": "x"})
    write({"f": 0.5}, name="b.tfrecord")
    expected = {"f": np.empty(0, np.float32), "n": np.array([1]), "rare": []}
    assert checksum(bl.read_tfrecord(tmp_path)[0]) == checksum(expected)


def test_feature_lists_are_lists_of_steps_or_one_array(write):
    even, ragged = [np.array([1, 2]), np.array([3, 4])], [np.array([1]), np.array([2, 3, 4])]
    path = write({"n": 1, "steps": even}, {"n": 2, "steps": ragged})
    assert checksum([row["steps"] for row in bl.read_tfrecord(path)]) == checksum([even, ragged])
    data = bl.read_tfrecord(path, {"steps": Feature("int64", (-1, 2))})
    assert data[0]["steps"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(bl.DataError, match=r"row 1 .*steps of \[1, 3\] values"):
        data[1]


@pytest.mark.parametrize(
    ("bad", "feature", "cause"),
    [
        ({"m": 1}, Feature("int64", (2,)), "'n' is missing; the record has 'm'"),
        ({"n": 0.5}, Feature("int64", (-1,)), "'n' holds float32, not int64"),
        ({"n": "a"}, Feature("int64", (2,), default=0), "'n' holds bytes, not int64"),
        ({"n": [1, 2, 3]}, Feature("int64", (2,)), r"'n' has 3 values.*\(2,\)"),
        ({"n": [1, 2, 3]}, Feature("int64", (-1, 2)), r"'n' has 3 values.*\(-1, 2\)"),
        ({"n": [1, 300]}, Feature("uint8", (2,)), "'n' holds 300, which uint8 cannot"),
    ],
)
def test_a_feature_that_does_not_fit_names_file_record_and_cause(write, bad, feature, cause):
    data = bl.read_tfrecord(write({"n": [1, 2]}, bad), {"n": feature})
    with pytest.raises(bl.DataError, match=rf"a.tfrecord, row 1 \(byte 31\): feature {cause}"):
        data.gather([0, 1])


@pytest.mark.parametrize(
    "arguments",
    [("complex64",), (None,), (list,), (int, (-1, -1)), (int, (0,)), (int, (), 0.5)],
)
def test_a_feature_that_makes_no_sense_is_refused(arguments):
    with pytest.raises(ValueError, match=r"dtype must|shape must|default"):
        Feature(*arguments)


@pytest.mark.parametrize("features", [N, None])
@pytest.mark.parametrize("record", [0, 2, 4])
@pytest.mark.parametrize(
    ("byte", "part"),
    [(0, "length"), (7, "length"), (9, "length"), (25, "payload"), (29, "payload")],
)
def test_a_flipped_bit_costs_only_its_record(five, features, record, byte, part):
    data = bytearray(five.read_bytes())
    data[30 * record + byte] ^= 0x40
    five.write_bytes(data)
    kept, [error] = epoch(bl.read_tfrecord(five, features), "n", max_errors=1, workers=0)
    assert np.ravel(kept).tolist() == [n for n in range(5) if n != record]
    assert (error.file, error.row, error.byte) == (str(five), record, 30 * record)
    assert f"{part} does not match its checksum" in error.cause


@pytest.mark.parametrize("size", [91, 101, 102, 119])
def test_a_cut_file_names_the_record_and_skipping_ends(five, size):
    os.truncate(five, size)
    with pytest.raises(bl.DataError, match=r"row 3 \(byte 90\): the file is cut short"):
        epoch(bl.read_tfrecord(five, N), "n")
    assert epoch(bl.read_tfrecord(five, N), "n", max_errors=1)[0] == [0, 1, 2]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_without_its_end_is_not_taken_for_whole(five, compress):
    five.write_bytes(compress(five.read_bytes())[:-2])
    with pytest.raises(bl.DataError, match=r"row 4 .*cut short"):
        epoch(bl.read_tfrecord(five, N), "n")


def test_records_are_found_again_after_megabytes_of_zeros(five):
    whole = five.read_bytes()
    five.write_bytes(whole[:60] + bytes((2 << 20) - 4) + whole[60:])
    kept, [error] = epoch(bl.read_tfrecord(five, N), "n", max_errors=1)
    assert (kept, error.row) == ([0, 1, 2, 3, 4], 2)


def test_other_formats_and_other_payloads_are_refused(five):
    five.write_bytes(framed(b"\xff not protobuf"))
    with pytest.raises(bl.DataError, match=r"row 0 .*not an Example"):
        bl.read_tfrecord(five, N)[0]
    five.write_text("a,b\n1,2\n" * 100)
    with pytest.raises(bl.DataError, match=r"a.tfrecord: it is not a TFRecord file"):
        bl.read_tfrecord(five)


@pytest.mark.parametrize("features", [N, None])
def test_a_second_open_scans_no_record(five, features, monkeypatch):
    first = list(bl.read_tfrecord(five, features))
    monkeypatch.setattr(Records, "scan", None)
    assert checksum(list(bl.read_tfrecord(five, features))) == checksum(first)


def test_features_change_what_is_stored_but_not_what_resumes(five):
    one, other = bl.read_tfrecord(five, N).node, bl.read_tfrecord(five).node
    assert one.identity() == other.identity()
    assert one.fingerprint() != other.fingerprint()


def test_worker_processes_give_the_same_rows(five):
    data = bl.read_tfrecord(five, N)
    assert epoch(data, "n", 2, executor="processes", workers=1)[0] == [0, 1, 2, 3, 4]


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["raccoon.record", "taxi_examples.gz", "sequence_examples.gz"])
def test_real_files_read_as_tensorflow_reads_them(real_data, name):
    import tensorflow as tf

    def values(feature):
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).value) if kind else []

    def plain(value):
        return (
            [plain(item) for item in value]
            if isinstance(value, list)
            else (value.tolist() if isinstance(value, np.ndarray) else value)
        )

    path = real_data / "tfrecord" / name
    records = tf.data.TFRecordDataset(str(path), "GZIP" if name.endswith("gz") else "")
    data, seen = bl.read_tfrecord(path), set()
    rows = (row for batch in bl.Loader(data, 256, collate=list) for row in batch)
    for row, record in zip(rows, records.as_numpy_iterator(), strict=True):
        example = tf.train.SequenceExample.FromString(record)
        expected = {key: values(feature) for key, feature in example.context.feature.items()}
        for key, steps in example.feature_lists.feature_list.items():
            expected[key] = [values(step) for step in steps.feature]
        assert {key: plain(value) for key, value in row.items()} == {k: [] for k in row} | expected
        seen |= expected.keys()
    assert seen == set(data[0])


@pytest.mark.frameworks
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_features_equal_tensorflows_parse_of_its_own_files(real_data, tmp_path, compression):
    import tensorflow as tf

    source = tf.data.TFRecordDataset(str(real_data / "tfrecord" / "taxi_examples.gz"), "GZIP")
    records = list(source.take(500).as_numpy_iterator())
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord"), compression) as writer:
        for record in records:
            writer.write(record)
    specs = {"fare": ("float32", (), None), "trip_start_day": ("int64", (1,), [-1])}
    specs["absent"] = ("float32", (2,), [0.5, 2.0])
    ours = bl.read_tfrecord(tmp_path, {name: Feature(*spec) for name, spec in specs.items()})
    fixed = {name: tf.io.FixedLenFeature(s, dtype, d) for name, (dtype, s, d) in specs.items()}
    theirs = tf.io.parse_example(records, fixed)
    assert checksum(ours.gather(slice(None))) == checksum({name: theirs[name] for name in specs})
