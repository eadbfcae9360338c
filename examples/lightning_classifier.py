"""An image classifier in Lightning. Run it again with more epochs, and it resumes.

python examples/lightning_classifier.py [FOLDER] --epochs 5
"""

import argparse
from pathlib import Path

import lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from smileys import smileys
from torch import nn

import batchline as bl
from batchline import vision


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 8 * 8, classes)),
        )
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=classes)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch["image"]), batch["label"])

    def validation_step(self, batch):
        self.accuracy.update(self.net(batch["image"]), batch["label"])
        self.log("accuracy", self.accuracy)  # exact on any number of ranks: none repeats a row

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


def main(folder: str, epochs: int, out: Path) -> None:
    images = bl.read_images(folder)
    train, valid = images.select("image", "label").split([9, 1])
    resize, normalize = vision.Resize((32, 32)), vision.Normalize(0.5, 0.5)
    train = train.map(resize, vision.RandomFlip(), normalize)
    valid = valid.map(resize, normalize)

    lightning.seed_everything(0)
    checkpoints = ModelCheckpoint(out, "latest", enable_version_counter=False)
    trainer = lightning.Trainer(max_epochs=epochs, callbacks=[checkpoints], logger=False)
    latest = out / "latest.ckpt"
    trainer.fit(
        Classifier(len(images.classes)),
        bl.Loader(train, 32, shuffle=True, to="torch"),
        bl.Loader(valid, 32, to="torch"),
        ckpt_path=latest if latest.exists() else None,
    )
    if "accuracy" in trainer.callback_metrics:
        trainer.print(f"accuracy {trainer.callback_metrics['accuracy']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a folder for each class; by default, drawings")
    parser.add_argument("--epochs", type=int, default=5, help="in all, over every run")
    parser.add_argument("--out", type=Path, default="lightning-checkpoints")
    options = parser.parse_args()
    main(options.folder or smileys(), options.epochs, options.out)
