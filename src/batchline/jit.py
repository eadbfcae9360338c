"""How kernels are compiled. Importing this imports numba, so do that on first use only."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk."""
    # Without a home folder, numba would make one named "~" in the working folder.
    has_place = os.path.expanduser("~") != "~" or "NUMBA_CACHE_DIR" in os.environ
    try:
        return cast(F, numba.njit(cache=has_place, **_OPTIONS)(function))
    except RuntimeError:  # nowhere to write: compile in each process
        return cast(F, numba.njit(**_OPTIONS)(function))


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(context: Any, to: Any, source: Any, size: Any) -> Any:
    """memcpy between addresses, for kernels. numba's slice assignment is several times slower."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        to, source = (code.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memcpy(code, to, source, values[2], 1)

    return numba.void(numba.intp, numba.intp, numba.intp), generate
