"""In each process of a jax.distributed job: epochs with a collective at each step."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import batchline as bl


def numbers(rows):
    return bl.from_arrays(id=np.arange(rows), x=np.arange(rows * 2.0).reshape(rows, 2))


def counts(rows, **options):
    """For each step, how often each row was seen on any host."""
    steps = []
    for batch in bl.Loader(numbers(rows), 2, shuffle=True, to="jax", **options):
        real = np.asarray(batch["id"])[batch.get("batch_mask", ...)]
        steps.append(process_allgather(np.bincount(real, minlength=rows)).sum(0).tolist())
    return steps


seen = {
    f"{rows} {last}": counts(rows, last=last)
    for rows in (5, 21, 101)
    for last in ("short", "drop", "pad")
}

devices = np.reshape(jax.devices(), (2, 2))  # a host in each row
shardings = {
    "split": NamedSharding(Mesh(devices, ("a", "b")), PartitionSpec(("a", "b"))),
    "reversed": NamedSharding(Mesh(devices[::-1], ("a", "b")), PartitionSpec("a", "b")),
    "explicit": NamedSharding(jax.make_mesh((4,), ("a",)), PartitionSpec("a")),
    "whole": NamedSharding(Mesh(devices, ("a", "b")), PartitionSpec()),
    "replicas": NamedSharding(Mesh(devices, ("a", "b")), PartitionSpec("b", "a")),
}
for name, sharding in shardings.items():
    world_size = bl.Loader(numbers(8), 4, to="jax", device=sharding).world_size
    loader = bl.Loader(
        numbers(21), 8 // world_size, shuffle=True, last="pad", to="jax", device=sharding
    )
    batches = list(loader)
    assert all(batch["x"].sharding == sharding for batch in batches)
    whole = [process_allgather(batch["x"], tiled=True).tolist() for batch in batches]
    seen[name] = {"rank": loader.rank, "world_size": world_size, "x": whole}

with pytest.raises(ValueError, match=r"Give every bl\.Pad a `to`"):
    bl.Loader(numbers(8), 4, pad={"x": bl.Pad()}, to="jax", device=shardings["split"])

with pytest.raises(ValueError, match="does not fit int32"):
    bl.Loader(bl.from_arrays(x=[2**31] * 8), 4, to="jax", device=shardings["split"]).peek()

Path(sys.argv[1], f"{jax.process_index()}.json").write_text(json.dumps(seen))
