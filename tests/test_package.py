import ast
import json
import pickle
import re
import sys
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


def test_the_package_is_only_python_and_declares_every_library_that_it_imports():
    package, project = Path(bl.__file__).parent, Path(__file__).parents[1] / "pyproject.toml"
    files = [f for f in package.rglob("*") if f.is_file() and "__pycache__" not in f.parts]
    assert {file.suffix for file in files} == {".py", ".typed"}
    imported = set()
    for file in (f for f in files if f.suffix == ".py" and "integrations" not in f.parts):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                imported.update(name.partition(".")[0] for name in names)
    for_users = project.read_text().partition("# What `make test` needs")[0]
    declared = {name.replace("-", "_") for name in re.findall(r'"([\w-]+)>=', for_users)}
    providers = {"PIL": "pillow", "google": "protobuf", "llvmlite": "numba"}
    needed = {providers.get(name, name) for name in imported - sys.stdlib_module_names}
    assert needed - declared == {"batchline", "torch"}  # for rows that held its tensors


def test_the_package_is_typed_and_has_what_it_exports():
    assert (Path(bl.__file__).parent / "py.typed").exists()
    assert all(hasattr(bl, name) for name in bl.__all__)


def test_drop_is_itself_after_a_pickle():
    assert pickle.loads(pickle.dumps(bl.DROP)) is bl.DROP
