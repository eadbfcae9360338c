"""A shard's index, from the cache folder or from a scan."""

from __future__ import annotations

from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from batchline.digest import digest, sampled_rows
from batchline.errors import DataError
from batchline.storage import access
from batchline.storage.cache_folder import Stored, cache_folder, lock, recalled, remember
from batchline.storage.format import Format, Index
from batchline.storage.shard import FETCH_AGAIN, Shard
from batchline.storage.unpacked import discard, explained


def indexed(path: str, format: Format) -> tuple[Shard, Stored]:
    """A file and its index, which is made first if the cache folder lacks it."""
    shard = Shard(path, access.stamp_of(path), format)
    if (index := _recalled(shard)) is not None:
        return replace(shard, is_copied="checksums" in index), index
    if not shard.needs_copy():
        remember(format.name, shard.key, index := _scanned(shard))
        return shard, index
    shard = replace(shard, is_copied=True)
    # Nothing vouches for a copy without an index, so one process makes both while others wait.
    with explained(), lock(cache_folder() / format.name / shard.key):
        if (index := _recalled(shard)) is None:
            discard(shard.key)
            remember(format.name, shard.key, index := _scanned(shard))
    return shard, index


def _recalled(shard: Shard) -> Stored | None:
    """The stored index, unless it is of a copy and from before those had checksums."""
    index = recalled(shard.format.name, shard.key)
    return index if index and (index["about"][1] == "0" or "checksums" in index) else None


def _scanned(shard: Shard) -> Stored:
    """The index as it is stored. That of a copy has a checksum for each piece."""
    access.settle(shard.stamp.touched)
    with shard.opened() as (file, size, is_cut):
        if is_cut and not shard.format.allows_cuts:
            raise DataError(
                "it cannot be decompressed, as it is cut short", shard.path, remedy=FETCH_AGAIN
            )
        try:
            index = shard.format.scan(file, size)
        except DataError as error:
            raise DataError(error.cause, shard.path, error.row, error.byte, error.remedy) from None
        if is_cut:
            _mark_cut(index, size)
        contents = digest(np.asarray(index.sizes, np.int64), _sampled(file, index))
        sums = {"checksums": _checksums(file, index)} if shard.is_copied else {}
    return {
        **index.extras,
        **sums,
        "pieces": _compact([index.starts, index.sizes]),
        "counts": _compact(index.counts),
        "damage": np.array([(str(row), cause) for row, cause in index.damage.items()], str),
        "about": np.array([contents, str(size + 1 if shard.is_copied else 0)]),
    }


def _checksums(copy: IO[bytes], index: Index) -> NDArray[np.uint32]:
    from batchline.storage.checksums import checksums

    # Pieces come in any order and size. This map is brief, and of a file that we have just made.
    return checksums(np.memmap(copy, mode="r"), index.starts, np.add(index.starts, index.sizes))


def _mark_cut(index: Index, size: int) -> None:
    """Blame the last row for a compressed stream's missing end, unless the scan has seen it."""
    if not len(index):
        index.starts, index.sizes = [size], [0]
    index.damage.setdefault(len(index) - 1, "the compressed file is cut short in or after this row")


def _sampled(file: IO[bytes], index: Index) -> list[bytes]:
    """Enough of a file's contents to tell it from other data, wherever it is moved."""
    samples = []
    for piece in sampled_rows(len(index.starts), 32):
        start, size = int(index.starts[piece]), int(index.sizes[piece])
        file.seek(start + max(size - 1024, 0))
        samples.append(file.read(min(size, 1024)))
    return samples


def _compact(numbers: Any) -> NDArray[Any]:
    array = np.asarray(numbers, np.int64)
    return array.astype(np.uint32) if array.max(initial=0) < 2**32 else array
