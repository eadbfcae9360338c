"""One shard's plain bytes on a local disk."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from batchline.digest import digest
from batchline.errors import DataError, UsageError
from batchline.storage import access, compression
from batchline.storage.format import Format
from batchline.storage.remote import is_url
from batchline.storage.spans import fill
from batchline.storage.unpacked import discard, open_unpacked, unpacked_path

# The last byte of a copy says whether it holds all that was once compressed.
_WHOLE, _CUT = b"\0", b"\1"
_HEAD_BYTES = 512
FETCH_AGAIN = "Copy or download the file again, or leave it out."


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

    def needs_copy(self) -> bool:
        if is_url(self.path):
            return True
        with access.open_file(self.path) as file:
            return self.format.unpacker(file.read(_HEAD_BYTES)) is not None

    @contextmanager
    def opened(self) -> Iterator[tuple[IO[bytes], int, bool]]:
        """The plain bytes, their number, and whether the compressed file was cut short."""
        with self._open_copy() if self.is_copied else access.open_file(self.path) as file:
            size = file.seek(-self.is_copied, os.SEEK_END)
            is_cut = self.is_copied and file.read(1) == _CUT
            file.seek(0)
            yield file, size, is_cut
        if not self.is_copied:
            access.require_unchanged(self.path, self.stamp)

    def recover(self, pieces: list[tuple[int, memoryview]], expected: Any) -> None:
        """Fill each buffer from the place that comes with it, after a read has failed.

        A copy that was evicted, or does not match the `expected` checksums, is made again.
        """
        if not self.is_copied:
            with self.opened() as (file, _, _):
                for piece in pieces:
                    fill(file, *piece)
            return
        from batchline.storage.checksums import checksums

        for _ in range(2):
            with self._open_copy() as file:
                is_whole = all(fill(file, *piece) for piece in pieces)
            found = [checksums(np.asarray(out), [0], [len(out)])[0] for _, out in pieces]
            if is_whole and found == expected.tolist():
                return
            discard(self.key)
        cause = f"its copy in the cache folder, {self.local_path}, keeps coming out damaged"
        raise DataError(cause, self.path, remedy="Check the disk, or set BATCHLINE_CACHE.")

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
            raise DataError(cause, self.path, remedy=FETCH_AGAIN) from error
