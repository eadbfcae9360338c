"""Cells on arrays in memory, where only the loader's work shows: order, collation, hand-over."""

import functools

import numpy as np
from workloads._torch import Rows

import batchline as bl
from cells import inputs
from cells.cell import loading, torch_loader, torch_loaders
from cells.tables import padded

RNG = np.random.default_rng(0)


def tensors(count=20_000, width=784):
    import torch

    return torch.utils.data.TensorDataset(*map(torch.from_numpy, inputs.vectors(count, width)))


def by_batch(dataset=tensors, **options):
    return {"torch, by batch": torch_loader(dataset, by_batch=True, **options)}


def on_vectors(count=20_000, width=784, **options):
    def ours():
        x, y = inputs.vectors(count, width)
        return bl.from_arrays(x=x, y=y)

    return loading(ours, by_batch(lambda: tensors(count, width)), **options)


def sampler(name, *arguments):
    def make(rows):
        import torch

        return getattr(torch.utils.data, name)(*arguments or [rows])

    return make


class Blocks:
    """A sampler of shuffled blocks, each shuffled within."""

    def __init__(self, rows):
        self.blocks = np.arange(len(rows)).reshape(-1, 1000)

    def __iter__(self):
        return iter(RNG.permuted(RNG.permutation(self.blocks), axis=1).ravel().tolist())


class ByLength:
    """A sampler that sorts shuffled pools by length, as transformers' does."""

    def __init__(self, rows):
        self.lengths = np.array(list(map(len, rows)))

    def __iter__(self):
        for pool in np.array_split(RNG.permutation(len(self.lengths)), len(self.lengths) // 4096):
            yield from pool[np.argsort(self.lengths[pool])].tolist()


def halves():
    data = inputs.vector_rows().gather(slice(None))
    return bl.concat(
        *(bl.from_arrays(**{k: v[n::2].copy() for k, v in data.items()}) for n in (0, 1))
    )


def torch_halves():
    return tensors(10_000) + tensors(10_000)


def torch_split():
    rows, kept = tensors(), RNG.permutation(20_000)[:16_000]
    return Rows(len(kept), lambda batch: rows[kept[batch]])


def tokens():
    return inputs.token_lists(np.random.default_rng(0))


def on_tokens(pad, collate, order=True, **options):
    peers = {"torch": torch_loader(tokens, collate_fn=collate, **options)}
    return loading(lambda: bl.from_arrays(ids=tokens()), peers, pad={"ids": pad}, shuffle=order)


def padded_with_mask(arrays):
    batch, lengths = padded(arrays)
    return batch, np.arange(batch.shape[1]) < lengths[:, None]


def grids():
    return [RNG.random(shape, np.float32) for shape in RNG.integers(16, 64, (5000, 2))]


def padded_grids(arrays):
    batch = np.zeros((len(arrays), *np.max([a.shape for a in arrays], axis=0)), np.float32)
    for row, array in zip(batch, arrays, strict=True):
        row[: array.shape[0], : array.shape[1]] = array
    return batch


def nested_rows():
    x, y = inputs.vectors(5000, 64)
    return [
        {"state": {"x": row, "speed": float(row[0])}, "action": int(label), "name": f"row {label}"}
        for row, label in zip(x, y, strict=True)
    ]


def tuple_rows():
    x, y = inputs.vectors(5000)
    return list(zip(x, y.tolist(), strict=True))


def on_rows(rows, **options):
    peers = {"torch": torch_loader(rows, collate_fn=options.get("collate"))}
    return loading(lambda: bl.from_dataset(rows()), peers, **options)


def dataset_object():
    x, y = inputs.vectors()
    return Rows(len(x), lambda row: (x[row], y[row]))


def stacked(rows):
    return np.stack([x for x, _ in rows]), [y for _, y in rows]


def noisy(row, rng):
    return {"x": row["x"] + rng.standard_normal(row["x"].shape, np.float32), "y": row["y"]}


def noisy_rows():
    x, y = inputs.vectors()
    return Rows(len(x), lambda row: noisy({"x": x[row], "y": y[row]}, RNG))


def centred(batch):
    return {"x": batch["x"] - batch["x"].mean(axis=0), "y": batch["y"]}


def centred_batches():
    x, y = inputs.vectors()
    return Rows(len(x), lambda rows: centred({"x": x[rows], "y": y[rows]}))


def jax_peer(batch_size):
    import jax

    x, y = inputs.vectors()
    batches = Rows(len(x), lambda rows: (x[rows], y[rows]))
    return torch_loader(lambda: batches, by_batch=True, collate_fn=jax.device_put)(batch_size)


def tensorflow_peer(batch_size):
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices(inputs.vectors())
    return rows.shuffle(len(rows)).repeat().batch(batch_size).prefetch(tf.data.AUTOTUNE)


def paddle_peer(batch_size):
    from paddle.io import DataLoader

    return DataLoader(dataset_object(), batch_size=batch_size, shuffle=True, drop_last=True)


def ordered(order, peers, data=inputs.vector_rows):
    return loading(data, peers, shuffle=order)


WEIGHTS = 1.0 + np.arange(20_000) % 10
weighted = functools.partial(sampler, "WeightedRandomSampler")

CELLS = {
    "source/arrays": on_vectors(),
    "source/list": on_rows(tuple_rows),
    "source/dataset-object": loading(
        lambda: bl.from_dataset(dataset_object()), torch_loaders(dataset_object)
    ).slow_to_settle(),
    "source/concat": loading(halves, {"torch": torch_loader(torch_halves)}),
    "source/split": loading(lambda: inputs.vector_rows().split([8, 2])[0], by_batch(torch_split)),
    "op/fields": loading(
        lambda: inputs.vector_rows().with_index().rename(label="y").select("x", "label"), by_batch()
    ),
    "op/function-with-rng": loading(
        lambda: inputs.vector_rows().map(noisy), torch_loaders(noisy_rows)
    ).slow_to_settle(),
    "op/map_batch": loading(
        lambda: inputs.vector_rows().map_batch(centred), by_batch(centred_batches)
    ),
    "order/none": ordered(False, by_batch(sampler=sampler("SequentialSampler"))),
    "order/Blocks": ordered(bl.order.Blocks(1000), by_batch(sampler=Blocks)),
    "order/Weighted": ordered(
        bl.order.Weighted(WEIGHTS), by_batch(sampler=weighted(WEIGHTS, 20_000))
    ),
    "order/Mix": ordered(
        bl.order.Mix([1, 3]),
        {
            "torch": torch_loader(
                torch_halves, sampler=weighted([1] * 10_000 + [3] * 10_000, 20_000)
            )
        },
        halves,
    ),
    "order/ByLength": on_tokens(
        bl.Pad(lengths="lengths"),
        padded,
        lambda: bl.order.ByLength(list(map(len, tokens()))),
        sampler=ByLength,
    ),
    "collation/pad": on_tokens(bl.Pad(mask="mask"), padded_with_mask),
    "collation/pad-2d": loading(
        lambda: bl.from_arrays(x=grids()),
        {"torch": torch_loader(grids, collate_fn=padded_grids)},
        pad={"x": bl.Pad(axis="all")},
    ),
    "collation/nested": on_rows(nested_rows),
    "collation/function": on_rows(tuple_rows, collate=stacked).slow_to_settle(),
    "collation/last-pad": on_vectors(last="pad"),
    "to/torch": on_vectors(to="torch"),
    "to/jax": loading(inputs.vector_rows, {"torch, device_put": jax_peer}, to="jax"),
    "to/tensorflow": loading(inputs.vector_rows, {"tf.data": tensorflow_peer}, to="tensorflow"),
    "to/paddle": loading(inputs.vector_rows, {"paddle.io": paddle_peer}, to="paddle"),
    "batch/1-arrays": on_vectors(batch_size=1),
    "batch/1024-arrays": on_vectors(batch_size=1024),
    "rows/100-arrays": on_vectors(96),
    "rows/10-million-arrays": on_vectors(10_000_000, 8),
    "consumer/busy-arrays": on_vectors().beside_busy_thread(),
}
