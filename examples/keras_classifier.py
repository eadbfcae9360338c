"""An image classifier in Keras 3, on whichever backend KERAS_BACKEND names.

python examples/keras_classifier.py [FOLDER] --epochs 5
"""

import argparse

import keras
from smileys import smileys

import batchline as bl
from batchline import vision
from batchline.integrations.keras import KerasDataset


def main(folder: str, epochs: int) -> None:
    images = bl.read_images(folder)
    train, valid = images.split([9, 1])
    resize, normalize = vision.Resize((32, 32)), vision.Normalize(0.5, 0.5, layout="HWC")
    train = train.map(resize, vision.RandomFlip(), normalize)
    valid = valid.map(resize, normalize)
    train_batches = KerasDataset(bl.Loader(train, 32, shuffle=True), x="image", y="label")
    valid_batches = KerasDataset(bl.Loader(valid, 32), x="image", y="label")

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(len(images.classes), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(train_batches, validation_data=valid_batches, epochs=epochs, verbose=2)
    print(f"accuracy {model.evaluate(valid_batches, verbose=0, return_dict=True)['acc']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a folder for each class; by default, drawings")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    main(options.folder or smileys(), options.epochs)
