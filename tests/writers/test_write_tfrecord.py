import os

import numpy as np
import pytest
from support import checksum, write_images

import batchline as bl
from batchline import Feature, vision
from batchline.storage.examples import example_class


def test_a_record_has_the_bytes_that_tensorflow_writes(tmp_path):
    bl.write_tfrecord(tmp_path / "a", bl.from_arrays(k=np.array([[-1, 3]])))
    assert (tmp_path / "a").read_bytes().hex() == (
        "1800000000000000a37f4b220a160a140a016b120f1a0d0a0bffffffffffffffffff0103d47011dd"
    )


@pytest.mark.parametrize("name", ["a.tfrecord", "new/a.tfrecord.gz"])
@pytest.mark.parametrize("rows", [0, 1, 64, 65, 200])
def test_rows_come_back_in_order_without_the_dropped_ones(tmp_path, name, rows):
    data = bl.from_arrays(n=np.arange(rows)).map(lambda row: bl.DROP if row["n"] == 5 else row)
    expected = [n for n in range(rows) if n != 5]
    assert bl.write_tfrecord(tmp_path / name, data) == len(expected)
    assert [row["n"] for row in bl.read_tfrecord(tmp_path, {"n": Feature(int)})] == expected


@pytest.mark.parametrize("length", [0, 1, 30, 31, 32, 127, 128, 4095, 4096, 16_384])
def test_records_are_what_protobuf_makes_of_the_same_values(tmp_path, length):
    numbers, name = np.arange(-1, length - 1), "é" * (length % 99 + 1)
    row = {name: numbers, "f": numbers / 2, "b": [b"", bytes(length)], "s": [["x"], [], ["y", "z"]]}
    example = example_class()()
    example.context.feature[name].int64_list.SetInParent()
    example.context.feature[name].int64_list.value.extend(numbers.tolist())
    example.context.feature["f"].float_list.SetInParent()
    example.context.feature["f"].float_list.value.extend(row["f"].tolist())
    example.context.feature["b"].bytes_list.value.extend(row["b"])
    for step in {"value": [b"x"]}, None, {"value": [b"y", b"z"]}:
        example.feature_lists.feature_list["s"].feature.add(bytes_list=step)
    columns = {key: value[None] if key in (name, "f") else [value] for key, value in row.items()}
    for number, data in enumerate([bl.from_dataset([row]), bl.from_arrays(**columns)]):
        bl.write_tfrecord(path := tmp_path / str(number), data)
        assert example_class().FromString(payload := path.read_bytes()[12:-4]) == example
        assert len(payload) == example.ByteSize()


def test_a_number_that_cannot_be_stored_is_found_in_an_array(tmp_path):
    with pytest.raises(bl.DataError, match="row 70: field 'x' holds 1e"):
        bl.write_tfrecord(tmp_path / "a", bl.from_arrays(x=np.array([[1.0]] * 70 + [[1e300]])))


@pytest.mark.parametrize("write", [bl.write_tfrecord, bl.write_lmdb])
def test_a_url_is_not_taken_for_a_local_path(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="writes local files"):
        write("memory://bucket/data", bl.from_arrays(n=[1]))
    assert not os.listdir(tmp_path)


def test_nested_fields_are_named_by_their_path(tmp_path):
    bl.write_tfrecord(tmp_path / "a", bl.from_dataset([("x", {"b": {"c": True}, "none": None})]))
    assert checksum(bl.read_tfrecord(tmp_path / "a")[0]) == checksum(
        {"0": [b"x"], "1/b/c": np.array([1])}
    )


def test_untouched_images_keep_their_files_and_others_become_numbers(tmp_path):
    data = bl.read_images(write_images(tmp_path / "in", ["a.jpg", "b.png"])).select("image")
    bl.write_tfrecord(tmp_path / "files", data)
    files = bl.read_tfrecord(tmp_path / "files", {"image": Feature(bytes)})
    assert files[0]["image"] == (tmp_path / "in" / "a.jpg").read_bytes()
    for op, dtype in [(vision.Resize((4, 6)), "uint8"), (vision.Normalize(0.5, 0.5), "float32")]:
        bl.write_tfrecord(tmp_path / dtype, changed := data.map(op))
        back = bl.read_tfrecord(
            tmp_path / dtype, {"image": Feature(dtype, changed[0]["image"].shape)}
        )
        assert checksum(list(back)) == checksum(list(changed))


@pytest.mark.parametrize(
    "bad", [np.uint64(2**63), 2**70, [2**63, 1], 1e300, {1}, [[1], [2, 3]], ["a", 1], 1j], ids=repr
)
def test_a_value_that_cannot_be_stored_names_its_row_and_leaves_no_file(tmp_path, bad):
    with pytest.raises(bl.DataError, match="row 70: field 'x' holds"):
        bl.write_tfrecord(tmp_path / "a", bl.from_dataset([{"x": 1}] * 70 + [{"x": bad}]))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("write", [bl.write_tfrecord, bl.write_lmdb])
def test_a_bad_row_is_not_met_with_an_option_that_writers_lack(tmp_path, write):
    with pytest.raises(bl.DataError, match=r"(?s)row 1: ZeroDivision.*write the others"):
        write(tmp_path / "a", bl.from_dataset([1, 0]).map(lambda number: 1 // number))


def test_nothing_is_written_over_even_if_it_appears_meanwhile(tmp_path):
    def intrude(row):
        (tmp_path / "a").write_text("precious")
        return row

    for data in [bl.from_arrays(n=[1]).map(intrude), bl.from_arrays(n=[1])]:
        with pytest.raises(ValueError, match="already exists"):
            bl.write_tfrecord(tmp_path / "a", data)
        assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.frameworks
@pytest.mark.parametrize(("name", "compression"), [("a.tfrecord", ""), ("a.gz", "GZIP")])
def test_tensorflow_reads_what_is_written(tmp_path, name, compression):
    import tensorflow as tf

    x = np.random.default_rng(0).random((3, 2, 4), np.float32)
    steps = [[np.array([n, -n])] * (n + 1) for n in range(3)]
    rows = [{"x": x[n], "text": "é" * n, "ids": np.arange(n), "steps": steps[n]} for n in range(3)]
    bl.write_tfrecord(tmp_path / name, bl.from_dataset(rows))
    records = list(tf.data.TFRecordDataset(str(tmp_path / name), compression))
    features = {
        "x": tf.io.FixedLenFeature((2, 4), tf.float32),
        "text": tf.io.FixedLenFeature((), tf.string),
        "ids": tf.io.RaggedFeature(tf.int64),
    }
    parsed = tf.io.parse_example(records, features)
    assert checksum(parsed["x"]) == checksum(x)
    assert parsed["text"].numpy().tolist() == [("é" * n).encode() for n in range(3)]
    assert parsed["ids"].to_list() == [[], [0], [0, 1]]
    lists = {"steps": tf.io.FixedLenSequenceFeature((2,), tf.int64)}
    _, sequences = tf.io.parse_single_sequence_example(records[2], None, lists)
    assert sequences["steps"].numpy().tolist() == [[2, -2]] * 3
