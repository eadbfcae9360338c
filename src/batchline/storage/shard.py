"""One shard: its plain bytes on a local disk, and the index of where its rows lie in them."""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from batchline.digest import digest, sampled_rows
from batchline.errors import DataError, UsageError
from batchline.storage import access, compression
from batchline.storage.cache_folder import Stored, remembered
from batchline.storage.remote import is_url
from batchline.storage.unpacked import open_unpacked, unpacked_path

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
    copy_size: int = 0  # 0 if there is no copy

    @property
    def local_path(self) -> str:
        """Where the plain bytes are, unless they have been evicted."""
        return str(unpacked_path(self._key)) if self.copy_size else self.path

    @property
    def _key(self) -> str:
        return digest(self.format.name, self.path, self.stamp, *self.format.options)

    def read_into(self, pieces: list[tuple[int, memoryview]]) -> None:
        """Fill each buffer from the place that comes with it."""
        with self._whole_copy() if self.copy_size else access.open_file(self.path) as file:
            assert isinstance(file, io.BufferedReader)
            for start, buffer in pieces:
                file.seek(start)
                file.readinto(buffer)
        if not self.copy_size:
            access.require_unchanged(self.path, self.stamp)

    def _scan(self) -> Stored:
        access.settle(self.stamp.touched)
        is_copied = is_url(self.path)
        if not is_copied:
            with access.open_file(self.path) as file:
                is_copied = self.format.unpacker(file.read(_HEAD_BYTES)) is not None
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
                raise DataError(
                    error.cause, self.path, error.row, error.byte, error.remedy
                ) from None
            if is_cut:
                _mark_cut(index, size)
            contents = digest(np.asarray(index.sizes, np.int64), _sampled(file, index))
        if not is_copied:
            access.require_unchanged(self.path, self.stamp)
        return {
            **index.extras,
            "pieces": _compact([index.starts, index.sizes]),
            "counts": _compact(index.counts),
            "damage": np.array([(str(row), cause) for row, cause in index.damage.items()], str),
            "about": np.array([contents, str(size + 1 if is_copied else 0)]),
        }

    def _open_copy(self) -> IO[bytes]:
        return open_unpacked(self._key, self._write_copy, self.path)

    def _whole_copy(self) -> IO[bytes]:
        """The copy, which is made again if something has cut it or added to it."""
        for _ in range(2):
            if os.fstat((file := self._open_copy()).fileno()).st_size == self.copy_size:
                return file
            file.close()
            with suppress(OSError):
                os.unlink(self.local_path)
        cause = f"its copy in the cache folder, {self.local_path}, is damaged"
        raise DataError(cause, self.path, remedy="Remove the copy.")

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
    index = remembered(format.name, shard._key, shard._scan)
    return replace(shard, copy_size=int(index["about"][1])), index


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
