import datetime
import decimal
import io
import json
import pickle
import shutil
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import checksum, encoded, noise

import batchline as bl
from batchline import vision
from batchline.order import Blocks
from batchline.sources.parquet.files import File


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def rows_of(data, batch_size=7, **options):
    loader = bl.Loader(data, batch_size, collate=list, workers=0, **options)
    return [plain(row) for batch in loader for row in batch]


def write(path, group_rows=None, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=group_rows)
    return path


def large(path, groups=50):
    """Row groups of 100 rows and 100 KB each."""
    ids = np.arange(100 * groups)
    return write(path, 100, id=ids, text=[f"{i:05}" * 200 for i in ids])


def require_an_epoch(loader):
    seen = []
    for batch in loader:
        assert batch["text"] == [f"{i:05}" * 200 for i in batch["id"]]
        seen += batch["id"].tolist()
    assert sorted(seen) == list(range(len(loader.dataset)))
    return seen


@pytest.fixture
def decodes(monkeypatch):
    """The row groups that pyarrow is asked for."""
    asked, read = [], File.read
    monkeypatch.setattr(File, "read", lambda *args: (asked.append(args[1]), read(*args))[1])
    return asked


def unpacked_files(cache_folder):
    return list(cache_folder.glob("unpacked-*/[0-9a-f]*"))


def test_real_files_read_as_pyarrow_reads_them(real_data):
    paths = list((real_data / "parquet").glob("*.parquet"))
    assert paths
    for path in paths:
        expected, data = pq.read_table(path).to_pylist(), bl.read_parquet(path)
        assert rows_of(data) == [plain(row) for row in data] == expected
        for row in rows_of(data.with_index(), shuffle=True):
            assert row == {**expected[row["index"]], "index": row["index"]}


LEAVES = [
    (pa.int8(), st.integers(-128, 127)),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.float32(), st.floats(allow_nan=False, width=32)),
    (pa.bool_(), st.booleans()),
    (pa.string(), st.text(max_size=4)),
    (pa.large_binary(), st.binary(max_size=4)),
    (pa.binary(2), st.binary(min_size=2, max_size=2)),
    (pa.null(), st.none()),
    (pa.date32(), st.dates()),
    (pa.timestamp("us"), st.datetimes()),
    (pa.decimal128(5, 2), st.just(decimal.Decimal("1.25"))),
    (pa.dictionary(pa.int32(), pa.string()), st.sampled_from(["a", "bc"])),
]


def nest(child):
    kind, values = child[0], st.none() | child[1]
    lists, items = st.lists(values, max_size=3), st.tuples(st.text(max_size=2), values)
    struct = pa.struct([("a", kind), ("b", pa.int16())])
    return st.sampled_from(
        [
            (pa.list_(kind), lists),
            (pa.large_list(kind), lists),
            (struct, st.fixed_dictionaries({"a": values, "b": st.just(3)})),
            (pa.map_(pa.string(), kind), st.lists(items, max_size=2)),
        ]
    )


@given(st.recursive(st.sampled_from(LEAVES), lambda c: c.flatmap(nest), max_leaves=4), st.data())
def test_any_nesting_with_nulls_reads_as_pyarrow_reads_it(tmp_path_factory, column, draw):
    values = draw.draw(st.lists(st.none() | column[1], min_size=1, max_size=12))
    path = write(tmp_path_factory.mktemp("t") / "a.parquet", 5, v=pa.array(values, column[0]))
    expected, data = pq.read_table(path).to_pylist(), bl.read_parquet(path)
    assert rows_of(data, 3) == expected
    assert rows_of(data[::-1]) == expected[::-1]


def test_rarer_types(tmp_path):
    can_write_views = int(pa.__version__.split(".")[0]) >= 21
    path = write(
        tmp_path / "a.parquet",
        half=np.array([1, 2.5], np.float16),
        view=pa.array(["a" * 20, None], pa.string_view() if can_write_views else pa.string()),
        id=pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
        when=pa.array([datetime.datetime(2020, 1, 1), None], pa.timestamp("ms", "UTC")),
        pairs=pa.array([["a", None], ["b", "c"]], pa.list_(pa.string(), 2)),
        holes=pa.array([[1, None], [2, 3]], pa.list_(pa.int8(), 2)),
        **{"a.b": [1, 2]},
    )
    assert rows_of(bl.read_parquet(path)) == pq.read_table(path).to_pylist()


def test_numbers_and_lists_of_them_are_arrays_of_the_stored_dtype(tmp_path):
    path = write(
        tmp_path / "a.parquet",
        score=np.array([0.1, 0.2]),
        embedding=pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())),
        ids=pa.array([[5], []], pa.list_(pa.int16())),
        boxes=pa.array([[], [[1, 2, 3, 4]]], pa.list_(pa.list_(pa.float32(), 4))),
    )
    batch = bl.read_parquet(path).gather([1, 0], {"ids": bl.Pad(), "boxes": bl.Pad(axis=0)})
    expected = {
        "score": np.array([0.2, 0.1]),
        "embedding": np.array([[3, 4], [1, 2]], np.float32),
        "ids": np.array([[0], [5]], np.int16),
        "boxes": np.array([[[1, 2, 3, 4]], [[0, 0, 0, 0]]], np.float32),
    }
    assert checksum(batch) == checksum(expected)


def test_a_null_among_numbers_is_named_and_never_becomes_a_number(tmp_path):
    data = bl.read_parquet(write(tmp_path / "a.parquet", x=[2**60 + 1, None, 3]))
    assert data.gather([0, 2])["x"].tolist() == [2**60 + 1, 3]
    with pytest.raises(bl.DataError, match=r"a\.parquet, row 1: .* is None"):
        data.gather([0, 1, 2])


def test_files_are_joined_under_types_that_hold_them_all(tmp_path):
    write(tmp_path / "0.parquet", x=np.array([1], np.int32), note=[None])
    write(tmp_path / "1.PARQUET", x=np.array([], np.int32), note=pa.array([], pa.string()))
    write(tmp_path / "2.parquet", note=["a"], x=[2**40])
    (tmp_path / "_SUCCESS").touch()
    assert rows_of(bl.read_parquet(tmp_path)) == [{"x": 1, "note": None}, {"x": 2**40, "note": "a"}]
    assert list(bl.read_parquet(tmp_path, ["note", "x"])[0]) == ["note", "x"]
    assert not len(bl.read_parquet(tmp_path / "1.PARQUET"))
    with pytest.raises(KeyError, match="no column 'y'"):
        bl.read_parquet(tmp_path, ["y"])
    write(tmp_path / "3.parquet", x=["one"])
    with pytest.raises(ValueError, match=r"3\.parquet has the columns 'x', but"):
        bl.read_parquet(tmp_path)
    with pytest.raises(ValueError, match=r"'x' is string in .*3\.parquet"):
        bl.read_parquet(tmp_path, ["x"])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("shuffle", [False, Blocks(30), Blocks(100), Blocks(250), Blocks(100, 3)])
def test_local_orders_decode_each_group_once_in_place(
    tmp_path, cache_folder, decodes, shuffle, workers
):
    data = bl.read_parquet(large(tmp_path / "a.parquet"), window_mb=1)
    options = {"shuffle": shuffle, "workers": workers, "executor": "threads", "prefetch": workers}
    with bl.Loader(data, 32, **options) as loader:
        require_an_epoch(loader)
    assert set(decodes) == set(range(50))
    assert len(decodes) <= (50 if workers == 0 else 56)  # workers start on the next epoch
    assert not unpacked_files(cache_folder)


@pytest.mark.parametrize("shuffle", [False, True, Blocks(200)])
def test_memory_stays_within_the_window(tmp_path, shuffle):
    data = bl.read_parquet(large(tmp_path / "a.parquet"), window_mb=1)
    before = pa.total_allocated_bytes()
    loader = bl.Loader(data, 16, shuffle=shuffle, rank=1, world_size=4, workers=0, prefetch=0)
    assert max(pa.total_allocated_bytes() - before for _ in loader) < 1.2 * 2**20


def test_a_sparse_sweep_lets_each_group_go(tmp_path, monkeypatch):
    data = bl.read_parquet(large(tmp_path / "a.parquet"), window_mb=1)
    held, read = [pa.total_allocated_bytes()], File.read
    monkeypatch.setattr(
        File, "read", lambda *args: (held.append(pa.total_allocated_bytes()), read(*args))[1]
    )
    assert data.gather(slice(None, None, 100))["id"].tolist() == list(range(0, 5000, 100))
    assert max(held) - held[0] < 1.2 * 2**20


@pytest.mark.parametrize("batch_size", [1, 64])
def test_a_full_shuffle_is_uniform_and_unpacks_each_group_once(tmp_path, decodes, batch_size):
    data = bl.read_parquet(large(tmp_path / "a.parquet", 20), window_mb=1)
    in_memory = bl.from_arrays(id=np.arange(2000))
    loader = bl.Loader(data, batch_size, shuffle=True, workers=0)
    [expected] = bl.Loader(in_memory, 2000, shuffle=True, workers=0)
    assert require_an_epoch(loader) == expected["id"].tolist()
    assert len(decodes) <= 40
    decodes.clear()
    require_an_epoch(bl.Loader(pickle.loads(pickle.dumps(data)), 64, shuffle=True, workers=0))
    assert not decodes


def test_a_full_shuffle_of_what_fits_the_window_is_unpacked_only_if_it_can_be(
    tmp_path, cache_folder, monkeypatch
):
    path = large(tmp_path / "a.parquet", 20)
    before = pa.total_allocated_bytes()
    require_an_epoch(
        loader := bl.Loader(bl.read_parquet(path, window_mb=4), 64, shuffle=True, workers=0)
    )
    assert len(next(iter(loader))["id"]) == 64
    assert pa.total_allocated_bytes() - before < 2**19
    assert unpacked_files(cache_folder)
    monkeypatch.setenv("BATCHLINE_CACHE", str(path))
    require_an_epoch(bl.Loader(bl.read_parquet(path, window_mb=4), 64, shuffle=True, workers=0))


def test_small_groups_share_unpacked_files_and_one_can_be_damaged_alone(tmp_path, cache_folder):
    ids = np.arange(2000)
    path = write(tmp_path / "a.parquet", 10, id=ids, text=["x" * 1000] * 2000)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(7).column(1).dictionary_page_offset)
        file.write(b"\xff" * 20)
    for _ in range(2):
        data = bl.read_parquet(path, window_mb=1)
        loader = bl.Loader(data, 100, shuffle=True, workers=0, max_errors=10)
        seen = np.concatenate([batch["id"] for batch in loader])
        assert sorted(seen) == [*range(70), *range(80, 2000)]
        assert all("row group 7 is damaged" in error.cause for error in loader.report().errors)
    assert 0 < len(unpacked_files(cache_folder)) < 200  # the number of row groups


def test_processes_give_the_same_batches(tmp_path):
    data = bl.read_parquet(large(tmp_path / "a.parquet", 20), window_mb=1)
    with bl.Loader(data, 64, shuffle=True, workers=2, executor="processes") as loader:
        assert checksum(list(loader)) == checksum(
            list(bl.Loader(data, 64, shuffle=True, workers=0))
        )


def test_unpacked_groups_that_are_lost_or_damaged_are_made_again(tmp_path, cache_folder):
    data = bl.read_parquet(large(tmp_path / "a.parquet", 20), window_mb=1)
    require_an_epoch(loader := bl.Loader(data, 64, shuffle=True, workers=0))
    gone, cut, zeroed, junk, *_ = unpacked_files(cache_folder)
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:5000])
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    junk.write_bytes(junk.read_bytes()[-1212:].rjust(junk.stat().st_size, b"\xff"))
    require_an_epoch(loader)


def test_a_shuffle_past_the_cache_limit_is_right_and_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHLINE_CACHE_LIMIT", "500K")
    data = bl.read_parquet(large(tmp_path / "a.parquet", 14), window_mb=1)
    with pytest.warns(UserWarning, match="Blocks"):
        require_an_epoch(bl.Loader(data, 400, shuffle=True, workers=0))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_damaged_row_group_names_file_and_row_and_can_be_skipped(tmp_path, decodes, shuffle):
    large(tmp_path / "a.parquet", 10)
    path = large(tmp_path / "b.parquet", 10)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(3).column(1).dictionary_page_offset)
        file.write(b"\xff" * 100)
    data = bl.read_parquet(tmp_path, window_mb=1)
    with pytest.raises(bl.DataError, match=r"b\.parquet, row 3\d\d: row group 3 is damaged"):
        list(bl.Loader(data, 64, shuffle=shuffle, workers=0))
    loader = bl.Loader(data, 64, shuffle=shuffle, workers=0, max_errors=100)
    assert sum(len(batch["id"]) for batch in loader) == 1900
    assert sorted(error.row for error in loader.report().errors) == list(range(300, 400))
    assert len(decodes) < 100


@pytest.mark.parametrize("keep", [0, 3, 1000, -1])
def test_a_cut_file_is_named(tmp_path, keep):
    path = large(tmp_path / "a.parquet", 2)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(bl.DataError, match=r"a\.parquet: it is not a whole Parquet file"):
        bl.read_parquet(path)


def test_a_state_fits_a_copy_but_not_other_rows(tmp_path):
    data = bl.read_parquet(path := write(tmp_path / "a.parquet", x=[1, 2]))
    state = bl.Loader(data, 1).state_dict()
    bl.Loader(bl.read_parquet(shutil.copy(path, tmp_path / "b")), 1).load_state_dict(state)
    write(path, x=[1, 3])
    with pytest.raises(ValueError, match="another run"):
        bl.Loader(bl.read_parquet(path), 1).load_state_dict(state)
    with pytest.raises(bl.DataError, match="changed"):
        data[0]


def test_remote_files_are_read_in_place(tmp_path, cache_folder):
    path = large(tmp_path / "a.parquet", 3)
    require_an_epoch(bl.Loader(bl.read_parquet(path.as_uri()), 64, workers=0))
    assert not unpacked_files(cache_folder)


@pytest.mark.parametrize("has_features", [True, False])
def test_image_structs_are_lazy_images_and_audio_is_not(tmp_path, has_features):
    pixels = [noise(8, 9, seed=seed) for seed in range(2)]
    (beside := tmp_path / "beside.png").write_bytes(encoded(pixels[1]))
    images = [{"bytes": encoded(pixels[0]), "path": None}, {"bytes": None, "path": str(beside)}]
    images += [None, {"bytes": b"junk", "path": "x.png"}]
    sound = {"bytes": b"RIFF", "path": "a.wav"}
    table = pa.table({"image": images, "sound": [sound] * 4})
    features = {"image": {"_type": "Image"}, "sound": {"_type": "Audio"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if has_features else {}
    pq.write_table(table.replace_schema_metadata(metadata), path := tmp_path / "a.parquet")
    data = bl.read_parquet(path)
    np.testing.assert_array_equal(data.gather([0, 1])["image"], pixels)
    assert data[2] == {"image": None, "sound": sound}
    assert data.select("sound")[3] == {"sound": sound}
    assert data.map(vision.Resize((4, 4)))[0]["image"].shape == (4, 4, 3)
    with pytest.raises(bl.DataError, match=r"a\.parquet, row 3"):
        data[3]


@pytest.mark.frameworks
def test_photos_saved_by_hugging_face_datasets(tmp_path, real_data):
    import datasets

    jpegs = [path.read_bytes() for path in sorted((real_data / "faces").iterdir())[:20]]
    columns = {"image": [{"bytes": data, "path": None} for data in jpegs], "label": [0, 1] * 10}
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"])
    )
    datasets.Dataset.from_dict(columns, features).to_parquet(path := tmp_path / "a.parquet")
    batch = bl.read_parquet(path).gather(range(20))
    np.testing.assert_array_equal(batch["image"], [Image.open(io.BytesIO(data)) for data in jpegs])
    assert batch["label"].tolist() == columns["label"]


def test_a_cache_notices_an_edit_to_an_image_that_is_named_by_its_path(tmp_path):
    files = [tmp_path / f"{index}.png" for index in range(40)]
    for file in files:
        file.write_bytes(encoded(noise(4, 4)))
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    images = pa.array([{"bytes": None, "path": str(file)} for file in files], kind)
    path = write(tmp_path / "images.parquet", 16, image=images)
    assert bl.read_parquet(path).cache(tmp_path / "cache")[17]["image"].shape == (4, 4, 3)
    files[17].write_bytes(encoded(noise(5, 5)))
    assert bl.read_parquet(path).cache(tmp_path / "cache")[17]["image"].shape == (5, 5, 3)


def test_one_long_prompt_in_every_row_is_no_excess(tmp_path):
    prompts = pa.DictionaryArray.from_arrays(np.zeros(70_000, np.int32), ["be kind. " * 230])
    pq.write_table(pa.table({"system": prompts}), tmp_path / "a.parquet", store_schema=False)
    assert bl.read_parquet(tmp_path / "a.parquet")[69_999] == {"system": "be kind. " * 230}
