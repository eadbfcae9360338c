"""recipes.faces beside a training thread that runs Python all the time. Takes a folder of faces."""

import functools
import threading

from batchline import recipes
from workloads._torch import data_loader
from workloads.torch_dataset import Photos

BATCH_SIZE = 64
NEEDS_FILES = True


@functools.cache
def training_step():
    """After the first batch, start a thread that never lets go of the GIL of its own accord."""

    def train():
        while True:
            sum(range(100))

    threading.Thread(target=train, daemon=True).start()


def ours(data):
    return recipes.faces(data, BATCH_SIZE, last="drop")


def torch_loader(data):
    from torchvision import transforms

    dataset = Photos(data)
    dataset.transform = transforms.Compose(
        [
            transforms.Resize((64, 64)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(0.5, 0.5),
        ]
    )
    return data_loader(dataset, BATCH_SIZE)


PEERS = {"torch": torch_loader}
