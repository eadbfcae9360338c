import os
import pickle
import shutil
import sys

import numpy as np
import psutil
import pytest
from support import encoded, noise

import batchline as bl
from batchline.sources.images import ImageFolder
from batchline.storage import watching
from batchline.storage.listing import Group
from batchline.storage.names import Names, packed
from batchline.vision.pictures import Decoding


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_REMEMBERED_FROM", 3)
    for name in ["r/a/1.jpg", "r/a/x/y/2.jpg", "r/a/x-1/3.jpg", "r/b/4.jpg", "r/b/late", "o/5.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "r" / "linked").symlink_to(tmp_path / "o")
    return tmp_path / "r"


def rows(root, **options):
    data = bl.read_images(root, **options)
    return data.classes, data.select("path", "label").gather(slice(None))


def seen(root, **options):
    classes, batch = rows(root, **options)
    return classes, [os.path.relpath(p, root) for p in batch["path"]], batch["label"].tolist()


def test_a_second_open_lists_no_folder(root, monkeypatch):
    names = ["a/1.jpg", "a/x-1/3.jpg", "a/x/y/2.jpg", "b/4.jpg", "linked/5.jpg"]
    assert seen(root) == (["a", "b", "linked"], names, [0, 0, 0, 1, 2])
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        assert seen(root) == (["a", "b", "linked"], names, [0, 0, 0, 1, 2])
        assert seen(root, classes=["linked", "b", "a"])[2] == [0, 1, 2, 2, 2]


CHANGES = {
    "added deep": lambda root: (root / "a/x/y/new.png").touch(),
    "added behind a link": lambda root: (root.parent / "o/new.png").touch(),
    "removed": lambda root: (root / "a/1.jpg").unlink(),
    "renamed": lambda root: (root / "b/4.jpg").rename(root / "b/0.jpg"),
    "folder removed": lambda root: shutil.rmtree(root / "a/x"),
    "class added": lambda root: (root / "aa").mkdir(),
    "became an image": lambda root: (root / "b/late").write_bytes(encoded(noise(2, 2))),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_change_is_noticed(root, cache_folder, change):
    before = seen(root)
    change(root)
    after = seen(root)
    shutil.rmtree(cache_folder / "listing-1")
    assert before != after == seen(root)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_npy_folders_are_remembered_until_they_change(root, monkeypatch, change):
    def paths():
        node = bl.read_npy([root, root.parent / "more"]).node
        return [node.locate(row).file for row in range(len(node))]

    def walked():
        folders = [*os.walk(root, followlinks=True)]
        found = [os.path.join(folder, name) for folder, _, names in folders for name in names]
        return [*sorted(p for p in found if p.endswith((".jpg", ".png"))), str(last)]

    monkeypatch.setattr("batchline.sources.npy._EXTENSIONS", ("jpg", "png"))
    (last := root.parent / "more" / "0.png").parent.mkdir()
    last.touch()
    expected = walked()
    assert paths() == expected
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        assert paths() == expected
    change(root)
    assert paths() == walked()


def test_two_million_paths_take_little_more_than_their_letters():
    thousand = [f"{n:08}.JPEG" for n in range(1000)]
    names = Names(np.concatenate([packed(thousand, f"n{n:08}/") for n in range(2000)]))
    assert names.take(np.array([1_999_999, 0])) == [
        "n00001999/00000999.JPEG",
        "n00000000/00000000.JPEG",
    ]
    assert len(pickle.dumps(names)) < 2_000_000 * (len("n00001999/00000999.JPEG") + 10)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_epoch_copies_no_page_of_the_paths_that_workers_share():
    names = packed([f"n01440764/{n:08}.JPEG" for n in range(200_000)])
    data = bl.Dataset(ImageFolder("/photos", [Group(names, 200_000, 200_000)], None, Decoding()))
    pids = data.select("path").map_batch(lambda batch: os.getpid())
    with bl.Loader(pids, 2000, shuffle=True, executor="processes", workers=2) as loader:
        for pid in set(loader):
            regions = psutil.Process(pid).memory_maps(grouped=False)
            [shared] = [r for r in regions if "memfd:batchline" in r.path and r.perms == "rw-p"]
            assert shared.rss >= names.nbytes
            assert shared.anonymous == 0  # the pages that this worker has copied
