"""From a command's SOURCE to a Dataset: files in any format that we read, or `script.py:name`."""

from __future__ import annotations

import argparse
import os
import re
import runpy
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import batchline as bl
from batchline import checks, vision
from batchline.cli import formats
from batchline.errors import UsageError
from batchline.storage.patterns import matching

_SCRIPT = re.compile(r".+\.py:\w+", re.DOTALL)


@dataclass(frozen=True)
class Source:
    """An opened SOURCE.

    Attributes:
        format: One of the names in `formats`.
        files: The absolute paths or URLs of the data. A script has none.
        code: The Python expression that gives `data`, or for a script its object.
        loader: The script's Loader, if it has one. `data` is then its dataset.
        others: The files that the SOURCE also covers, but that are in another format or in none.
    """

    data: bl.Dataset
    format: str
    files: list[str]
    code: str
    loader: bl.Loader | None = None
    others: Sequence[str] = ()


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a folder, file or quoted pattern; or script.py:name for a Dataset, a Loader or a "
        "function that returns one",
    )


def is_script(text: str) -> bool:
    return bool(_SCRIPT.fullmatch(text)) and not os.path.exists(text)


def open_source(text: str) -> Source:
    if is_script(text):
        return _from_script(*text.rsplit(":", 1))
    everything = matching(text)
    format, files = formats.main_format(everything, text)
    is_folder = os.path.isdir(os.path.expanduser(text))
    if format == formats.IMAGES:
        data, code = _image_folder(text) if is_folder else _image_files(text, files, everything)
    elif format == formats.LMDB:
        data, code = _databases(files, text)
    else:
        is_whole = all(map(formats.by_name, files)) if is_folder else files == everything
        data, code = _called(formats.READERS[format], text if is_whole else _shortest(text, files))
    return Source(data, format, files, code, others=sorted(set(everything) - set(files)))


def _called(reader: Any, path: Any, **options: Any) -> tuple[bl.Dataset, str]:
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    return reader(path, **options), f"bl.{reader.__name__}({path!r}{keywords})"


def _shortest(text: str, files: list[str]) -> str | list[str]:
    """A pattern for just these files, or else their list."""
    pattern = os.path.join(text, "*")
    return pattern if os.path.isdir(text) and matching(pattern) == files else files


def _image_folder(root: str) -> tuple[bl.Dataset, str]:
    try:
        return _called(bl.read_images, root)
    except UsageError:  # images lie both at the top and in folders
        return _called(bl.read_images, root, classes=False)


def _image_files(text: str, files: list[str], everything: list[str]) -> tuple[bl.Dataset, str]:
    is_glob = "*" in text and "{" not in text and files == everything
    paths = f"sorted(glob.glob({text!r}, recursive=True))" if is_glob else repr(files)
    data = bl.from_arrays(image=files, path=files).map(vision.Load("image"))
    return data, f"bl.from_arrays(image=(p := {paths}), path=p).map(bl.vision.Load('image'))"


def _databases(files: list[str], text: str) -> tuple[bl.Dataset, str]:
    is_named = len(files) == 1 and os.path.isfile(os.path.join(text, "data.mdb"))
    paths = [text] if is_named else map(database_of, files)
    parts, codes = zip(*(_called(bl.read_lmdb, path) for path in paths), strict=True)
    return bl.concat(*parts), codes[0] if len(codes) == 1 else f"bl.concat({', '.join(codes)})"


def database_of(file: str) -> str:
    """What `read_lmdb` calls the database in this file: its folder, unless it stands alone."""
    return os.path.dirname(file) if os.path.basename(file) == "data.mdb" else file


def _from_script(path: str, name: str) -> Source:
    """Run the script as Python would, but for its `if __name__ == "__main__"` block."""
    if not os.path.isfile(path):
        raise UsageError(f"The script {path!r} does not exist.")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    arguments, sys.argv = sys.argv, [path]
    try:
        names = runpy.run_path(path)
        if name not in names:
            known = [key for key in names if isinstance(names[key], bl.Dataset | bl.Loader)]
            hint = f" It has {checks.listed(known)}." if known else ""
            raise UsageError(f"{path} defines no {name!r} when it is imported.{hint}")
        found, code = (names[name](), f"{name}()") if callable(names[name]) else (names[name], name)
    finally:
        sys.argv = arguments
    if isinstance(found, bl.Loader):
        return Source(found.dataset, formats.SCRIPT, [], code, found)
    if not isinstance(found, bl.Dataset):
        raise UsageError(f"{code} is a {type(found).__name__}, not a Dataset or a Loader.")
    return Source(found, formats.SCRIPT, [], code)
