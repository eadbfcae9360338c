"""RandomResizedCrop to 224, flip, RandAugment, Normalize, RandomErasing and MixUp.

Takes a folder of class folders of JPEGs, such as ImageNet's.
"""

import batchline as bl
from batchline import vision
from workloads._torchvision import MEAN, STD, normalized, on_pillow, on_tensors

BATCH_SIZE = 64
NEEDS_FILES = True


def ours(data):
    images = bl.read_images(data).map(
        vision.RandomResizedCrop(224),
        vision.RandomFlip(),
        vision.RandAugment(),
        vision.Normalize(MEAN, STD),
        vision.RandomErasing(p=0.25),
    )
    mixed = images.map_batch(vision.MixUp(alpha=0.2, num_classes=len(images.classes)))
    return bl.Loader(mixed, BATCH_SIZE, shuffle=True, last="drop")


def transform():
    from torchvision.transforms import v2

    return v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.RandAugment(),
            *normalized(),
            v2.RandomErasing(p=0.25, inplace=True),
        ]
    )


def mixed(loader):
    """MixUp in the loop is faster than in `collate_fn`, where it costs one more copy."""
    import torch
    from torchvision.transforms import v2

    torch.set_num_threads(1)  # more would only compete with the workers
    mixup = v2.MixUp(alpha=0.2, num_classes=len(loader.dataset.classes))
    while True:
        yield from (mixup(*batch) for batch in loader)


PEERS = {
    "torchvision Pillow": lambda data: mixed(on_pillow(data, transform(), BATCH_SIZE)),
    "torchvision tensors": lambda data: mixed(on_tensors(data, transform(), BATCH_SIZE)),
}
