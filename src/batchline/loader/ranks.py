"""Which share of each global batch is this process's. Nothing here sends a message."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from batchline import checks
from batchline.errors import UsageError

_LAUNCHERS = (("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"))


class Ranks(NamedTuple):
    rank: int
    world_size: int


def given(rank: int | None, world_size: int | None) -> Ranks | None:
    """The ranks that the Loader's arguments state, if they do."""
    if rank is None and world_size is None:
        return None
    if world_size is None or (rank is None and world_size != 1):
        raise UsageError(
            f"rank={rank!r} and world_size={world_size!r} go together. "
            "Pass both, or neither to have them detected."
        )
    return _checked("rank", 0 if rank is None else rank, "world_size", world_size)


def detected() -> Ranks | None:
    """The ranks of the job that is running, if one is. No framework is imported or started."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return Ranks(torch.get_rank(), torch.get_world_size())
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return Ranks(jax.process_index(), jax.process_count())
    for rank, world_size in _LAUNCHERS:
        if os.environ.get(rank) and os.environ.get(world_size):
            return _checked(f"${rank}", _variable(rank), f"${world_size}", _variable(world_size))
    return None


def _variable(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise UsageError(
            f"${name} is {os.environ[name]!r}, not a number. "
            "Unset it, or pass rank= and world_size= to the Loader."
        ) from None


def _checked(rank_name: str, rank: int, size_name: str, world_size: int) -> Ranks:
    ranks = Ranks(checks.integer(rank_name, rank), checks.integer(size_name, world_size, 1))
    if rank >= world_size:
        raise UsageError(
            f"{rank_name}={rank} is outside {size_name}={world_size}. "
            f"Number the ranks from 0 to {world_size - 1}."
        )
    return ranks
