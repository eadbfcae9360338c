"""A distributed job that goes on from its checkpoint, on any number of processes.

torchrun --nproc-per-node 4 examples/torchrun_resume.py [FOLDER] --steps 50
torchrun --nproc-per-node 2 examples/torchrun_resume.py [FOLDER] --steps 200
"""

import argparse
import os
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from smileys import smileys
from torch import nn

import batchline as bl
from batchline import vision

GLOBAL_BATCH = 48  # while this stays the same, so does every step's data


def main(folder: str, steps: int, checkpoint: Path) -> None:
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    dist.init_process_group("gloo" if device == "cpu" else "nccl")

    images = bl.read_images(folder)
    augment = vision.RandomResizedCrop(32, scale=(0.8, 1)), vision.RandomFlip()
    data = images.select("image", "label").map(*augment, vision.Normalize(0.5, 0.5))
    # No sampler and no set_epoch: the loader finds its rank, and each epoch is shuffled anew.
    size = GLOBAL_BATCH // dist.get_world_size()
    loader = bl.Loader(data, size, shuffle=True, last="drop", to="torch", device=device)

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 8 * 8, len(images.classes))),
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9)

    parts, done = {"model": model, "optimizer": optimizer, "loader": loader}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["step"]

    replica = nn.parallel.DistributedDataParallel(model)
    for step, batch in enumerate(islice(loader.repeat(), max(steps - done, 0)), start=done + 1):
        loss = nn.functional.cross_entropy(replica(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        if step % 10 == 0 or step == steps:
            dist.all_reduce(total := loss.detach())
            if dist.get_rank() == 0:  # the loader's state is the same on every rank
                print(f"step {step}: loss {total / dist.get_world_size():.5f}")
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"step": step, **states}, draft := checkpoint.with_suffix(".draft"))
                draft.replace(checkpoint)  # a crash never leaves half a checkpoint
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a folder for each class; by default, drawings")
    parser.add_argument("--steps", type=int, default=200, help="in all, over every run")
    parser.add_argument("--checkpoint", type=Path, default="checkpoint.pt")
    options = parser.parse_args()
    main(options.folder or smileys(), options.steps, options.checkpoint)
