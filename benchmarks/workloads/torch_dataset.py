"""A Pillow and torchvision Dataset, unchanged, through from_dataset. Takes a folder of photos."""

from pathlib import Path

import batchline as bl
from workloads._torch import data_loader

BATCH_SIZE = 64
NEEDS_FILES = True


class Photos:
    def __init__(self, root):
        from torchvision import transforms

        suffixes = (".jpg", ".jpeg", ".png")
        self.paths = sorted(p for p in Path(root).rglob("*") if p.suffix.lower() in suffixes)
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        from PIL import Image

        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), index % 1000


def ours(data):
    dataset = bl.from_dataset(Photos(data))
    return bl.Loader(dataset, BATCH_SIZE, shuffle=True, last="drop", to="torch")


PEERS = {"torch": lambda data: data_loader(Photos(data), BATCH_SIZE)}
