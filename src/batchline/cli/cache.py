"""`batchline cache`: list or remove what batchline has stored, and nothing else.

The folder may hold the user's own files. So a file counts only if both its name and its folder's
are ones that batchline gives, files are removed one by one, and a folder goes only when empty.
"""

from __future__ import annotations

import argparse
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchline.cli import output
from batchline.errors import UsageError
from batchline.storage.cache_folder import cache_folder

_KEY = "[0-9a-f]{32}"
_STORED = rf"(\.partial-\w+/)?{_KEY}\.npz|\.partial-\w+/\.batchline-(lock|host)"
_KINDS = [  # a folder's name in any version of its format, its files' names, and what they hold
    (r"(tfrecord|tfrecord-features|tar|lines|csv|lmdb-keys)-\d+", _STORED, "indexes"),
    (r"(npy-)?listing-\d+", _STORED, "listings"),
    (r"filter-\d+", _STORED, "filter answers"),
    (r"unpacked-\d+", rf"{_KEY}(\.partial)?", "unpacked copies"),
    (rf"rows-\d+-{_KEY}", r"index|[0-9a-f]{16}\.records", "cached rows"),
]
_ABANDONED_SECONDS = 3600  # a partial file that is younger may still be being written


@dataclass(frozen=True)
class _Group:
    """The files that batchline made in one folder."""

    folder: Path
    holds: str
    files: dict[Path, os.stat_result]

    def summary(self) -> dict[str, Any]:
        latest = max(status.st_mtime for status in self.files.values())
        return {
            "name": self.folder.name,
            "holds": self.holds,
            "files": len(self.files),
            "bytes": sum(status.st_size for status in self.files.values()),
            "changed": time.strftime("%Y-%m-%d", time.localtime(latest)),
        }


def add_to(commands: Any) -> None:
    parser = commands.add_parser("cache", help="list or remove what batchline has stored")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, run, purpose in [
        ("list", _list, "show what is stored, and its size"),
        ("clear", _clear, "remove it; other files in the folder stay"),
    ]:
        action = actions.add_parser(name, help=purpose, description=purpose)
        action.add_argument(
            "folder",
            nargs="?",
            metavar="FOLDER",
            help="one that was given to Dataset.cache; by default, the cache folder",
        )
        output.add_json(action)
        action.set_defaults(run=run)


def _list(options: argparse.Namespace) -> int:
    root = _root(options.folder)
    entries = [group.summary() for group in _groups(root)]
    total = sum(entry["bytes"] for entry in entries)
    if options.json:
        output.print_json({"folder": str(root), "bytes": total, "entries": entries})
    elif not entries:
        output.say(f"batchline has stored nothing in {root}")
    else:
        output.say(f"{output.size(total)} in {root}", "bold")
        rows = [(e["name"], e["holds"], output.size(e["bytes"]), e["changed"]) for e in entries]
        output.table(rows, ["Folder", "Holds", "Size", "Changed"])
    return 0


def _clear(options: argparse.Namespace) -> int:
    root = _root(options.folder)
    sizes, busy = [], 0
    for group in _groups(root):
        for path, status in group.files.items():
            is_partial = ".partial" in str(path.relative_to(group.folder))
            if is_partial and time.time() - status.st_mtime < _ABANDONED_SECONDS:
                busy += 1
                continue
            path.unlink(missing_ok=True)
            sizes.append(status.st_size)
        for folder in sorted({group.folder, *(path.parent for path in group.files)}, reverse=True):
            with suppress(OSError):  # it holds something else
                folder.rmdir()
    if options.json:
        removed = {"files": len(sizes), "bytes": sum(sizes), "being_written": busy}
        output.print_json({"folder": str(root), **removed})
    else:
        output.say(f"Removed {output.size(sum(sizes))} from {root}")
        if busy:
            output.say(f"Unfinished files, left since a job may be writing them: {busy:,}")
    return 0


def _root(given: str | None) -> Path:
    root = Path(os.path.abspath(cache_folder() if given is None else os.path.expanduser(given)))
    if given is not None and not os.path.isdir(os.path.expanduser(given)):
        raise UsageError(f"{given!r} is not a folder.")
    return root


def _groups(root: Path) -> Iterator[_Group]:
    for folder in [root, *sorted(root.glob("*/"))]:
        for folder_name, file_name, holds in _KINDS:
            if re.fullmatch(folder_name, folder.name) and (files := _files(folder, file_name)):
                yield _Group(folder, holds, files)


def _files(folder: Path, name: str) -> dict[Path, os.stat_result]:
    found = {}
    for path in [*folder.glob("*"), *folder.glob(".partial-*/*")]:
        with suppress(FileNotFoundError):  # a running job has evicted it
            is_plain = path.is_file() and not path.is_symlink()
            if is_plain and re.fullmatch(name, path.relative_to(folder).as_posix()):
                found[path] = path.stat()
    return found
