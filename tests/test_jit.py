import os
import shutil
from pathlib import Path

import pytest
from support import run_python

import batchline as bl

KERNEL = """
from batchline.jit import kernel
from batchline.step import STEP

@kernel
def stepped(x):
    return x + STEP
"""
CALL = """
    from batchline.stepping import stepped
    print(stepped(1), stepped(0.5), sum(stepped.stats.cache_hits.values()))
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the package, with a kernel that takes a number from another module."""
    folder = tmp_path / "batchline"
    shutil.copytree(Path(bl.__file__).parent, folder, ignore=lambda *_: ["__pycache__"])
    (folder / "stepping.py").write_text(KERNEL)
    (folder / "step.py").write_text("STEP = 1")
    return folder


def test_stored_kernels_are_used_unless_they_are_damaged_or_their_sources_have_changed(install):
    def results_and_hits():
        variables = {"PYTHONPATH": str(install.parent), "NUMBA_CACHE_DIR": str(install / "kernels")}
        return run_python(CALL, env=os.environ | variables).split()

    assert results_and_hits() == ["2", "1.5", "0"]
    damaged, _ = install.rglob("*.nbc")
    damaged.write_bytes(damaged.read_bytes()[:-100] + bytes(100))
    assert results_and_hits() == ["2", "1.5", "1"]
    (install / "step.py").write_text("STEP = 10")
    assert results_and_hits() == ["11", "10.5", "0"]


def test_a_disabled_compiler_is_named_and_makes_no_row_bad():
    code = """
        import numpy as np, batchline as bl
        data = bl.from_arrays(image=np.zeros((2, 9, 9, 3), "B")).map(bl.vision.Resize(4))
        list(bl.Loader(data, 2, max_errors=9))
    """
    with pytest.raises(AssertionError, match="Unset NUMBA_DISABLE_JIT"):
        run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})


def test_a_child_forked_while_a_thread_compiles_can_compile():
    code = """
        import os, signal, threading, time, numba
        from numba.core.compiler_lock import global_compiler_lock
        import batchline.jit

        def compile_slowly():
            with global_compiler_lock:
                has_begun.set()
                time.sleep(0.5)

        has_begun = threading.Event()
        threading.Thread(target=compile_slowly).start()
        has_begun.wait()
        if not os.fork():
            signal.alarm(20)
            os._exit(numba.njit(lambda: 0)())
        assert os.wait()[1] == 0
    """
    run_python(code)
