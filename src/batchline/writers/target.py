"""What every writer checks about where it writes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from batchline.dataset import Dataset
from batchline.errors import UsageError, printable
from batchline.storage.remote import is_url


def target_of(writer: str, path: Any, data: Any) -> Path:
    """The local path that a writer was given, once both of its arguments are checked."""
    if not isinstance(path, str | os.PathLike) or not isinstance(data, Dataset):
        given = f"{type(path).__name__} and {type(data).__name__}"
        raise UsageError(f"{writer} takes a path and then a Dataset, not {given}.")
    if is_url(os.fspath(path)):
        raise UsageError(f"{writer} writes local files. Write to a local path, and then upload.")
    return Path(path).expanduser()


def already_exists(path: Path) -> UsageError:
    return UsageError(
        f"{printable(str(path))} already exists, and batchline never writes over anything. "
        "Remove it, or choose another path."
    )
