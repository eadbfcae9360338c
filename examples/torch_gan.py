"""A small GAN on faces, in PyTorch.

python examples/torch_gan.py [FOLDER] --steps 2000
"""

import argparse
from itertools import islice, pairwise

import torch
from PIL import Image
from smileys import smileys
from torch import nn
from torch.nn.functional import softplus

from batchline import recipes

NOISE = 64
WIDTHS = [128, 64, 32, 16]  # channels at 4, 8, 16 and 32 pixels


def generator() -> nn.Module:
    layers = [nn.ConvTranspose2d(NOISE, WIDTHS[0], 4)]
    for wide, narrow in pairwise([*WIDTHS, 3]):
        layers += [nn.BatchNorm2d(wide), nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Tanh())


def critic() -> nn.Module:
    layers = []
    for narrow, wide in pairwise([3, *reversed(WIDTHS)]):
        layers += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(WIDTHS[0], 1, 4))


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main(folder: str, steps: int, out: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = recipes.faces(folder, batch_size=32, to="torch", device=device)

    torch.manual_seed(0)
    paint, judge = generator().to(device), critic().to(device)
    paint_optimizer = torch.optim.Adam(paint.parameters(), 2e-4, betas=(0.5, 0.999))
    judge_optimizer = torch.optim.Adam(judge.parameters(), 2e-4, betas=(0.5, 0.999))

    for step, batch in enumerate(islice(loader.repeat(), steps), start=1):
        real = batch["image"]  # float32 [B, 3, 64, 64] in [-1, 1], already on the device
        fake = paint(torch.randn(len(real), NOISE, 1, 1, device=device))
        judge_loss = (softplus(-judge(real)) + softplus(judge(fake.detach()))).mean()
        descend(judge_optimizer, judge_loss)
        paint_loss = softplus(-judge(fake)).mean()
        descend(paint_optimizer, paint_loss)
        if step % 100 == 0 or step == steps:
            print(f"step {step}: critic {judge_loss.item():.3f}, generator {paint_loss.item():.3f}")

    faces = paint(torch.randn(64, NOISE, 1, 1, device=device)).detach()
    sheet = faces.reshape(8, 8, 3, 64, 64).permute(0, 3, 1, 4, 2).reshape(512, 512, 3)
    Image.fromarray((sheet * 127.5 + 127.5).byte().cpu().numpy()).save(out)
    print(f"Saved 64 new faces to {out}\n{loader.report()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="images of faces; by default, drawn ones")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", default="faces.png")
    options = parser.parse_args()
    main(options.folder or smileys(), options.steps, options.out)
