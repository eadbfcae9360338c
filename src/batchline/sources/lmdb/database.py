"""Getting at a database. py-lmdb opens each only once in a process, so readers share a handle."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from batchline.digest import digest
from batchline.errors import DataError, UsageError, printable
from batchline.storage.files import stamp

DATA_FILE = "data.mdb"
_CLOSING_SECONDS = 0.3  # how long to wait for a handle that another thread is closing

# By data file. An environment closes when the last reference to it goes.
_opened: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_lent: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()  # by users, who may close them
_maps: WeakKeyDictionary[Any, mmap.mmap] = WeakKeyDictionary()  # of those opened here, for kernels
_lock = threading.Lock()


class _Seen(NamedTuple):
    file: Hashable
    stamp: tuple[int, int]  # size and time
    version: int


class Database:
    """A database that pickles, and that any thread of any process can read."""

    def __init__(self, source: Any) -> None:
        import lmdb

        is_lent = isinstance(source, lmdb.Environment)
        if is_lent and not _is_open(source):
            raise UsageError("That lmdb.Environment is closed. Pass an open one, or the path.")
        if not is_lent and not isinstance(source, str | os.PathLike):
            raise UsageError(f"read_lmdb takes a path or an lmdb.Environment, not {source!r}.")
        self.path = os.path.abspath(source.path() if is_lent else os.path.expanduser(source))
        self._file = os.path.join(self.path, DATA_FILE) if os.path.isdir(self.path) else self.path
        if not os.path.isfile(self._file):
            raise UsageError(
                f"{printable(self._file)} does not exist. read_lmdb needs a folder with a "
                f"{DATA_FILE} in it, or a database in a single file."
            )
        self._held: tuple[Any, bool] | None = None
        if is_lent:
            _lent[_identify(self._file)] = source
            self._held = source, False
        self._first: _Seen | None = None
        with self.transaction(hold=False) as transaction:
            self._first = _Seen(_identify(self._file), stamp(self._file)[:2], transaction.id())

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": None}

    @contextmanager
    def transaction(self, *, views: bool = False, hold: bool = True) -> Iterator[Any]:
        """A read transaction.

        Args:
            views: Values may be views of the mapped file, which are valid inside the block.
            hold: Keep the database open afterwards, for as long as this object lives.
        """
        import lmdb

        held = self._held
        if held is None or not _is_open(held[0]):
            held = self._handle()
            self._require_same(held[0])
            self._held = held if hold else None
        environment, is_ours = held
        try:
            # Its owner may unmap a lent environment at any moment, so values are copied from it.
            with environment.begin(buffers=views and is_ours) as transaction:
                version = transaction.id()
                yield transaction
            # Ours takes no lock, so nothing stops a writer from reusing the pages that it reads.
            is_intact = not is_ours or _version(environment) == version
        except lmdb.MapResizedError:
            is_intact = False
        except lmdb.Error as error:
            raise DataError(f"LMDB cannot read it: {error}", self.path) from error
        if not is_intact:
            remedy = "Let the writer finish, drop the datasets on it, and call read_lmdb again."
            raise DataError("it was written to while being read", self.path, remedy=remedy)

    def mapped(self) -> mmap.mmap | None:
        """The file, to read inside a transaction. None if the environment is a user's."""
        return _maps.get(self._held[0]) if self._held else None

    def sample(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """A few values, or None for those that are missing."""
        with self.transaction(hold=False) as transaction:
            return [transaction.get(key) for key in keys]

    def fingerprint(self) -> str:
        """A digest that every write changes, even where the file's times lag behind."""
        with self.transaction(hold=False) as transaction:
            return digest(os.path.realpath(self._file), stamp(self._file), transaction.id())

    def _require_same(self, environment: Any) -> None:
        """A worker may open the path long after the dataset did, and find another database."""
        if (first := self._first) and stamp(self._file)[:2] != first.stamp:
            # Writes in place are allowed. An inode cannot tell alone, as a new file may reuse it.
            is_written_to = _version(environment) > first.version
            if not is_written_to or _identify(self._file) != first.file:
                cause = "it has been replaced since the dataset was opened"
                raise DataError(cause, self.path, remedy="Call read_lmdb again.")

    def _handle(self) -> tuple[Any, bool]:
        """The process's environment for this database, and whether it was opened here."""
        key = _identify(self._file)
        with _lock:
            if (lent := _lent.get(key)) is not None and _is_open(lent):
                return lent, False
            if (environment := _opened.get(key)) is None:
                environment = _opened[key] = self._open()
            return environment, True

    def _open(self) -> Any:
        import lmdb

        size = os.path.getsize(self._file)
        deadline = time.monotonic() + _CLOSING_SECONDS
        while True:
            try:
                # Without a lock there is no lock file, so read-only folders work, and so do forks.
                environment = lmdb.open(
                    self._file, subdir=False, readonly=True, lock=False, readahead=_fits_ram(size)
                )
                break
            except lmdb.Error as error:
                if "already open" not in str(error):
                    raise DataError(f"LMDB cannot open it: {error}", self.path) from error
                if time.monotonic() > deadline:
                    raise UsageError(
                        f"{printable(self.path)} is already open in this process, and py-lmdb "
                        "refuses a second handle. Pass your lmdb.Environment to read_lmdb in "
                        "place of the path, or close it first."
                    ) from None
                time.sleep(0.01)
        # Touching a mapped page that the file lacks would kill the process.
        needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        if (size := os.path.getsize(self._file)) < needed:
            environment.close()
            cause = f"it is cut short: its file has {size:,} bytes of {needed:,}"
            raise DataError(cause, self.path, remedy="Copy or download it again.")
        with open(self._file, "rb") as file:
            _maps[environment] = mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if not _fits_ram(size):
            mapped.madvise(mmap.MADV_RANDOM)
        return environment


def _identify(file: str) -> Hashable:
    """The same for every path to a file, and different for a new file at the same path."""
    status = os.stat(file)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file)


def _is_open(environment: Any) -> bool:
    import lmdb

    try:
        environment.path()
    except lmdb.Error:
        return False
    return True


def _version(environment: Any) -> int:
    with environment.begin() as transaction:
        return transaction.id()


def _fits_ram(size: int) -> bool:
    """Reading ahead helps until what it brings in pushes out pages that are still wanted."""
    return os.name != "posix" or size < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2


def _adopt_after_fork() -> None:
    """A child may not open these again, so it uses the inherited maps, and never closes them.

    Closing would wait for ever for the reads that other threads were making at the fork.
    """
    global _lock
    _lock = threading.Lock()
    for environment in [*_opened.values(), *_lent.values()]:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(environment))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_adopt_after_fork)
