"""The cache folder: where indexes and stored answers go, so that none lies beside the data."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Stored = Mapping[str, NDArray[Any]]


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    chosen = os.environ.get("BATCHLINE_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("batchline", appauthor=False)


def remembered(kind: str, key: str, compute: Callable[[], Stored]) -> Stored:
    """The arrays stored under a key, computed and stored first if need be.

    `kind` names the format and its version. What is stored can always be computed again, so a
    damaged entry or a folder that cannot be written costs only time.
    """
    if (arrays := recalled(kind, key)) is None:
        remember(kind, key, arrays := compute())
    return arrays


def recalled(kind: str, key: str) -> Stored | None:
    # Damage shows as any of a dozen errors, from zipfile or from NumPy.
    with suppress(Exception), (cache_folder() / kind / f"{key}.npz").open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    return None


def remember(kind: str, key: str, arrays: Stored) -> None:
    with suppress(OSError), replacing(cache_folder() / kind / f"{key}.npz") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def lock(entry: Path, timeout: float = -1) -> AbstractContextManager[Any]:
    """The right to make an entry, which ends when its holder does. OSError after `timeout`."""
    from filelock import FileLock

    # Lock files cannot be removed safely, so entries share a few thousand of them.
    return FileLock(cache_folder() / "locks" / entry.parent.name / entry.name[:3], timeout)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears at `path` whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
