"""The paths that macOS and Windows take, run without what those lack. It is no run on them."""

import os

import numpy as np
import pytest
from support import checksum, run_python, write_images

import batchline as bl

LACKING = {
    "darwin": "sched_getaffinity",
    "win32": "sched_getaffinity pread preadv O_CLOEXEC sysconf register_at_fork",
}
# Other libraries are imported first, and go on knowing that this is Linux.
PRETEND = """
    import importlib, os, pkgutil, sys, types
    import batchline
    platform, *lacking = sys.argv[2:]
    stand_ins = {module: types.ModuleType(module.__name__) for module in (os, sys)}
    for module, stand_in in stand_ins.items():
        vars(stand_in).update({k: v for k, v in vars(module).items() if k not in lacking})
    stand_ins[sys].platform = platform
    stand_ins[os].name = "nt" if platform == "win32" else "posix"
    for found in pkgutil.walk_packages(batchline.__path__, "batchline."):
        if not {"__main__", "integrations", "ray", "cluster"} & set(found.name.split(".")):
            ours = vars(importlib.import_module(found.name))
            ours.update({m.__name__: stand_ins[m] for m in stand_ins if m.__name__ in ours})
    sys.modules["resource"] = sys.modules["batchline.storage.linux"] = None
    if platform == "win32":
        sys.modules["batchline.storage.posix"] = None
        batchline.vision.libjpeg._library = lambda: None
    from test_portable import epochs
    print(epochs(sys.argv[1]))
"""


def epochs(folder):
    images = bl.read_images(f"{folder}/images").map(bl.vision.RandomResizedCrop(8))
    lines = bl.read_lines(f"{folder}/lines.txt").cache(f"{folder}/rows-{os.getpid()}")
    sums = []
    for data in images, lines, bl.read_lmdb(f"{folder}/lmdb", {"x": "int64"}):
        for executor in "auto", "processes" if data is lines else "threads":
            with bl.Loader(data, 10, shuffle=True, executor=executor) as loader:
                sums.append(checksum(list(loader)))
    return sums


@pytest.mark.parametrize("platform", LACKING)
def test_batches_are_the_same_without_what_only_linux_has(platform, tmp_path, request):
    write_images(tmp_path / "images", [f"{n % 2}/{n}.jpg" for n in range(20)])
    (tmp_path / "lines.txt").write_text("".join(f"line {n}\n" for n in range(20)))
    bl.write_lmdb(tmp_path / "lmdb", bl.from_arrays(x=np.arange(20)))
    arguments = tmp_path, platform, *LACKING[platform].split()
    assert run_python(PRETEND, *arguments, cwd=request.path.parent) == f"{epochs(tmp_path)}\n"
