"""The cache folder: where indexes and stored answers go, so that none lies beside the data."""

from __future__ import annotations

import io
import json
import os
import zipfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.storage.partial import replacing

Stored = Mapping[str, NDArray[Any]]


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    if chosen := os.environ.get("BATCHLINE_CACHE"):
        return Path(chosen).expanduser()
    # Without a home folder, platformdirs raises, or in older versions leaves the "~" in place.
    with suppress(RuntimeError):
        if (usual := user_cache_path("batchline", appauthor=False)).is_absolute():
            return usual
    return Path(os.devnull, "no home folder")  # like any other that cannot be written


def remembered(kind: str, key: str, compute: Callable[[], Stored]) -> Stored:
    """The arrays stored under a key, computed and stored first if need be.

    `kind` names the format and its version. What is stored can always be computed again, so a
    damaged entry or a folder that cannot be written costs only time.
    """
    if (arrays := recalled(kind, key)) is None:
        remember(kind, key, arrays := compute())
    return arrays


def recalled(kind: str, key: str) -> Stored | None:
    path = cache_folder() / kind / f"{key}.npz"
    # Damage shows as any of a dozen errors, from zipfile or from NumPy.
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        size = path.stat().st_size
        if any(info.compress_type or info.compress_size > size for info in archive.infolist()):
            return None  # zipfile would allocate whatever such a member claims
        names = json.loads(archive.comment)
        if [f"{name}.npy" for name in names] != archive.namelist():
            return None  # neither list has a checksum, so each vouches for the other
        return {name: _array_in(archive.read(f"{name}.npy")) for name in names}
    return None


def _array_in(data: bytes) -> NDArray[Any]:
    """A read-only view of a member that was read whole, and so has passed its checksum."""
    np.lib.format.read_magic(file := io.BytesIO(data))
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(
        shape, order="F" if is_fortran else "C"
    )


def remember(kind: str, key: str, arrays: Stored) -> None:
    path = cache_folder() / kind / f"{key}.npz"
    with suppress(OSError), replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = json.dumps(list(arrays)).encode()
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def lock(entry: Path, timeout: float = -1) -> AbstractContextManager[Any]:
    """The right to make an entry, which ends when its holder does. OSError after `timeout`."""
    from filelock import FileLock

    # Lock files cannot be removed safely, so entries share a few thousand of them.
    return FileLock(cache_folder() / "locks" / entry.parent.name / entry.name[:3], timeout)
