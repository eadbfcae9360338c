import keras
import numpy as np
from common import record, refusal

import batchline as bl
from batchline.integrations.keras import KerasDataset

X = np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
Y, W = X**2 + X, np.arange(21, dtype=np.float32)
DATA = bl.from_arrays(x=X, y=Y, w=W, name=list("abcdefghijklmnopqrstu"))


def new_model(**options):
    """Not yet built, so that Keras reads a batch for its shapes."""
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.1), "mse", weighted_metrics=["mae"], **options)
    return model


def weights(model):
    return [weight.item() for weight in model.get_weights()]


def fitted(first_epoch=0, last="short", compiled=None, **options):
    """The weights after `fit`, and after the same epochs' batches given one by one."""
    ours, plain = (bl.Loader(DATA, 4, shuffle=True, last=last) for _ in range(2))
    ours.set_epoch(first_epoch)
    plain.set_epoch(first_epoch)
    model, twin = new_model(**compiled or {}), new_model()
    valid = KerasDataset(bl.Loader(DATA, 4), "x", "y")
    history = model.fit(
        KerasDataset(ours, "x", "y"), validation_data=valid, epochs=3, verbose=0, **options
    )
    batches = plain.repeat()
    for _ in range(3 * options.get("steps_per_epoch", len(plain))):
        batch = next(batches)
        twin.train_on_batch(batch["x"], batch["y"], batch.get("batch_mask"))
    return {
        "fit": [*weights(model), history.history["val_loss"][-1]],
        "by hand": [*weights(twin), twin.test_on_batch(X, Y, return_dict=True)["loss"]],
    }


def evaluated(data, *fields, last):
    dataset = KerasDataset(bl.Loader(data, 4, last=last), *fields)
    model = new_model()
    return [model.evaluate(dataset, verbose=0, return_dict=True) for _ in range(2)]


def first_batch(*arguments):
    return KerasDataset(*arguments)[0]


pairs = DATA.select("x", "y", as_tuple=True)
# As many time steps as rows in a batch, so that a mask on the wrong axis would still broadcast.
sequences = bl.from_arrays(x=X[:, None].repeat(4, axis=1), y=Y[:, None].repeat(4, axis=1))
classifier = keras.Sequential([keras.layers.Dense(2, kernel_initializer="zeros")])
classifier.compile(loss="sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
tags = bl.from_arrays(
    x=np.ones((21, 4, 1), np.float32), y=np.arange(21).repeat(4).reshape(21, 4) % 2
)
tagged = KerasDataset(bl.Loader(tags, 4, last="pad"), "x", "y")
inputs = {name: keras.Input((1,), name=name) for name in "xy"}
adder = keras.Model(inputs, inputs["x"] + inputs["y"])
results = {
    "fits": {
        "defaults": fitted(),
        "padded": fitted(last="pad"),
        "from a later epoch": fitted(first_epoch=2),
        "steps_per_epoch": fitted(steps_per_epoch=2),
        "steps_per_execution": fitted(compiled={"steps_per_execution": 3}),
    },
    "evaluations": {
        "short": evaluated(DATA, "x", "y", last="short"),
        "pad": evaluated(DATA, "x", "y", last="pad"),
        "short tuples": evaluated(pairs, last="short"),
        "pad tuples": evaluated(pairs, last="pad"),
        "pad sequences": evaluated(sequences, "x", "y", last="pad"),
        "weighted": evaluated(DATA, "x", "y", "w", last="pad"),
    },
    "share of even rows": classifier.evaluate(tagged, verbose=0, return_dict=True)["accuracy"],
    "predictions": new_model().predict(KerasDataset(bl.Loader(DATA, 4), "x"), verbose=0).tolist(),
    "sums": adder.predict(KerasDataset(bl.Loader(DATA, 4), ["x", "y"]), verbose=0).tolist(),
    "refusals": {
        "dataset": refusal(KerasDataset, DATA, "x"),
        "unnamed": refusal(first_batch, bl.Loader(DATA, 4)),
        "unknown": refusal(first_batch, bl.Loader(DATA, 4), "z"),
        "short epoch": refusal(
            list, KerasDataset(bl.Loader(DATA.map(lambda r: r if r["w"] else bl.DROP), 1), "x")
        ),
    },
}
if keras.backend.backend() == "jax":
    sharded = KerasDataset(bl.Loader(DATA, 4, rank=0, world_size=2), "x", "y")
    with keras.distribution.DataParallel().scope():
        results["sharded twice"] = refusal(new_model().fit, sharded, verbose=0)
record(**results)
