import numpy as np
import pytest
from PIL import Image
from support import encoded

from batchline.cli import demo, main


@pytest.fixture(autouse=True)
def short_run(monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "_SECONDS", 0.05)
    monkeypatch.chdir(tmp_path)


def test_it_generates_images_and_saves_a_batch(capsys):
    assert main(["demo"]) == 0
    assert "images per second" in capsys.readouterr().out
    with Image.open("batchline-demo.png") as picture:
        assert picture.size == (1024, 512)


def test_the_picture_has_the_folders_true_colours(tmp_path):
    (tmp_path / "orange.png").write_bytes(encoded(np.full((9, 9, 3), (250, 120, 3), np.uint8)))
    assert main(["demo", str(tmp_path), "--out", "batch.png"]) == 0
    with Image.open("batch.png") as picture:
        assert picture.getcolors() == [(128 * 128, (250, 120, 3))]


def test_wrong_usage_and_bad_data_have_their_own_status_and_no_traceback(tmp_path, capsys):
    assert main(["demo", str(tmp_path)]) == 2
    assert "holds no images" in capsys.readouterr().err
    (tmp_path / "\x1b[31mred.jpg").write_bytes(b"junk")
    assert main(["demo", str(tmp_path)]) == 1
    assert "\\x1b[31mred.jpg, row 0" in capsys.readouterr().err
