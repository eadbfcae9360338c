import os

import pytest

from batchline.storage.patterns import matching


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "my données [v2]"
    names = "a-08.tar a-09.tar a-10.TAR b[1].tar {x,y}.tar sub/c.tar.gz notes.txt t-00001-of-00002"
    for name in [*names.split(), "._a-08.tar", ".git/d.tar", "__MACOSX/e.tar", "LICENSE"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def names(root, patterns, extensions=None):
    return [os.path.relpath(path, root) for path in matching(patterns, extensions)]


def test_a_folder_gives_its_files_of_that_kind_at_any_depth(root):
    (root / "sub" / "loop").symlink_to(root)
    expected = ["a-08.tar", "a-09.tar", "a-10.TAR", "b[1].tar", "sub/c.tar.gz", "{x,y}.tar"]
    assert names(root, root, ["tar", "tar.gz"]) == expected
    assert names(root, root, [""]) == ["t-00001-of-00002"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a-*.tar", ["a-08.tar", "a-09.tar"]),
        ("**/c.*", ["sub/c.tar.gz"]),
        ("*/*.tar*", ["sub/c.tar.gz"]),
        ("a-{08..10}.*", ["a-08.tar", "a-09.tar", "a-10.TAR"]),
        ("a-0{9,8}.tar", ["a-09.tar", "a-08.tar"]),
        ("b[1].tar", ["b[1].tar"]),
        ("{x,y}.tar", ["{x,y}.tar"]),
        ("notes.txt", ["notes.txt"]),
    ],
)
def test_patterns_work_under_a_folder_with_brackets(root, pattern, expected):
    assert names(root, root / pattern, ["tar"]) == expected


def test_a_list_keeps_its_order_and_gives_no_file_twice(root):
    assert names(root, [root / "a-09.tar", str(root / "a-*.tar")]) == ["a-09.tar", "a-08.tar"]


def test_relative_paths_survive_a_change_of_folder(root, monkeypatch):
    monkeypatch.chdir(root)
    assert matching("notes.*") == [str(root / "notes.txt")]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("z*", r"z\* matches no file"), ("a-{08..11}.tar", "a-10.tar, from"), ("", "ends in 'csv'")],
)
def test_every_pattern_must_match(root, pattern, message):
    with pytest.raises(ValueError, match=message):
        matching([root / "notes.txt", root / pattern], ["csv"])


@pytest.mark.parametrize("patterns", [[], "", None, 3, [["a"]]])
def test_what_is_not_a_pattern_is_refused(patterns):
    with pytest.raises(ValueError, match="a path or a pattern"):
        matching(patterns)


def test_urls_take_folders_globs_and_ranges(tmp_path):
    for name in ["0.tar", "1.tar", "._0.tar", "a.txt"]:
        (tmp_path / name).touch()
    url = f"file://{tmp_path}"
    for pattern in [url, f"{url}/*.tar", f"{url}/{{0..1}}.tar"]:
        assert matching(pattern, ["tar"]) == [f"{url}/0.tar", f"{url}/1.tar"]
    with pytest.raises(ValueError, match="matches no file"):
        matching(f"{url}/2.tar")


def test_a_folders_readme_and_licence_are_no_data_unless_they_are_asked_for(tmp_path):
    for name in "README.txt", "License.TXT", "readme-corpus.txt":
        (tmp_path / name).touch()
    assert matching(tmp_path, ["txt"]) == [str(tmp_path / "readme-corpus.txt")]
    assert len(matching(tmp_path / "*", ["txt"])) == 3
