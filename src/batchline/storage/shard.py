"""One shard: its plain bytes on a local disk, and the index of where its rows lie in them."""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from batchline.digest import digest, sampled_rows
from batchline.errors import DataError, UsageError
from batchline.storage import access, compression
from batchline.storage.cache_folder import Stored, cache_folder, lock, recalled, remember
from batchline.storage.remote import is_url
from batchline.storage.spans import fill
from batchline.storage.unpacked import discard, explained, open_unpacked, unpacked_path

# The last byte of a copy says whether it holds all that was once compressed.
_WHOLE, _CUT = b"\0", b"\1"
_HEAD_BYTES = 512
_FETCH_AGAIN = "Copy or download the file again, or leave it out."


@dataclass
class Index:
    """Where a file's rows are. A row is one or more pieces, and a piece is a range of bytes.

    Attributes:
        counts: The number of pieces of each row, unless it is always one.
        damage: What is wrong with each row that cannot be read. Damage counts as a row, so that
            it is reported, skipped and counted as any bad row is.
        extras: Whatever else the format wants to keep.
    """

    starts: Any
    sizes: Any
    counts: Any = ()
    damage: dict[int, str] = field(default_factory=dict)
    extras: Stored = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.counts) or len(self.starts)


class Format(ABC):
    """A way to lay rows end to end in a file."""

    name: str  # with the version of what `scan` returns
    options: tuple[Any, ...] = ()  # whatever else decides that
    allows_cuts = True  # a compressed file that is cut short keeps the rows before the cut

    @abstractmethod
    def scan(self, file: IO[bytes], size: int) -> Index:
        """Find the rows in the first `size` bytes. Raise a DataError if it is another format."""

    def unpacker(self, head: bytes) -> compression.Unpack | None:
        return compression.unpacker(head)


@dataclass(frozen=True)
class Shard:
    """A file that is read in place, or through a copy if it is remote or compressed."""

    path: str
    stamp: access.Stamp
    format: Format
    is_copied: bool = False

    @property
    def local_path(self) -> str:
        """Where the plain bytes are, unless they have been evicted."""
        return str(unpacked_path(self.key)) if self.is_copied else self.path

    @property
    def key(self) -> str:
        return digest(self.format.name, self.path, self.stamp, *self.format.options)

    def recover(self, pieces: list[tuple[int, memoryview]], expected: Any) -> None:
        """Fill each buffer from the place that comes with it, after a read has failed.

        A copy that was evicted, or does not match the `expected` checksums, is made again.
        """
        if not self.is_copied:
            with access.open_file(self.path) as file:
                for piece in pieces:
                    fill(file, *piece)
            return access.require_unchanged(self.path, self.stamp)
        from batchline.storage.checksums import checksums

        for _ in range(2):
            with self._open_copy() as file:
                is_whole = all(fill(file, *piece) for piece in pieces)
            found = [checksums(np.asarray(out), [0], [len(out)])[0] for _, out in pieces]
            if is_whole and found == expected.tolist():
                return None
            discard(self.key)
        cause = f"its copy in the cache folder, {self.local_path}, keeps coming out damaged"
        raise DataError(cause, self.path, remedy="Check the disk, or set BATCHLINE_CACHE.")

    def scan(self) -> Stored:
        """The index. That of a copy has a checksum for each piece."""
        access.settle(self.stamp.touched)
        is_copied = self.is_copied
        with self._open_copy() if is_copied else access.open_file(self.path) as file:
            size = file.seek(-is_copied, os.SEEK_END)
            is_cut = is_copied and file.read(1) == _CUT
            if is_cut and not self.format.allows_cuts:
                cause = "it cannot be decompressed, as it is cut short"
                raise DataError(cause, self.path, remedy=_FETCH_AGAIN)
            file.seek(0)
            try:
                index = self.format.scan(file, size)
            except DataError as error:
                place = self.path, error.row, error.byte
                raise DataError(error.cause, *place, error.remedy) from None
            if is_cut:
                _mark_cut(index, size)
            contents = digest(np.asarray(index.sizes, np.int64), _sampled(file, index))
            sums = {"checksums": _checksums(file, index)} if is_copied else {}
        if not is_copied:
            access.require_unchanged(self.path, self.stamp)
        return {
            **index.extras,
            **sums,
            "pieces": _compact([index.starts, index.sizes]),
            "counts": _compact(index.counts),
            "damage": np.array([(str(row), cause) for row, cause in index.damage.items()], str),
            "about": np.array([contents, str(size + 1 if is_copied else 0)]),
        }

    def _open_copy(self) -> IO[bytes]:
        return open_unpacked(self.key, self._write_copy, self.path)

    def _write_copy(self, out: IO[bytes]) -> None:
        file = access.open_file(self.path, self.stamp)
        if isinstance(file, io.RawIOBase):
            file = io.BufferedReader(file, access.FETCH_BYTES)
        ending = _WHOLE
        with file:
            try:
                for piece in self._plain_pieces(file):
                    out.write(piece)
            except EOFError:
                ending = _CUT
        access.require_unchanged(self.path, self.stamp)
        out.write(ending)

    def _plain_pieces(self, file: IO[bytes]) -> Iterator[bytes]:
        unpack = self.format.unpacker(file.read(_HEAD_BYTES))
        file.seek(0)
        try:
            if unpack:
                yield from compression.guarded(unpack, file, self.path)
            else:
                yield from iter(lambda: file.read(1 << 20), b"")
        except (EOFError, DataError, UsageError, ImportError):
            raise
        except Exception as error:  # a checksum covers the whole stream, so no row can be trusted
            cause = f"it cannot be unpacked: {error}"
            raise DataError(cause, self.path, remedy=_FETCH_AGAIN) from error


def indexed(path: str, format: Format) -> tuple[Shard, Stored]:
    """A file and its index, which is made first if the cache folder lacks it."""
    shard = Shard(path, access.stamp_of(path), format)
    if (index := _recalled(shard)) is not None:
        return replace(shard, is_copied="checksums" in index), index
    if not _needs_copy(shard):
        remember(format.name, shard.key, index := shard.scan())
        return shard, index
    shard = replace(shard, is_copied=True)
    # Nothing vouches for a copy without an index, so one process makes both while others wait.
    with explained(), lock(cache_folder() / format.name / shard.key):
        if (index := _recalled(shard)) is None:
            discard(shard.key)
            remember(format.name, shard.key, index := shard.scan())
    return shard, index


def _recalled(shard: Shard) -> Stored | None:
    index = recalled(shard.format.name, shard.key)
    return index if index and (index["about"][1] == "0" or "checksums" in index) else None


def _needs_copy(shard: Shard) -> bool:
    if is_url(shard.path):
        return True
    with access.open_file(shard.path) as file:
        return shard.format.unpacker(file.read(_HEAD_BYTES)) is not None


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
