"""How kernels are compiled. Importing this imports numba, so do that on first use only."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import serialize
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from batchline.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^from (batchline[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# A fork waits for a worker that is compiling, as the child would find numba locked for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock._lock.acquire,
        after_in_parent=global_compiler_lock._lock.release,
        after_in_child=global_compiler_lock._lock.release,
    )


def kernel(function: F) -> F:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk."""
    return cast(F, _cached(function, numba.njit(**_OPTIONS)(function)))


def callback(function: Callable[[int, int], int]) -> Any:
    """Compile a function of two addresses that C calls. Its `address` lasts as long as it does."""
    signature = (numba.intp, numba.intp), numba.intc
    compiled = _cached(function, CFunc(function, signature, {}, {"error_model": "numpy"}))
    compiled.compile()
    return compiled


def _cached(function: Callable[..., Any], compiled: Any) -> Any:
    if numba.config.DISABLE_JIT:
        raise UsageError("batchline's kernels cannot run as Python. Unset NUMBA_DISABLE_JIT.")
    # Without a home folder, numba would make one named "~" in the working folder.
    if os.path.expanduser("~") != "~" or "NUMBA_CACHE_DIR" in os.environ:
        with suppress(RuntimeError):  # nowhere to write: compile in each process
            compiled.enable_caching()
            compiled._cache._cache_file = _Stored(function, compiled._cache.cache_path)
    return compiled


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


class _Stored:
    """A kernel's machine code, in a file for each signature and CPU, named by all that decides it.

    numba's own files are numbered in an index, so processes that compile at once can get each
    other's code. And they outlive any change outside the kernel's own module, as in an upgrade.
    """

    def __init__(self, function: Callable[..., Any], folder: str) -> None:
        self._name, self._folder = function.__name__, folder
        self._sources = _sources(function.__module__)  # now: the files may change during a run

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(data).digest():  # else it is damaged, or being written
                return pickle.loads(data)
        return None

    def save(self, key: Any, code: Any) -> None:
        data = serialize.dumps(code)
        with suppress(OSError):
            self._path(key).write_bytes(hashlib.sha256(data).digest() + data)

    def _path(self, key: Any) -> Path:
        facts = key, sys.version, numba.__version__, self._sources
        digest = hashlib.sha256(repr(facts).encode()).hexdigest()
        return Path(self._folder, f"{self._name}-{digest[:24]}.nbc")


@functools.cache
def _sources(name: str) -> str:
    """A digest of a module, and of those of ours that it imports."""
    source = inspect.getsource(sys.modules[name])
    imported = {
        f"{parent}.{child}" if hasattr(sys.modules[parent], "__path__") else parent
        for parent, children in _IMPORT.findall(source)
        for child in re.findall(r"\w+", children)
    }
    parts = [source, *map(_sources, sorted(imported & sys.modules.keys()))]
    return hashlib.sha256("".join(parts).encode()).hexdigest()
