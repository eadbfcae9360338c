"""Orders: which row stands at each position of an epoch. They are computed, never stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from batchline.nodes import Node
from batchline.rng import Rows, derive, permute

__all__ = ["Order"]


class Order(ABC):
    """A pure function from positions to rows, so ranks and resumes need nothing but a count."""

    @abstractmethod
    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows: ...

    def check(self, node: Node) -> None:  # noqa: B027 - most orders fit any data
        """Refuse data that this order does not fit."""

    def identity(self) -> str:
        """What a saved state must agree on."""
        return repr(self)


@dataclass(frozen=True)
class Sequential(Order):
    """`shuffle=False`."""

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        return positions


@dataclass(frozen=True)
class Shuffled(Order):
    """`shuffle=True`: a uniformly random permutation for each seed and epoch."""

    def rows(self, node: Node, seed: int, epoch: int, positions: Rows) -> Rows:
        return permute(positions, len(node), derive(seed, epoch, "order"))
