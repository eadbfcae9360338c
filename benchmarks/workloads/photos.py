"""Photos cropped at random to 224², flipped and normalised. Takes a folder, such as ImageNet's."""

from batchline import recipes
from batchline.recipes.images import IMAGENET_MEAN, IMAGENET_STD
from workloads._images import ImagePeers, enlarged

BATCH_SIZE = 64
NEEDS_FILES = True


def prepare(files, scratch):
    return enlarged(files, scratch, count=10_000, packed=6_000)


def ours(data):
    return recipes.imagenet(data, BATCH_SIZE, train=True)


peers = ImagePeers(BATCH_SIZE, side=224, crops=True, mean=IMAGENET_MEAN, std=IMAGENET_STD)
PEERS = {**peers.all(), "TurboLoader": peers.turboloader}
FLOORS = {"bare decoding": peers.bare_decoding}
