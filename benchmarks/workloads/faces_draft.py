"""`faces` with `draft=True`, beside the peer that also decodes at reduced scale."""

from batchline import recipes
from workloads.faces import BATCH_SIZE, FLOORS, NEEDS_FILES, peers, prepare

__all__ = ["BATCH_SIZE", "FLOORS", "NEEDS_FILES", "PEERS", "ours", "prepare"]


def ours(data):
    return recipes.faces(data, BATCH_SIZE, draft=True)


PEERS = {"TurboLoader": peers.turboloader}
