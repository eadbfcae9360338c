import json
import pickle
from pathlib import Path

from support import run_python, write_images

import batchline as bl

NEW_PACKAGES = """
    import json, sys
    import numpy
    before = set(sys.modules)
    import batchline as bl
    {}
    new = {{name.partition(".")[0] for name in set(sys.modules) - before}}
    print(json.dumps(sorted(new - set(sys.stdlib_module_names))))
"""


def imported_by(code, *arguments):
    names = json.loads(run_python(NEW_PACKAGES.format(code), *arguments))
    return {name for name in names if not name.startswith("_")}


def test_importing_needs_nothing_but_numpy():
    assert imported_by("") <= {"batchline", "numpy"}


def test_loading_a_jpeg_imports_no_framework(tmp_path):
    write_images(tmp_path, ["a.jpg"])
    packages = imported_by("list(bl.Loader(bl.read_images(sys.argv[1]), 1))", tmp_path)
    assert "numba" in packages
    assert not packages & {"torch", "jax", "tensorflow", "keras", "paddle", "ray", "cv2"}


def test_the_package_is_typed_and_has_what_it_exports():
    assert (Path(bl.__file__).parent / "py.typed").exists()
    assert all(hasattr(bl, name) for name in bl.__all__)


def test_drop_is_itself_after_a_pickle():
    assert pickle.loads(pickle.dumps(bl.DROP)) is bl.DROP
