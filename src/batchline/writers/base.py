"""What the writers share: their checks, and the pass over the dataset."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError, printable
from batchline.executors.scan import scan
from batchline.storage.remote import is_url
from batchline.task import Job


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


def batches(job: Job, target: Path) -> Generator[tuple[int, Any], None, None]:
    """As `scan` gives them, but with remedies that need none of a Loader's options."""
    try:
        yield from scan(job, f"Writing {target.name}")
    except DataError as error:
        if "max_errors=" in error.remedy:
            error.remedy = "Run `batchline check` to list bad rows, and write the others."
        raise
