"""Trainers are slow to import, so each job runs once, tries many things, and records them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from launch import torchrun


@pytest.fixture(scope="module")
def run_job(tmp_path_factory):
    """Run a script from jobs/ on some ranks, and give what each rank recorded."""

    def run(name, ranks=1, **variables):
        script, out = Path(__file__).with_name("jobs") / name, tmp_path_factory.mktemp("job")
        offline = {"HF_HUB_OFFLINE": "1", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
        folders = {"BATCHLINE_CACHE": str(out / "cache"), "KERAS_HOME": str(out / "keras")}
        with pytest.MonkeyPatch.context() as patch:
            for key, value in (offline | folders | variables).items():
                patch.setenv(key, value)
            if ranks > 1:
                torchrun(script, ranks, out, timeout=300)
            else:
                subprocess.run([sys.executable, script, out], check=True, timeout=300)
        return [json.loads((out / f"{rank}.json").read_text()) for rank in range(ranks)]

    return run
