"""Each example, run as a user would run it, for a few steps."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from launch import torchrun
from PIL import Image
from support import write_images

pytestmark = pytest.mark.frameworks

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def offline_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=300)


def accuracy(output):
    return float(re.findall(r"accuracy (\d\.\d+)", output)[-1])


def test_the_gan_trains_on_a_named_folder_and_draws_faces(tmp_path):
    folder = write_images(tmp_path / "faces", [f"{number}.jpg" for number in range(40)])
    assert re.search(r"step 3: critic \d", run("torch_gan.py", folder, "--steps=3"))
    with Image.open("faces.png") as sheet:
        assert sheet.size == (512, 512)


@pytest.mark.parametrize("framework", ["accelerate", "jax", "keras"])
def test_a_classifier_learns(framework):
    assert accuracy(run(f"{framework}_classifier.py", "--epochs=3")) > 0.8


@pytest.mark.parametrize("trainer", ["lightning", "transformers"])
def test_a_classifier_learns_over_two_runs(trainer):
    run(f"{trainer}_classifier.py", "--epochs=1")
    assert accuracy(run(f"{trainer}_classifier.py", "--epochs=2")) > 0.8


def test_the_torchrun_job_goes_on_with_fewer_ranks_as_if_unbroken():
    def losses(ranks, *arguments):
        output = torchrun(EXAMPLES / "torchrun_resume.py", ranks, *arguments)
        return {int(step): float(loss) for step, loss in re.findall(r"(\d+): loss (.+)", output)}

    unbroken = losses(1, "--steps=30", "--checkpoint=unbroken.pt")
    assert list(losses(2, "--steps=23")) == [10, 20, 23]  # an epoch is 20 steps
    assert losses(1, "--steps=30") == {30: pytest.approx(unbroken[30], rel=1e-3)}
