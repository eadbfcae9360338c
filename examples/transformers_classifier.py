"""A small ResNet in the Hugging Face Trainer. Run it again with more epochs, and it resumes.

python examples/transformers_classifier.py [FOLDER] --epochs 5
"""

import argparse
from pathlib import Path

import transformers
from smileys import smileys

import batchline as bl
from batchline import vision
from batchline.integrations.transformers import Trainer


def metrics(result: transformers.EvalPrediction) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(axis=1) == result.label_ids).mean()}


def main(folder: str, epochs: int, out: Path) -> None:
    images = bl.read_images(folder)
    train, valid = images.split([9, 1])
    resize, normalize = vision.Resize((64, 64)), vision.Normalize(0.5, 0.5)
    train = train.map(resize, vision.RandomFlip(), normalize).rename(pixel_values="image")
    valid = valid.map(resize, normalize).rename(pixel_values="image")

    transformers.set_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], num_labels=len(images.classes)
    )
    trainer = Trainer(
        transformers.ResNetForImageClassification(config),
        transformers.TrainingArguments(
            str(out),
            num_train_epochs=epochs,
            learning_rate=1e-2,
            save_steps=20,
            save_total_limit=1,
            report_to="none",
        ),
        train_dataset=bl.Loader(train, 32, shuffle=True),
        eval_dataset=bl.Loader(valid, 32),
        compute_metrics=metrics,
    )
    trainer.train(resume_from_checkpoint=any(out.glob("checkpoint-*")))
    trainer.accelerator.print(f"accuracy {trainer.evaluate()['eval_accuracy']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a folder for each class; by default, drawings")
    parser.add_argument("--epochs", type=int, default=5, help="in all, over every run")
    parser.add_argument("--out", type=Path, default="trainer-checkpoints")
    options = parser.parse_args()
    main(options.folder or smileys(), options.epochs, options.out)
