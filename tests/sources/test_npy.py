import shutil

import numpy as np
import pytest
from support import checksum

import batchline as bl


def test_real_clips_read_as_numpy_reads_them(real_data):
    data = bl.read_npy(real_data / "motion")
    assert len(data) == len(list((real_data / "motion").rglob("*.npy"))) > 0
    for row in data:
        assert checksum(row["array"]) == checksum(np.load(row["path"]))
    batch = data.gather(slice(None), {"array": bl.Pad(axis=0, lengths="frames")})
    for array, frames, path in zip(batch["array"], batch["frames"], batch["path"], strict=True):
        np.testing.assert_array_equal(array[:frames], np.load(path))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">f4").reshape(2, 3),
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.array(True),
        np.zeros((0, 4), np.float16),
        np.array(["a", "bc"]),
    ],
)
def test_any_layout_gives_the_same_values(tmp_path, array, version):
    with (tmp_path / "a.NPY").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    for source in tmp_path, (tmp_path / "a.NPY").as_uri():
        for found in (
            bl.read_npy(source)[0]["array"],
            bl.read_npy(source).gather([0, 0])["array"][1],
        ):
            assert (found.shape, found.tolist()) == (array.shape, array.tolist())
            assert found.dtype == array.dtype.newbyteorder("=")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: np.save(path, np.array([{}], object)), "pickled"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:30]), "header is damaged"),
        (lambda path: path.write_bytes(b""), r"not a \.npy"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_a_bad_file_is_named_and_can_be_skipped(tmp_path, harm, message):
    for index in range(3):
        np.save(tmp_path / f"{index}.npy", np.full(4, index))
    data = bl.read_npy(tmp_path)
    harm(tmp_path / "1.npy")
    with pytest.raises(bl.DataError, match=rf"1\.npy, row 1: .*{message}"):
        data.gather([0, 1, 2])
    [batch] = bl.Loader(data, 3, max_errors=1, workers=0)
    assert batch["array"][:, 0].tolist() == [0, 2]


def test_a_state_fits_a_moved_folder_and_a_cache_sees_an_edit(tmp_path):
    (root := tmp_path / "a").mkdir()
    for index in range(30):
        np.save(root / f"{index:02}.npy", np.full(4, index))
    state = bl.Loader(bl.read_npy(root), 2).state_dict()
    moved = shutil.copytree(root, tmp_path / "b")
    bl.Loader(bl.read_npy(moved), 2).load_state_dict(state)
    assert bl.read_npy(root).cache(tmp_path)[1]["array"][0] == 1
    np.save(root / "01.npy", np.full(5, -1))
    assert bl.read_npy(root).cache(tmp_path)[1]["array"][0] == -1
