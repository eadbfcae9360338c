"""An image classifier in an accelerate loop, with gradient accumulation.

accelerate launch examples/accelerate_classifier.py [FOLDER] --epochs 5
"""

import argparse

import torch
from accelerate import Accelerator
from smileys import smileys
from torch import nn

import batchline as bl
from batchline import vision
from batchline.integrations.accelerate import PreparedLoader, gather_rows


def main(folder: str, epochs: int) -> None:
    accelerator = Accelerator(gradient_accumulation_steps=2)

    images = bl.read_images(folder)
    train, valid = images.select("image", "label").split([9, 1])
    resize, normalize = vision.Resize((32, 32)), vision.Normalize(0.5, 0.5)
    train = train.map(resize, vision.RandomFlip(), normalize)
    valid = valid.map(resize, normalize)
    train_batches = PreparedLoader(bl.Loader(train, 16, shuffle=True), accelerator)
    valid_batches = PreparedLoader(bl.Loader(valid, 16), accelerator)

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 8 * 8, len(images.classes))),
    )
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 3e-3))

    for epoch in range(epochs):
        for batch in train_batches:
            with accelerator.accumulate(model):
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()

        correct = 0
        with torch.no_grad():
            for batch in valid_batches:
                is_correct = model(batch["image"]).argmax(dim=1) == batch["label"]
                correct += gather_rows(accelerator, is_correct).sum()
        accelerator.print(f"epoch {epoch}: accuracy {correct / len(valid):.3f}")
    accelerator.end_training()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a folder for each class; by default, drawings")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    main(options.folder or smileys(), options.epochs)
