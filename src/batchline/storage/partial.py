"""Hidden folders in which a result is built, and the removal of those whose writers were killed."""

from __future__ import annotations

import functools
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

_PREFIX = ".partial-"
_LOCK = ".batchline-lock"
_HOST = ".batchline-host"  # written once the lock is held
_UNSEEN_SECONDS = 24 * 3600  # another machine's lock may not show here, so its silence must tell


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears at `path` whole, or not at all."""
    with partial_folder(path.parent) as folder:
        with (folder / path.name).open("wb") as file:
            yield file
        (folder / path.name).replace(path)


@contextmanager
def partial_folder(parent: Path) -> Iterator[Path]:
    """A new folder, which goes when the block ends or, after a kill, when a later run writes."""
    from filelock import FileLock

    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # without locks, no other run will remove it
            stack.enter_context(FileLock(folder / _LOCK))
            (folder / _HOST).write_text(socket.gethostname())
        yield folder


@functools.cache  # once in each process, since the parent may hold a great many entries
def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError, NotImplementedError, UnicodeError):  # it is in use, or not ours
            if _is_abandoned(folder):
                shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    from filelock import FileLock

    if (folder / _HOST).read_text() != socket.gethostname():
        changed = max(path.lstat().st_mtime for path in [folder, *folder.rglob("*")])
        if time.time() - changed < _UNSEEN_SECONDS:
            return False
    with FileLock(folder / _LOCK, timeout=0):
        return True
