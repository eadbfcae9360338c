"""Saved runs and stored files mean what they did when golden.json was written.

If one of these fails, the change would alter users' runs. Undo it, or version the format.
"""

import json
import os
import re
from pathlib import Path

import lmdb
import pytest
from guarantees import golden
from guarantees.golden import PINNED
from support import checksum, run_python

import batchline as bl
from batchline import vision


def pinned(prefix):
    return {key.removeprefix(prefix): v for key, v in PINNED.items() if key.startswith(prefix)}


@pytest.mark.parametrize("length", golden.LENGTHS)
@pytest.mark.parametrize("order", golden.ORDERS)
def test_a_saved_state_is_followed_by_the_same_rows_and_draws(order, length):
    saved = PINNED[f"{order} of {length}"]
    loader = golden.ordered(order, length)
    loader.load_state_dict(json.loads(saved["state"]))
    assert golden.following(loader) == saved["then"]
    assert golden.run(order, length) == saved


@pytest.mark.parametrize("op", golden.OPS, ids=lambda op: type(op).__name__)
def test_a_random_op_makes_the_same_draws(op):
    assert golden.effect(op) == pytest.approx(PINNED[type(op).__name__], abs=1)


def test_every_order_and_random_op_is_pinned():
    assert set(bl.order.__all__) - {"Order"} <= golden.ORDERS.keys()
    assert {name for name in vision.__all__ if name.startswith("Rand")} <= PINNED.keys()


def test_splits_and_the_seeds_of_global_generators_are_the_same():
    assert golden.other_draws() == PINNED["other draws"]


def test_a_state_knows_each_source_as_it_did(tmp_path):
    assert golden.digests(tmp_path) == pinned("digest of ")


def test_a_state_depends_on_neither_the_hash_seed_nor_the_names_of_our_classes(tmp_path):
    code = """
        import json, pathlib, sys
        from guarantees import golden
        golden.sources(pathlib.Path(sys.argv[1]))  # for the modules that this imports
        for name, module in list(sys.modules.items()):
            for kind in vars(module).values() if name.startswith("batchline.") else ():
                if isinstance(kind, type) and kind.__module__ == name:
                    kind.__name__ = kind.__qualname__ = kind.__name__ + "Renamed"
        (folder := pathlib.Path(sys.argv[1], "again")).mkdir()
        print(json.dumps(golden.digests(folder)))
        """
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = run_python(code, tmp_path, cwd=Path(__file__).parents[1], env=environment)
    assert json.loads(printed) == pinned("digest of ")


def test_indexes_hold_what_their_versions_always_have(tmp_path, cache_folder):
    golden.sources(tmp_path)
    found = golden.indexes(cache_folder)
    assert len(found) == 6
    assert found == {format: PINNED[f"index {format}"] for format in found}


def test_the_rest_of_the_cache_folder_holds_what_its_versions_always_have(tmp_path, cache_folder):
    found = golden.other_entries(tmp_path, cache_folder)
    assert found == {format: PINNED[f"entry {format}"] for format in found}


def test_every_documented_format_of_the_cache_folder_is_pinned():
    manual = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
    current = {*pinned("index "), *pinned("entry ")} - {"parquet-1"}  # which is no longer read
    assert set(re.findall(r"`([a-z-]+-\d+)`", manual)) == current


def test_a_database_is_written_and_read_as_it_was(tmp_path):
    assert golden.lmdb_entries(tmp_path / "new") == PINNED["lmdb"]
    with lmdb.open(str(tmp_path / "old")) as database, database.begin(write=True) as writing:
        for key, value in PINNED["lmdb"].items():
            writing.put(key.encode(), bytes.fromhex(value))
    data = bl.read_lmdb(tmp_path / "old", {"id": "int64", "x": "float32", "text": str})
    assert checksum(list(data)) == checksum(list(golden.table()))


def test_a_stored_cache_is_served_without_making_a_row_again(tmp_path):
    expected = checksum(list(golden.cached(tmp_path / "new")))
    data = golden.cached(tmp_path / "old")
    [folder] = (tmp_path / "old").glob("rows-1-*")
    for name, contents in PINNED["cache"].items():
        (folder / name).write_bytes(bytes.fromhex(contents))
    assert checksum(list(data)) == expected
    assert {path.name: path.read_bytes().hex() for path in folder.iterdir()} == PINNED["cache"]
