"""torch's DataLoader on an image folder. It runs as a program, so that its memory is its own."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import batchline as bl
from batchline import checks
from batchline.cli.timing import memory_bytes, timed
from batchline.recipes.images import IMAGENET_MEAN, IMAGENET_STD


@dataclass
class _Files:
    """What ImageFolder does for a row, which itself cannot read a folder without classes."""

    paths: list[str]
    load: Any
    transform: Any

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.load(self.paths[index])), 0


def measured(root: str, size: int, batch_size: int, workers: int, seconds: float) -> dict[str, Any]:
    torch, torchvision = (checks.installed(n, "--against torch") for n in ("torch", "torchvision"))
    steps = torchvision.transforms
    transform = steps.Compose(
        [
            steps.RandomResizedCrop(size),
            steps.RandomHorizontalFlip(),
            steps.ToTensor(),
            steps.Normalize(IMAGENET_MEAN, IMAGENET_STD),
        ]
    )
    paths = bl.read_images(root, classes=False).select("path").gather(slice(None))["path"]
    data = _Files(paths, torchvision.datasets.folder.pil_loader, transform)
    # One endless epoch: else its workers would idle at the end of each, which small folders stress.
    sampler = torch.utils.data.RandomSampler(data, num_samples=2**62)
    loader = torch.utils.data.DataLoader(data, batch_size, sampler=sampler, num_workers=workers)

    def sizes() -> Iterator[int]:
        yield from (len(images) for images, _ in loader)

    facts = timed(stream := sizes(), seconds, "torch")
    facts |= {"memory_bytes": memory_bytes(), "workers": workers}
    del stream  # which kept the workers alive until they were weighed
    return facts


if __name__ == "__main__":
    print(json.dumps(measured(*json.loads(sys.argv[1]))))
