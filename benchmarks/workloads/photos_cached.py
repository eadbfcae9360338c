"""The photos workload from a warm cache of Resize(256). Takes a folder, such as ImageNet's.

The peers decode every photo in every epoch, so this shows what `cache` buys: it is not the same
work. The cache takes about 260 KB a photo, and is read from the system's page cache.
"""

import batchline as bl
from batchline import vision
from batchline.recipes.images import IMAGENET_MEAN, IMAGENET_STD
from workloads import photos

BATCH_SIZE = photos.BATCH_SIZE
NEEDS_FILES = True


def prepare(files, scratch):
    (scratch / "photos").symlink_to(photos.prepare(files, scratch).resolve())
    with ours(scratch, last="short") as loader:
        for _ in loader:
            pass
    return scratch


def cached(scratch):
    return bl.read_images(scratch / "photos").map(vision.Resize(256)).cache(scratch / "resized")


def ours(scratch, last="drop"):
    data = cached(scratch).map(
        vision.RandomResizedCrop(224),
        vision.RandomFlip(),
        vision.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    )
    return bl.Loader(data, BATCH_SIZE, shuffle=True, last=last)


def uncached(peer):
    return lambda scratch: peer((scratch / "photos").resolve())


PEERS = {name: uncached(peer) for name, peer in photos.PEERS.items()}
