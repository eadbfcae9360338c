import collections
import dataclasses
import datetime
import decimal
import enum
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import time
import types
import uuid

import numpy as np
import pytest
from PIL import Image
from support import checksum, noise, run_python, write_images

import batchline as bl
from batchline import vision
from batchline.cache.values import Types, Writer
from batchline.nodes import Derived

Pair = collections.namedtuple("Pair", "left right")
Side = enum.Enum("Side", "LEFT RIGHT")


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    tags: tuple


class Watched(Derived):
    """Notes the rows that are read, which its fingerprint does not see."""

    def __init__(self, data):
        super().__init__(data.node)
        self.reads = []

    def read(self, rows, draws):
        self.reads += rows.tolist()
        return self.parent.read(rows, draws)

    def fingerprint(self):
        return self.parent.fingerprint()


def watched_cache(data, path):
    """The cached dataset, and the rows that are made afresh from now on."""
    cached = bl.Dataset(node := Watched(data)).cache(path)
    node.reads.clear()
    return cached, node.reads


def squares(count=100):
    return bl.from_arrays(x=np.arange(count)).map(
        lambda row: {**row, "y": np.full(300 + row["x"], row["x"] ** 2), "name": f"é{row['x']}"}
    )


def epoch(data, batch_size=16, **options):
    options = {"pad": {"y": bl.Pad()}, "shuffle": True, "workers": 0, **options}
    with bl.Loader(data, batch_size, **options) as loader:
        return checksum(list(loader))


def files(path, pattern):
    return sorted(path.glob(f"rows-*/{pattern}"))


def test_each_row_is_made_once_and_only_when_first_read(tmp_path):
    data, reads = watched_cache(squares(), tmp_path)
    data.gather([5, 5, 9], pad={"y": bl.Pad()})
    assert reads == [5, 9]
    assert epoch(data) == epoch(data) == epoch(squares())
    assert sorted(reads) == list(range(100))
    again, reads = watched_cache(squares(), tmp_path)
    assert epoch(again) == epoch(squares())
    assert not reads


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_workers_fill_one_cache(tmp_path, executor):
    assert epoch(squares().cache(tmp_path), 7, workers=2, executor=executor) == epoch(squares(), 7)
    again, reads = watched_cache(squares(), tmp_path)
    assert epoch(again) == epoch(squares())
    assert not reads


def same(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray | np.generic):
        return (a.dtype, a.shape, a.tolist()) == (b.dtype, b.shape, b.tolist())
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return a == b or repr(a) == repr(b) == "nan"


VALUES = [
    *(None, True, 2**70, 0.1, float("nan"), 1j, "", "ü\0\udc80", b"\xff", bytearray(b"ab")),
    *([], [1, [2.0, (3,)]], {1: {"a": b""}, (2, 3): None}, {4}, frozenset("a")),
    *(np.float16(2), np.float64(2), np.str_("a"), np.zeros(()), np.zeros((0, 4), "f")),
    *(np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(["a", "bc"]), np.array([None, "a"])),
    *(Pair(1, np.ones(2)), Side.RIGHT, Point(1.5, ("a",)), collections.OrderedDict(b=1, a=2)),
    *(pathlib.Path("a/b"), decimal.Decimal("1.10"), uuid.UUID(int=5), datetime.timedelta(1, 2, 3)),
    *(datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc)),
    *(Image.fromarray(noise(3, 5)), Image.fromarray(noise(3, 5)).quantize(4)),
]


@pytest.mark.parametrize(
    "form",
    [lambda v: {"v": v, 7: 1}, lambda v: (v, 1), lambda v: Pair(v, 1), lambda v: [v]],
    ids=["dict", "tuple", "named", "bare"],
)
def test_rows_keep_their_form_and_types(tmp_path, form):
    rows = [form(value) for value in VALUES]
    data = bl.from_arrays(i=np.arange(len(rows))).map(lambda row: rows[row["i"]])
    expected = list(data)
    for _ in range(2):
        cached = bl.Dataset(Watched(data)).cache(tmp_path)
        for row in [*range(len(rows))] * 2:
            assert same(cached[row], expected[row]), expected[row]
        [together] = bl.Loader(cached, len(rows), collate=list, workers=0)
        assert same(together, expected)


def test_rows_with_different_fields_and_columns_of_different_kinds(tmp_path):
    some = bl.from_dataset([{"a": 1}, {"a": 2.5, "b": "x"}, {"a": np.ones(2)}])
    data = bl.concat(some, bl.from_arrays(a=np.arange(3, dtype="i2")))
    cached = data.cache(tmp_path)
    for _ in range(2):
        assert same(next(iter(bl.Loader(cached, 6, collate=list, workers=0))), list(data))


def test_a_value_that_cannot_be_stored_is_named(tmp_path):
    with pytest.raises(ValueError, match="field 'lock', which holds a object"):
        bl.from_dataset([{"lock": object()}]).cache(tmp_path)


def test_editing_a_row_does_not_reach_the_cache(tmp_path):
    data = squares().cache(tmp_path)
    for _ in range(2):
        data[3]["y"][:] = -1
    assert (data[3]["y"] == 9).all()


def test_later_random_ops_move_cached_images_boxes_and_masks_alike(tmp_path):
    def rows(i):
        image, boxes = noise(40 + i, 70 - i, seed=i), [[2, 3, 12 + i, 15], [30, 20, 45, 39]]
        return {"image": image, "mask": image[..., 0] % 3, "boxes": boxes, "names": ["a", "b"]}

    first = bl.from_dataset([rows(i) for i in range(20)]).map(
        vision.Boxes("boxes", "xyxy", aligned=["names"]), vision.Mask("mask"), vision.Resize(32)
    )
    later = vision.RandomResizedCrop(16), vision.RandomFlip(), vision.Normalize(0.5, 0.5)
    cached, reads = watched_cache(first, tmp_path)
    cached[4]
    pad = {"boxes": bl.Pad(axis=0)}
    mixed, warm = (epoch(cached.map(*later), 8, pad=pad) for _ in range(2))
    assert mixed == warm == epoch(first.map(*later), 8, pad=pad)
    assert len(reads) == 20


def test_changes_to_files_ops_and_hidden_inputs_are_never_served_stale(tmp_path):
    root, gain = write_images(tmp_path / "images", [f"{i}.png" for i in range(40)]), tmp_path / "g"

    def check(size):
        data = bl.read_images(root).map(
            vision.Resize(size), lambda row: {**row, "gain": gain.read_text()}
        )
        assert epoch(data.cache(tmp_path), pad=None) == epoch(data, pad=None)

    gain.write_text("1")
    check(8)
    check(9)
    gain.write_text("2")
    check(9)
    shutil.copy(root / "0.png", root / "1.png")
    check(9)


class Labelled:
    def __init__(self, paths, labels, log):
        self.log = log
        self.samples = list(zip(paths, labels, strict=True))
        self.unused = np.random.default_rng()  # as a fixed albumentations transform has

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, row):
        path, label = self.samples[row]
        if self.log:
            self.log.write_text(self.log.read_text() + ".")
        return pathlib.Path(path).read_text(), label


@pytest.mark.parametrize("keeps_a_log", [False, True])
def test_a_change_to_any_row_of_a_dataset_object_is_noticed(tmp_path, keeps_a_log):
    def stores_after_a_check():
        data = bl.from_dataset(Labelled(map(str, paths), labels, keeps_a_log and log))
        assert list(data.cache(tmp_path / "cache")) == list(data)
        return len(os.listdir(tmp_path / "cache"))

    paths, labels = [tmp_path / f"{row}.txt" for row in range(100)], [0] * 100
    for path in [log := tmp_path / "log.txt", *paths]:
        path.write_text("old")
    assert stores_after_a_check() == stores_after_a_check() == 1
    labels[1] = 1
    assert stores_after_a_check() == 2
    paths[2].write_text("newer")
    assert stores_after_a_check() == 3


class SometimesFlipped:
    def __len__(self):
        return 50

    def __getitem__(self, row):
        return np.arange(3)[:: -1 if random.random() < 0.1 else 1]


@pytest.mark.parametrize(
    "data",
    [
        bl.from_dataset(SometimesFlipped()),
        bl.from_arrays(x=[1]).map(lambda row: {"x": np.random.rand()}),
        bl.from_arrays(x=range(9)).map(lambda row: {"x": random.random() < 0.3}),
        bl.from_arrays(x=[1]).map(lambda row, rng: row),
    ],
)
def test_random_rows_are_refused(tmp_path, data):
    random.seed(0)
    for _ in range(2):
        with pytest.raises(ValueError, match="random"):
            data.cache(tmp_path)


def test_dropped_rows_are_remembered_and_bad_rows_are_tried_again(tmp_path):
    def judge(row):
        return bl.DROP if row["x"] % 3 == 0 else {"x": row["x"], "y": 1 // int(row["x"] - 10)}

    data, reads = watched_cache(bl.from_arrays(x=np.arange(20)).map(judge), tmp_path)
    for _ in range(2):
        reads.clear()
        loader = bl.Loader(data.with_index(), 4, max_errors=1, workers=0)
        rows = [pair for batch in loader for pair in zip(batch["x"], batch["index"], strict=True)]
        assert rows == [(x, x) for x in range(20) if x % 3 and x != 10]
        assert (loader.report().dropped, [e.row for e in loader.report().errors]) == (7, [10])
    assert set(reads) == {10}
    assert data[3] is None


@pytest.mark.parametrize("pattern", ["index", "*.records"])
@pytest.mark.parametrize("harm", ["cut", "flip", "zero", "remove"])
def test_damage_in_mid_run_costs_only_time(tmp_path, pattern, harm):
    data, reads = watched_cache(squares(), tmp_path)
    expected = epoch(data)
    [path] = files(tmp_path, pattern)
    content = np.fromfile(path, np.uint8)
    if harm == "flip":
        content[:: len(content) // 37] ^= 0x40
    (content[: len(content) // 2 + 3] if harm == "cut" else content * (harm != "zero")).tofile(path)
    if harm == "remove":
        path.unlink()
    reads.clear()
    assert epoch(data) == expected
    assert reads
    reads.clear()
    assert epoch(data) == expected
    assert not reads


FILL = """
import sys, time, numpy as np, batchline as bl
def make(row):
    time.sleep(0.002)
    return {"y": np.full(20_000, row["x"])}
data = bl.from_arrays(x=np.arange(300)).map(make).cache(sys.argv[1])
for batch in bl.Loader(data.with_index(), 4, shuffle=True, seed=int(sys.argv[2]), workers=2):
    assert (batch["y"] == batch["index"][:, None]).all()
    print(flush=True)
"""


def test_processes_share_a_cache_while_others_are_killed(tmp_path):
    command = [sys.executable, "-c", FILL, str(tmp_path)]
    children = [subprocess.Popen([*command, str(s)], stdout=subprocess.PIPE) for s in range(3)]
    for child in children[:2]:
        child.stdout.readline()
        time.sleep(0.01)
        child.kill()
    for child in children:
        child.communicate()
    assert children[2].returncode == 0
    assert len(files(tmp_path, "index")) == 1
    stored = [path.stat().st_size for path in files(tmp_path, "*")]
    run_python(FILL, tmp_path, 9)
    assert [path.stat().st_size for path in files(tmp_path, "*")] == stored


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_full_disk_is_an_error_that_skips_no_row_and_harms_none(tmp_path):
    import resource

    data, reads = watched_cache(squares(), tmp_path)
    data.gather([0, 1], pad={"y": bl.Pad()})
    loader = bl.Loader(data, 10, pad={"y": bl.Pad()}, max_errors=100, workers=0)
    epoch(squares().cache(tmp_path / "compiles the kernel"))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write the cache in .* another folder"):
            list(loader)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not loader.report().errors
    reads.clear()
    assert epoch(data) == epoch(squares())
    assert 0 < len(reads) <= 80


def test_a_path_that_is_no_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write the cache"):
        squares().cache(tmp_path / "file")
    with pytest.raises(ValueError, match="local folder"):
        squares().cache("s3://bucket/cache")


@pytest.mark.frameworks
def test_torchvision_datasets_are_cached_unless_their_transforms_are_random(tmp_path):
    from torchvision import datasets
    from torchvision.transforms import v2

    root = write_images(tmp_path / "images", [f"{c}/{i}.png" for c in "ab" for i in range(9)])
    plain = datasets.ImageFolder(root, v2.PILToTensor())
    cached = bl.from_dataset(plain).cache(tmp_path)
    for row in [*range(18)] * 2:
        assert cached[row][0].equal(plain[row][0])
        assert cached[row][1] == plain[row][1]
    with pytest.raises(ValueError, match="random"):
        bl.from_dataset(datasets.ImageFolder(root, v2.RandomHorizontalFlip())).cache(tmp_path)


def test_a_change_to_a_file_that_a_field_names_is_noticed(tmp_path):
    names = [f"{i}.png" for i in range(40)]
    root = write_images(tmp_path / "images", names)
    data = bl.from_arrays(image=[*names, "missing.png"]).map(vision.Load(root=root))
    for _ in range(2):
        options = {"pad": None, "max_errors": 1}
        assert epoch(data.cache(tmp_path), **options) == epoch(data, **options)
        shutil.copy(root / "0.png", root / "1.png")


def test_rows_with_sets_are_found_again_by_other_processes(tmp_path):
    code = """
    import sys, batchline as bl
    data = bl.from_arrays(x=[1]).map(lambda row: {"tags": set("abcdefgh")}).cache(sys.argv[1])
    assert data[0]["tags"] == set("abcdefgh")
    """
    for seed in "12":
        run_python(code, tmp_path, env={**os.environ, "PYTHONHASHSEED": seed})
    assert len(os.listdir(tmp_path)) == 1


def test_a_counter_and_a_palettes_alpha_come_back(tmp_path):
    image = Image.new("P", (1, 1))
    image.putpalette([1, 2, 3, 4], "RGBA")
    data = bl.from_dataset([{"counts": collections.Counter("aab"), "icon": image}])
    row = data.cache(tmp_path)[0]
    assert row["counts"] == collections.Counter("aab")
    assert row["icon"].convert("RGBA").getpixel((0, 0)) == (1, 2, 3, 4)


@pytest.mark.parametrize("value", [np.ma.array([1, 2], mask=[0, 1]), types.MappingProxyType({})])
def test_a_value_that_would_not_come_back_is_refused(tmp_path, value):
    with pytest.raises(ValueError, match="cannot store field 'x'"):
        bl.from_arrays(i=[1]).map(lambda row: {"x": value}).cache(tmp_path)


def test_a_masked_array_that_a_function_reads_is_part_of_the_key(tmp_path):
    for hides in False, True:
        weights = np.ma.array([1, 2], mask=[False, hides])
        bl.from_arrays(i=[0]).map(lambda row, weights=weights: weights[row["i"]]).cache(tmp_path)
    assert len(os.listdir(tmp_path)) == 2


def test_a_set_of_numbers_is_stored_in_its_own_order():
    for labels in set(range(16)), {(n, 0.5) for n in range(16)}:
        writer = Writer(Types())
        assert writer.value(labels) == {"set": writer.value(list(labels))}
