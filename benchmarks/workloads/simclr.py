"""SimCLR's two views of each image: crop to 224, flip, colour jitter, grey, blur and Normalize.

Takes a folder of class folders of JPEGs, such as ImageNet's. A sample is an image with both views.
"""

import random

import batchline as bl
from batchline import vision
from workloads._torchvision import MEAN, STD, normalized, on_pillow, on_tensors

BATCH_SIZE = 64
NEEDS_FILES = True


def augmentations(ops, flip, blur):
    return [
        ops.RandomResizedCrop(224),
        flip,
        ops.RandomApply([ops.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
        ops.RandomGrayscale(p=0.2),
        ops.RandomApply([blur], p=0.5),
    ]


def ours(data):
    view = augmentations(vision, vision.RandomFlip(), vision.GaussianBlur(23))
    view.append(vision.Normalize(MEAN, STD))
    images = bl.read_images(data).map(vision.Views(first=view, second=view))
    return bl.Loader(images, BATCH_SIZE, shuffle=True, last="drop")


def pillow_blur(image):
    from PIL import ImageFilter

    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def transform(blur=None):
    from torchvision.transforms import v2

    steps = augmentations(v2, v2.RandomHorizontalFlip(), blur or v2.GaussianBlur(23))
    view = v2.Compose([*steps, *normalized()])
    return lambda image: (view(image), view(image))


PEERS = {
    "torchvision Pillow": lambda data: on_pillow(data, transform(), BATCH_SIZE),
    "torchvision tensors": lambda data: on_tensors(data, transform(), BATCH_SIZE),
    # Pillow's approximation of the blur is cheaper than torchvision's convolution.
    "Pillow's own blur": lambda data: on_pillow(data, transform(pillow_blur), BATCH_SIZE),
}
