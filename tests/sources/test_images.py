import os
import shutil

import numpy as np
import pytest
from support import encoded, noise, write_images

import batchline as bl


def listing(data, root):
    batch = data.select(*(["path", "label"] if data.classes else ["path"])).gather(slice(None))
    names = [os.path.relpath(path, root) for path in batch["path"]]
    return list(zip(names, batch["label"].tolist(), strict=True)) if data.classes else names


def test_a_flat_folder_has_no_labels(tmp_path):
    names = ["B.PNG", "a [1].Jpeg", "né à.jpg", os.fsdecode(b"z\xff.jpg")]
    write_images(tmp_path, [*names, ".hidden.jpg", "._B.PNG", "__MACOSX/a.jpg", ".git/b.png"])
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/README").write_text("text")
    data = bl.read_images(tmp_path)
    assert (listing(data, tmp_path), data.classes) == (names, None)
    assert list(data[0]) == ["image", "path"]
    np.testing.assert_array_equal(data[0]["image"], noise(24, 32), strict=True)
    assert data.gather(slice(None))["image"].shape == (4, 24, 32, 3)


def test_an_image_without_an_extension_is_not_left_out(tmp_path):
    (tmp_path / "download").write_bytes(encoded(noise(4, 4)))
    (tmp_path / "LICENSE").write_text("text")
    assert listing(bl.read_images(tmp_path), tmp_path) == ["download"]


def test_labels_do_not_shift(tmp_path):
    write_images(
        tmp_path / "train", [f"{n}/a.jpg" for n in ("2", "10", "100", ".ipynb_checkpoints")]
    )
    write_images(tmp_path / "valid", ["2/a.jpg", "10/a.jpg"])
    train = bl.read_images(tmp_path / "train")
    assert train.classes == train[:1].select("label").classes == ["10", "100", "2"]
    expected = [("10/a.jpg", 0), ("2/a.jpg", 2)]
    assert (
        listing(bl.read_images(tmp_path / "valid", train.classes), tmp_path / "valid") == expected
    )
    with pytest.raises(ValueError, match="equal classes"):
        bl.concat(train, bl.read_images(tmp_path / "valid"))
    (tmp_path / "valid/100").mkdir()
    assert listing(bl.read_images(tmp_path / "valid"), tmp_path / "valid") == expected


@pytest.mark.frameworks
def test_rows_and_labels_match_torchvision_on_a_clean_tree(tmp_path):
    from torchvision.datasets import ImageFolder

    names = ["z.jpg", "A.png", "sub/b.jpg", "sub-2/a.jpg", "sub/deep/c.jpg"]
    write_images(
        tmp_path, [f"{c}/{name}" for c in ("10", "2", "Cat", "cat-x", "cat") for name in names]
    )
    theirs, ours = ImageFolder(tmp_path), bl.read_images(tmp_path)
    assert ours.classes == theirs.classes
    assert [(row["path"], row["label"]) for row in ours] == theirs.samples


def test_images_at_the_top_and_in_folders_need_a_choice(tmp_path):
    write_images(tmp_path, ["top.jpg", "cat/deep/a.jpg", "dog/b.jpg"])
    with pytest.raises(ValueError, match=r"top\.jpg.*classes=False"):
        bl.read_images(tmp_path)
    assert len(bl.read_images(tmp_path, classes=False)) == 3
    chosen = bl.read_images(tmp_path, classes=["dog", "cat"])
    assert listing(chosen, tmp_path) == [("dog/b.jpg", 0), ("cat/deep/a.jpg", 1)]
    with pytest.warns(UserWarning, match="left out 'dog'"):
        assert len(bl.read_images(tmp_path, classes=["cat"])) == 1


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = write_images(tmp_path / "root", ["cat/a.jpg"])
    (root / "dog").symlink_to(write_images(tmp_path / "elsewhere", ["b.jpg"]))
    (root / "cat/up").symlink_to(root)
    (root / "cat/self").symlink_to(root / "cat/self")
    assert listing(bl.read_images(root), root) == [("cat/a.jpg", 0), ("dog/b.jpg", 1)]


def test_fields_other_than_the_image_read_no_file(tmp_path):
    data = bl.read_images(write_images(tmp_path, ["cat/a.jpg", "dog/b.jpg"]))
    (tmp_path / "dog/b.jpg").unlink()
    dogs = data.filter(lambda row: row["label"] == 1)
    assert dogs.select("label").gather([0])["label"].tolist() == [1]
    with pytest.raises(bl.DataError, match=r"b\.jpg, row 1: No such file"):
        dogs[0]


def test_a_state_moves_with_the_folder_but_not_to_other_files(tmp_path):
    write_images(tmp_path / "here", ["a.jpg", "b.jpg"])
    write_images(tmp_path / "other", ["a.jpg", "c.jpg"])
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    here, there, other = (
        bl.Loader(bl.read_images(tmp_path / n), 1) for n in ("here", "there", "other")
    )
    next(iter(here))
    there.load_state_dict(here.state_dict())
    assert [batch["path"] for batch in there] == [[str(tmp_path / "there/b.jpg")]]
    with pytest.raises(ValueError, match="another run"):
        other.load_state_dict(here.state_dict())


def test_a_stored_filter_notices_an_edited_image(tmp_path):
    write_images(tmp_path, ["a.png", "b.png"])

    def bright():
        return bl.read_images(tmp_path).filter(lambda row: row["image"].any(), key="bright")

    assert len(bright()) == 2
    (tmp_path / "a.png").write_bytes(encoded(np.zeros((4, 4), np.uint8)))
    assert len(bright()) == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing", {}, "missing does not exist"),
        ("cat/a.jpg", {}, "not a folder"),
        ("empty", {}, "empty holds no images"),
        ("", {"classes": "cat"}, "classes must be"),
        ("", {"classes": ["cat", "cat"]}, "distinct"),
        ("", {"mode": "rgb"}, "'RGB'.*'rgb'"),
    ],
)
def test_wrong_arguments_are_refused(tmp_path, name, options, message):
    write_images(tmp_path, ["cat/a.jpg"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match=message):
        bl.read_images(tmp_path / name, **options)
