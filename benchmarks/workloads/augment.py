"""RandomResizedCrop to 224, flip, RandAugment, Normalize, RandomErasing and MixUp.

Takes a folder of class folders of JPEGs, such as ImageNet's.
"""

import batchline as bl
from batchline import vision
from workloads._torchvision import MEAN, STD, normalized, peers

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


def collate(classes):
    from torch.utils.data import default_collate
    from torchvision.transforms import v2

    mixup = v2.MixUp(alpha=0.2, num_classes=classes)
    return lambda rows: mixup(*default_collate(rows))


PEERS = peers(BATCH_SIZE, transform, collate)
