import json

import pytest
from support import write_images

from batchline.cli import main


def benched(capsys, *arguments):
    assert main(["bench", *map(str, arguments), "--seconds", "0.1", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_an_image_folder_gets_the_usual_training_ops(tmp_path, capsys):
    root = write_images(tmp_path / "pets", ["a.jpg", "b.jpg"])
    facts = benched(capsys, root, "--workers=1", "--size=16")
    assert {"decode", "RandomResizedCrop"} <= facts["stages"].keys()
    assert sum(facts["stages"].values()) == pytest.approx(1)
    assert facts["workers"] == 1
    assert facts["memory_bytes"] > 10_000_000


@pytest.mark.parametrize("name", ["tar", "tar/sample.tgz", "tfrecord", "motion", "lmdb", "parquet"])
def test_rows_need_not_stack(real_data, capsys, name):
    assert benched(capsys, real_data / name, "--size=16")["samples_per_second"] > 0


def test_a_scripts_loader_is_timed_as_it_is_and_short_batches_count_for_less(tmp_path, capsys):
    (script := tmp_path / "train.py").write_text(
        "import time, batchline as bl\n"
        "def nap(row): time.sleep(0.01); return row\n"
        "loader = bl.Loader(bl.from_arrays(x=[1]).map(nap), 50, workers=0)\n"
    )
    facts = benched(capsys, f"{script}:loader")
    assert 0 < facts["samples_per_second"] <= 100
    assert "your function nap" in facts["advice"][0]
    assert main(["bench", f"{script}:loader", "--workers=3"]) == 2
    assert main(["bench", f"{script}:loader", "--against=torch"]) == 2


@pytest.mark.frameworks
def test_torch_is_timed_with_as_many_workers(tmp_path, capsys):
    root = write_images(tmp_path / "pets", ["a.jpg", "b.jpg"])
    facts = benched(capsys, root, "--against=torch", "--workers=1", "--size=16")
    assert facts["torch"]["workers"] == 1
    assert facts["torch"]["samples_per_second"] > 0
