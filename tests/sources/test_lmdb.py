import gc
import os
import pickle
import shutil
import sys

import lmdb
import numpy as np
import pytest
from lmdb_support import column_entries, entries_in, halves, write_entries
from numpy.testing import assert_array_equal
from support import checksum, run_python

import batchline as bl
from batchline import vision

COLUMNS = {"latents": "float16", "prompts": str}
WIDER = {"latents": "float32"}
LATENTS = halves(23, 4, 32, 32)
PROMPTS = ["", "naïve 猫 🐈", *(f"prompt {i}" for i in range(21))]
ENTRIES = column_entries(latents=LATENTS, prompts=PROMPTS)


@pytest.fixture
def path(tmp_path):
    return write_entries(tmp_path / "db", ENTRIES)


def damaged(tmp_path, **changes):
    entries = {key: value for key, value in {**ENTRIES, **changes}.items() if value is not None}
    return write_entries(tmp_path / "damaged", entries)


def assert_whole(data):
    batch = data.gather(slice(None))
    assert_array_equal(batch["latents"], LATENTS)
    assert batch["prompts"] == PROMPTS


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("batch_size", [1, 5, 23])
def test_rows_come_in_row_order_and_not_in_key_order(path, workers, batch_size):
    batches = list(bl.Loader(bl.read_lmdb(path, COLUMNS), batch_size, workers=workers))
    assert_array_equal(np.concatenate([b["latents"] for b in batches]), LATENTS, strict=True)
    assert [prompt for batch in batches for prompt in batch["prompts"]] == PROMPTS


def test_scalars_bytes_and_names_with_underscores(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 3, 64, 64), np.uint8)
    labels = np.arange(12) * 2**40
    path = write_entries(tmp_path, column_entries(raw_1=images, class_1_data=labels, t=["é"] * 12))
    data = bl.read_lmdb(path, {"raw_1": np.uint8, "class_1_data": "int64", "t": bytes})
    batch = data.gather([11, 2, 2])
    assert_array_equal(batch["raw_1"], images[[11, 2, 2]], strict=True)
    assert_array_equal(batch["class_1_data"], labels[[11, 2, 2]], strict=True)
    assert batch["t"] == ["é".encode()] * 3
    assert data[10]["class_1_data"] == labels[10]


@pytest.mark.parametrize("width", [16, 2048, 65_536])
def test_every_float16_is_widened_exactly(tmp_path, width):
    every = np.arange(65_536, dtype=np.uint16).view(np.float16).reshape(-1, width)
    path = write_entries(tmp_path, column_entries(latents=every))
    wide = bl.read_lmdb(path, {"latents": "float16"}, WIDER).gather(slice(None))["latents"]
    expected, is_number = every.astype(np.float32), ~np.isnan(every)
    assert_array_equal(wide, expected, strict=True)
    assert wide[is_number].tobytes() == expected[is_number].tobytes()  # the sign of zero too


@pytest.mark.parametrize("width", [0, 1, 2049])
@pytest.mark.parametrize(("stored", "wider"), [("u1", "f4"), (">f2", "f4"), (">i4", "i4")])
def test_other_casts_and_byte_orders(tmp_path, width, stored, wider):
    values = (np.arange(3 * width).reshape(3, width) % 251).astype(stored)
    data = bl.read_lmdb(
        write_entries(tmp_path, column_entries(x=values)), {"x": stored}, {"x": wider}
    )
    assert_array_equal(data.gather([0, 1, 2])["x"], values.astype(wider), strict=True)


def test_unread_arrays_can_be_padded_joined_and_mapped(path):
    data = bl.read_lmdb(path, COLUMNS, WIDER)
    padded = data.gather([3, 1], pad={"latents": bl.Pad(to=40, value=-1)})["latents"]
    assert_array_equal(padded[..., :32], LATENTS[[3, 1]])
    assert (padded[..., 32:] == -1).all()
    both = bl.concat(data, data[::-1], bl.read_lmdb(path, COLUMNS, WIDER))
    assert_array_equal(both.gather([23, 0])["latents"], LATENTS[[22, 0]])
    assert_array_equal(both.gather([47, 23, 0])["latents"], LATENTS[[1, 22, 0]])
    assert data.map(lambda row: row["latents"].max())[5] == LATENTS[5].max()


def test_batches_are_the_callers_and_outlive_the_database(path):
    data = bl.read_lmdb(path, COLUMNS)
    batch, row = data.gather([0, 1]), data[2]
    del data
    gc.collect()
    shutil.rmtree(path)
    batch["latents"][0] = row["latents"][0] = 0
    assert_array_equal(batch["latents"][1], LATENTS[1])
    assert_array_equal(row["latents"][1:], LATENTS[2, 1:])


def test_real_databases_read_as_py_lmdb_reads_them(real_data):
    folders = sorted(file.parent for file in (real_data / "lmdb").rglob("data.mdb"))
    assert len(folders) >= 2
    for folder in folders:
        expected = list(entries_in(folder).items())
        data = bl.read_lmdb(folder)
        assert [(row["key"], row["value"]) for row in data] == expected
        is_image = [value.startswith((b"\x89PNG", b"\xff\xd8")) for _, value in expected]
        assert {row["value"].shape[2] for row in data[is_image].map(vision.Decode("value"))} == {3}


@pytest.mark.parametrize("count", [0, 1, 300])
def test_any_database_is_keys_and_values(tmp_path, count):
    entries = {bytes([0, i % 256]) + b"\xff" * (i // 7): b"v" * (i * 31) for i in range(count)}
    write_entries(tmp_path, entries)
    for _ in "listed", "remembered":
        data = bl.read_lmdb(tmp_path)
        assert [(row["key"], row["value"]) for row in data] == sorted(entries.items())
        assert bl.Loader(data, 1).state_dict()


def test_keys_are_listed_again_after_a_write(tmp_path):
    assert len(bl.read_lmdb(write_entries(tmp_path, {"a": b"1"}))) == 1
    assert bl.read_lmdb(write_entries(tmp_path, {"b": b"2"}))[1] == {"key": b"b", "value": b"2"}


def test_a_single_file_and_the_data_file_itself(tmp_path, path):
    assert_whole(bl.read_lmdb(write_entries(tmp_path / "one.lmdb", ENTRIES, subdir=False), COLUMNS))
    assert_whole(bl.read_lmdb(path / "data.mdb", COLUMNS))


def test_a_read_only_folder_works_and_nothing_is_put_in_it(path):
    (path / "lock.mdb").unlink()
    (path / "data.mdb").chmod(0o444)
    path.chmod(0o555)
    assert_whole(bl.read_lmdb(path, COLUMNS))
    assert len(bl.read_lmdb(path)) == len(ENTRIES)
    assert os.listdir(path) == ["data.mdb"]
    path.chmod(0o755)


def test_sources_share_one_handle_through_any_path(path, tmp_path):
    (link := tmp_path / "link").symlink_to(path)
    first, second = bl.read_lmdb(path, COLUMNS), bl.read_lmdb(link, COLUMNS)
    assert_whole(first)
    assert_whole(second)
    del first
    gc.collect()
    assert_whole(second)
    del second
    gc.collect()
    assert len(entries_in(path)) == len(ENTRIES)  # the handle has gone with its last reader


def test_the_users_own_handle_is_used_and_may_be_closed(path, tmp_path):
    (link := tmp_path / "link").symlink_to(path)
    with lmdb.open(str(path)) as own:
        if not lmdb.__version__.startswith("1."):  # which allows a second handle
            with pytest.raises(ValueError, match=r"already open.*Pass your lmdb\.Environment"):
                bl.read_lmdb(path)
        lent, linked = bl.read_lmdb(own, COLUMNS, WIDER), bl.read_lmdb(link, COLUMNS)
        assert_whole(lent)
        assert_whole(linked)
        del lent
        gc.collect()
        assert own.begin().get(b"prompts_shape") == b"23"
    assert_whole(linked)
    with pytest.raises(ValueError, match="closed"):
        bl.read_lmdb(own)


def test_closing_ones_handle_under_running_workers_changes_nothing(path):
    expected = checksum(list(bl.Loader(bl.read_lmdb(path, COLUMNS, WIDER), 2, workers=0)))
    for _ in range(5):
        gc.collect()
        with lmdb.open(str(path)) as own:
            loader = bl.Loader(bl.read_lmdb(own, COLUMNS, WIDER), 2, workers=3)
            first = next(batches := iter(loader))
        assert checksum([first, *batches]) == expected
        loader.close()
        del loader, batches


def test_a_new_database_at_an_old_path_is_not_read_through_the_old_handle(path):
    assert_whole(old := bl.read_lmdb(path, COLUMNS))
    shutil.rmtree(path)
    write_entries(path, column_entries(prompts=["new"]))
    assert list(bl.read_lmdb(path, {"prompts": str})) == [{"prompts": "new"}]
    assert_whole(old)


@pytest.mark.parametrize("source", ["path", "lmdb.open(path)"])
def test_a_dataset_that_has_read_works_in_spawned_and_forked_children(path, tmp_path, source):
    (script := tmp_path / "script.py").write_text(f"""
import multiprocessing, sys, lmdb, batchline as bl

def show(data):
    print(data[7]["prompts"], data[7]["latents"].sum(), flush=True)

if __name__ == "__main__":
    path = sys.argv[1]
    show(data := bl.read_lmdb({source}, {{"latents": "float16", "prompts": str}}))
    for method in {{"spawn", "fork"}} & set(multiprocessing.get_all_start_methods()):
        child = multiprocessing.get_context(method).Process(target=show, args=[data])
        child.start()
        child.join()
    show(data)
""")
    code = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    lines = run_python(code, script, path).splitlines()
    assert lines == [f"prompt 5 {LATENTS[7].sum()!s}"] * (3 if sys.platform == "win32" else 4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_children_forked_in_the_middle_of_reads_can_read_and_exit(path):
    code = """
        import os, signal, sys, threading, batchline as bl
        data = bl.read_lmdb(sys.argv[1], {"prompts": str})
        done = threading.Event()

        def read(data):
            while not done.is_set():
                data.gather(list(range(23)) * 20)

        data[0]
        threading.Thread(target=read, args=[bl.read_lmdb(sys.argv[1], {"prompts": str})]).start()
        for _ in range(10):
            if not os.fork():
                signal.alarm(10)
                print(data[7]["prompts"], flush=True)
                sys.exit()
            print(os.wait()[1], flush=True)
        done.set()
    """
    assert run_python(code, path).splitlines() == ["prompt 5", "0"] * 10


def test_a_pickle_holds_no_handle_and_no_rows(path):
    assert_whole(data := bl.read_lmdb(path, COLUMNS))
    pickled = pickle.dumps(data)
    assert len(pickled) < 2000
    assert_whole(pickle.loads(pickled))


@pytest.mark.parametrize("columns", [COLUMNS, None])
def test_a_state_follows_a_moved_database_and_refuses_other_rows(path, tmp_path, columns):
    def loader(path):
        return bl.Loader(bl.read_lmdb(path, columns), 4, shuffle=True, workers=0)

    next(batches := iter(first := loader(path)))
    moved = loader(shutil.copytree(path, tmp_path / "moved"))
    moved.load_state_dict(state := first.state_dict())
    assert checksum(list(moved)) == checksum(list(batches))
    other = write_entries(tmp_path / "other", column_entries(latents=-LATENTS, prompts=PROMPTS))
    with pytest.raises(ValueError, match="dataset"):
        loader(other).load_state_dict(state)


@pytest.mark.parametrize(("columns", "field"), [(COLUMNS, "prompts"), (None, "value")])
def test_a_stored_filter_notices_an_edit_of_one_row(path, columns, field):
    def count():
        data = bl.read_lmdb(path, columns)
        return len(data.filter(lambda row: row[field] in ("prompt !", b"prompt !"), key="marked"))

    assert count() == 0
    gc.collect()
    write_entries(path, {"prompts_5_data": b"prompt !"})
    assert count() == 1


def test_a_write_by_another_process_during_a_read_is_an_error(path):
    database = bl.read_lmdb(path, COLUMNS).node._database
    code = """
        import lmdb, sys
        with lmdb.open(sys.argv[1]).begin(write=True) as writer:
            writer.put(b"more", b"")
    """
    with pytest.raises(bl.DataError, match="written to while"), database.transaction():
        run_python(code, path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"latents_shape": None}, r"(?s)'latents_shape' is missing.*interrupted"),
        ({"prompts_shape": b"22"}, "latents_shape says 23, prompts_shape says 22"),
        ({"latents_shape": b"(23, 4)"}, "'latents_shape' must hold sizes"),
        ({"latents_shape": b""}, "'latents_shape' must hold sizes"),
        ({"latents_shape": b"23 4 99999 99999"}, "'latents_0_data' holds 8,192 bytes"),
        ({"latents_shape": b"99999999999 4"}, "'latents_shape' counts 99,999,999,999 rows"),
    ],
)
def test_a_bad_shape_key_is_named_at_once(tmp_path, changes, message):
    with pytest.raises(bl.DataError, match=message) as caught:
        bl.read_lmdb(path := damaged(tmp_path, **changes), COLUMNS)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"latents": "float32"}, r"'latents_0_data' holds 8,192 bytes, but float32 .* 16,384"),
        ({"latents": str}, "'latents_shape' .* not text"),
        ({"latent": "float16"}, r"(?s)'latent_shape' is missing.*column's name"),
    ],
)
def test_a_wrong_dtype_or_name_is_named_at_once(path, columns, message):
    with pytest.raises(bl.DataError, match=message) as caught:
        bl.read_lmdb(path, columns)
    assert caught.value.file == str(path)


@pytest.mark.parametrize("row", [0, 12])
@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("latents", None, "is missing"),
        ("prompts", None, "is missing"),
        ("latents", bytes(8190), "holds 8,190 bytes"),
        ("prompts", b"caf\xe9", "is not UTF-8"),
    ],
    ids=["no array", "no text", "short array", "latin-1"],
)
def test_a_bad_row_is_named_and_can_be_skipped(tmp_path, row, column, value, cause):
    key = f"{column}_{row}_data"
    data = bl.read_lmdb(path := damaged(tmp_path, **{key: value}), COLUMNS, WIDER)
    with pytest.raises(bl.DataError, match=f"'{key}' {cause}") as caught:
        list(bl.Loader(data, 5))
    assert (caught.value.file, caught.value.row) == (str(path), row)
    kept = np.concatenate([batch["latents"] for batch in bl.Loader(data, 5, max_errors=1)])
    assert_array_equal(kept, np.delete(LATENTS, row, 0))


def test_arrays_that_are_selected_away_are_never_read(tmp_path):
    data = bl.read_lmdb(damaged(tmp_path, latents_3_data=None), COLUMNS)
    assert data.select("prompts").gather(slice(None)) == {"prompts": PROMPTS}


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
@pytest.mark.parametrize("columns", [COLUMNS, None])
def test_a_cut_file_is_an_error_and_not_a_crash(path, share, columns):
    os.truncate(path / "data.mdb", int((path / "data.mdb").stat().st_size * share))
    with pytest.raises(bl.DataError, match=r"cut short|cannot open") as caught:
        bl.read_lmdb(path, columns)
    assert caught.value.file == str(path)


def test_paths_that_hold_no_database_are_refused(tmp_path):
    for path in tmp_path, tmp_path / "nothing":
        with pytest.raises(ValueError, match="does not exist"):
            bl.read_lmdb(path)
    assert not os.listdir(tmp_path)
    (tmp_path / "notes.txt").write_text("text " * 5000)
    with pytest.raises(bl.DataError, match="not an LMDB file"):
        bl.read_lmdb(tmp_path / "notes.txt")


@pytest.mark.parametrize(
    ("columns", "cast", "message"),
    [
        (["latents"], None, "a dtype for each name"),
        ({}, None, "a dtype for each name"),
        ({"latents": "half-float"}, None, "dtype of numbers"),
        ({"latents": object}, None, "dtype of numbers"),
        (COLUMNS, {"latents": "int8"}, "only widens"),
        (COLUMNS, {"prompts": "float32"}, "only widens"),
        (COLUMNS, {"images": "float32"}, "no field 'images'"),
        (None, WIDER, "cast needs columns"),
    ],
)
def test_bad_arguments_are_refused(path, columns, cast, message):
    with pytest.raises(ValueError, match=message):
        bl.read_lmdb(path, columns, cast)


@pytest.fixture
def deep(tmp_path):
    """Three levels of pages, written in three transactions, with values that overflow."""
    rng, name = np.random.default_rng(0), "é" * 100
    values = [rng.bytes(size) for size in rng.choice([0, 1, 9, 500, 2100, 9000], 1500)]
    with lmdb.open(str(tmp_path / "deep"), map_size=1 << 26) as database:
        for part in np.array_split(rng.permutation(len(values)), 3):
            with database.begin(write=True) as writing:
                writing.put(f"{name}_shape".encode(), b"%d" % len(values))
                for row in part:
                    writing.put(f"{name}_{row}_data".encode(), values[row])
        assert database.stat()["depth"] > 2
    return tmp_path / "deep", name, values


def test_a_kernel_finds_what_py_lmdb_wrote(deep, monkeypatch):
    path, name, values = deep
    monkeypatch.setattr("batchline.sources.lmdb.columnar._values", None)
    assert bl.read_lmdb(path, {name: bytes}).gather(slice(None))[name] == values


def test_the_kernel_stays_within_a_damaged_file(deep):
    from batchline.sources.lmdb.tree import find

    path, name, values = deep
    whole, rng = np.fromfile(path / "data.mdb", np.uint8), np.random.default_rng(0)
    prefix, outcomes = np.frombuffer(f"{name}_".encode(), np.uint8), set()
    for _ in range(30):
        file = whole[: rng.choice([len(whole), rng.integers(4096, len(whole))])].copy()
        pages = rng.integers(len(file) // 4096, size=200) * 4096
        file[pages + rng.choice([*range(8, 40), *range(3700, 4096)], 200)] = rng.integers(256)
        file.flags.writeable = False
        for rows in rng.integers(len(values), size=(50, 1)):
            is_found, [start], [size] = find(file, 3, prefix, rows)
            assert not is_found or 0 <= start <= start + size <= len(file)
            outcomes.add(is_found)
    assert outcomes == {True, False}
