"""Folders and arrays as people really have them give what clean ones do."""

import shutil

import numpy as np
import pytest
from guarantees import shelf
from support import checksum, noise, write_images

import batchline as bl
from batchline import vision


def npy(folder, ids, is_damaged):
    for id in ids:
        np.save(folder / f"{id:04}.npy", shelf.pixels(id))


def csv(folder, ids, is_damaged):
    for id in ids:
        (folder / f"{id:04}.csv").write_text(f"id\n{id}\n")


READERS = {
    shelf.images: lambda path: bl.read_images(path, classes=False).select("image"),
    shelf.tfrecord: bl.read_tfrecord,
    shelf.tar: bl.read_webdataset,
    shelf.lines: bl.read_lines,
    shelf.parquet: bl.read_parquet,
    npy: lambda path: bl.read_npy(path).select("array"),
    csv: bl.read_csv,
}


@pytest.mark.parametrize("write", READERS)
def test_an_untidy_folder_reads_as_a_clean_one(write, tmp_path):
    (clean := tmp_path / "clean").mkdir()
    write(clean, list(range(14)), False)
    untidy = tmp_path / "Données [v1] {a,b} 100%"
    for folder in "deep er/[0]", "__MACOSX", ".ipynb_checkpoints":
        (untidy / folder).mkdir(parents=True)
    for number, path in enumerate(sorted(clean.iterdir())):
        copy = untidy / "deep er/[0]" / f"été {path.name.upper()}"
        copy.symlink_to(path) if number % 2 else shutil.copy(path, copy)
        shutil.copy(path, untidy / ".ipynb_checkpoints")
        for junk in copy.with_name(f"._{copy.name}"), untidy / "__MACOSX" / path.name:
            junk.write_bytes(b"\0\5\x16\7")
    for stray in ".DS_Store", "README.md", "LICENSE", "_SUCCESS", "Thumbs.db":
        (untidy / stray).write_text("stray")
    (untidy / "deep er" / "up").symlink_to(untidy)
    (untidy / "itself").symlink_to("itself")
    (tmp_path / "link").symlink_to(untidy)

    read = READERS[write]
    expected = checksum(list(read(clean)))
    paths = [untidy, f"{untidy}/", tmp_path / "link"]
    if write is not shelf.images:
        paths += [f"{untidy}/{glob}{copy.suffix}" for glob in ("**/*", "deep*/**/*")]
    for path in paths:
        assert checksum(list(read(path))) == expected, path


def test_untidy_class_folders_give_the_clean_labels(tmp_path):
    names = ["été [1]/a.JPG", "été [1]/deep/er/b.Png", "été [1]/deep/c.jpeg", "zoo/d d.jpg"]
    write_images(tmp_path, [*names, "__MACOSX/zoo/d.jpg", ".hidden/e.jpg", "zoo/.cache/f.jpg"])
    for stray in "labels.txt", ".DS_Store", "zoo/notes.txt", "zoo/._d d.jpg", "zoo/LICENSE":
        (tmp_path / stray).write_text("stray")
    (tmp_path / "zoo" / "up").symlink_to(tmp_path)
    data = bl.read_images(tmp_path)
    assert list(data.classes) == ["zoo", "été [1]"]
    labels = {row["path"]: row["label"] for row in data}
    assert labels == {str(tmp_path / name): name.startswith("été") for name in names}


def test_a_database_may_lie_in_an_untidy_folder(tmp_path):
    folder = tmp_path / "Données [v1] {a,b} 100%"
    columns = bl.write_lmdb(folder, clean := shelf.arrays(tmp_path, range(5), False))
    (folder / ".DS_Store").write_text("stray")
    assert checksum(list(bl.read_lmdb(folder, columns))) == checksum(list(clean))


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.ndarray(array.shape, array.dtype, bytearray(b"\0" + array.tobytes()), 1)


LAYOUTS = {
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "Fortran": np.asfortranarray,
    "strided": lambda array: array.repeat(2, -1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "read-only": read_only,
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_an_arrays_layout_changes_no_batch(layout, dtype, tmp_path):
    images = np.array([noise(120, 130, seed=seed) for seed in range(6)], dtype)
    ops = vision.RandomResizedCrop(20), vision.RandomFlip(), vision.RandomRotation(30)

    def results(arrange, folder):
        cut = [arrange(image[row:]) for row, image in enumerate(images)]
        whole = bl.from_arrays(image=arrange(images))
        made = whole.with_index().map(lambda row: {"image": cut[row["index"]]})
        sources = [whole, made, bl.from_arrays(image=cut), bl.from_dataset([(c,) for c in cut])]
        sources[-1] = sources[-1].rename(image=0)
        sources += [data.cache(folder / "cache") for data in sources]
        sources += [bl.read_lmdb(folder / "db", bl.write_lmdb(folder / "db", whole))]
        views = [view for data in sources for view in (data, data.map(*ops))]
        return [checksum(view.gather([4, 1, 5, 0, 2, 2], {"image": bl.Pad(0)})) for view in views]

    assert results(LAYOUTS[layout], tmp_path / "odd") == results(np.copy, tmp_path / "clean")
