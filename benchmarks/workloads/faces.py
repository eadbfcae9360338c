"""Small JPEGs resized to 64², flipped and normalised. Takes a folder, such as CelebA's."""

from batchline import recipes
from workloads._images import ImagePeers, enlarged

BATCH_SIZE = 64
NEEDS_FILES = True


def prepare(files, scratch):
    return enlarged(files, scratch, count=100_000, packed=50_000)


def ours(data):
    return recipes.faces(data, BATCH_SIZE)


peers = ImagePeers(BATCH_SIZE, side=64, crops=False, mean=(0.5,) * 3, std=(0.5,) * 3)
PEERS = peers.all()
FLOORS = {"bare decoding": peers.bare_decoding}
