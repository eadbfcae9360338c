import glob
import gzip
import shutil

import lmdb
import numpy as np
import pytest
from support import checksum, write_images

import batchline as bl
from batchline.cli.source import open_source
from batchline.errors import UsageError


def opened(text):
    """The source, once its line of Python has been seen to give the same rows."""
    source = open_source(str(text))
    again = eval(source.code, {"bl": bl, "glob": glob})
    assert len(again) == len(source.data)
    assert checksum([again[0], again[-1]]) == checksum([source.data[0], source.data[-1]])
    return source


@pytest.mark.parametrize(
    ("name", "format", "rows"),
    [
        ("tfrecord/raccoon.record", "TFRecord", 40),
        ("tfrecord/taxi_examples.gz", "TFRecord", 5012),
        ("tar/sample.tgz", "WebDataset", 90),
        ("tar/image1.tar", "WebDataset", 4),
        ("parquet/nested_text.parquet", "Parquet", 200),
        ("motion/000612.npy", "npy", 1),
        ("lmdb/lq.lmdb/data.mdb", "LMDB", 2),
        ("faces/000067.jpg", "images", 1),
    ],
)
def test_a_file_without_a_telling_name_is_told_by_content(real_data, tmp_path, name, format, rows):
    (folder := tmp_path / "it's here").mkdir()
    shutil.copy(real_data / name, folder / "blob")
    for text in folder / "blob", folder:
        source = opened(text)
        assert (source.format, len(source.data)) == (format, rows)


def test_a_database_in_the_newest_format_that_lmdb_has_is_told(tmp_path):
    newest = {"lib_version": 1} if hasattr(lmdb.Environment, "lib_version") else {}
    with lmdb.open(str(tmp_path), **newest) as environment, environment.begin(write=True) as write:
        write.put(b"key", b"value")
    assert list(opened(tmp_path).data) == [{"key": b"key", "value": b"value"}]


def test_labels_and_notes_beside_images_are_left_out_and_listed(tmp_path):
    write_images(tmp_path, ["a.JPG", "deeper/b.png"])
    for name in "a.txt", "b.txt", "classes.txt", "labels.csv":
        (tmp_path / name).write_text("x\n1\n")
    source = opened(tmp_path)
    assert (source.format, len(source.data), len(source.others)) == ("images", 2, 4)
    assert len(opened(tmp_path / "**/*.png").data) == 1
    assert len(opened(tmp_path / "a.*").data) == 1


def test_compression_and_shard_numbers_do_not_hide_an_extension(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"x": 1}\n'))
    (tmp_path / "b.jsonl-00001-of-00002").write_bytes(b'{"x": 2}\n')
    assert [row["x"] for row in opened(tmp_path).data] == [1, 2]


def test_an_unknown_format_is_refused(tmp_path):
    (tmp_path / "a.bin").write_bytes(np.arange(99).tobytes())
    with pytest.raises(UsageError, match="none of the formats"):
        open_source(str(tmp_path))


def test_a_script_gives_a_dataset_a_loader_or_a_function_and_its_main_is_not_run(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import batchline as bl\n"
        "data = bl.from_arrays(x=[1, 2, 3])\n"
        "def make(): return bl.Loader(data, 2)\n"
        "number = 3\n"
        "if __name__ == '__main__': raise SystemExit\n"
    )
    assert len(open_source(f"{script}:data").data) == 3
    assert open_source(f"{script}:make").loader.batch_size == 2
    for name, message in ("number", "not a Dataset"), ("dat", "It has 'data'"):
        with pytest.raises(UsageError, match=message):
            open_source(f"{script}:{name}")
