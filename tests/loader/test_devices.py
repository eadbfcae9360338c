import itertools
import os
import threading

import numpy as np
import pytest
from support import checksum, run_python

import batchline as bl

pytestmark = pytest.mark.frameworks

DATA = bl.from_arrays(x=np.arange(66, dtype=np.int32).reshape(22, 3), name=["a"] * 22)


@pytest.fixture(params=["torch", "jax"])
def target(request):
    if request.param == "torch":
        return {"to": "torch", "device": "cpu"}
    import jax

    return {"to": "jax", "device": jax.devices("cpu")[0]}


@pytest.mark.parametrize("prefetch", [None, 0])
def test_sending_ahead_changes_neither_batches_nor_states(target, prefetch):
    sent = bl.Loader(DATA, 4, shuffle=True, prefetch=prefetch, **target)
    plain = bl.Loader(DATA, 4, shuffle=True)
    states = []
    for steps in 6, 2, 7, 1:  # loops that are left early as well
        for ours, theirs in itertools.islice(zip(sent, plain, strict=True), steps):
            assert checksum(ours) == checksum(theirs)
            assert sent.state_dict() == plain.state_dict()
            states.append(sent.state_dict())
    for loader in sent, plain:
        loader.load_state_dict(states[2])
    assert checksum([sent.peek(), *sent]) == checksum([plain.peek(), *plain])


def test_the_next_batch_is_converted_before_it_is_asked_for(target):
    converted = [threading.Event(), threading.Event()]

    class Watched:
        dtype, shape = np.dtype(np.int32), (4, 3)

        def __init__(self, batch):
            self.x = batch["x"]

        def __array__(self, dtype=None, copy=None):
            converted[int(self.x[0, 0] > 0)].set()
            return self.x

    loader = bl.Loader(DATA[:8].map_batch(Watched), 4, workers=0, **target)
    next(iter(loader))
    assert converted[1].wait(30)
    assert loader.step == 1


@pytest.mark.parametrize("fault", ["row", "shape"])
def test_a_fault_in_the_batch_ahead_waits_for_its_turn(target, fault):
    def spoil(row):
        if row["x"][0] != 27:
            return row
        return bl.DROP if fault == "shape" else 1 / 0

    loader = bl.Loader(DATA.map(spoil), 4, last="drop", local_devices=2, **target)
    loop = iter(loader)
    assert [int(next(loop)["x"][0, 0, 0]) for _ in range(2)] == [0, 12]
    with pytest.raises(ValueError, match="full batches" if fault == "shape" else "row 9"):
        next(loop)
    assert loader.step == 2


def test_every_tensor_goes_to_the_torch_device_and_its_thread_ends_with_the_loader():
    import torch

    before = set(threading.enumerate())
    data = DATA.map_batch(lambda batch: {**batch, "own": [torch.ones(2)]})
    with bl.Loader(data, 4, to="torch", device="meta") as loader:
        for batch in loader.peek(), *loader:
            assert batch["x"].is_meta
            assert batch["own"][0].is_meta
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "torch", "device": "gpu"}, "not a torch device"),
        ({"to": "torch", "device": "cuda:99"}, "does not exist"),
        ({"to": "jax", "device": "cpu"}, "not a JAX device or sharding"),
    ],
)
def test_an_unknown_device_is_refused_when_the_loader_is_built(options, message):
    with pytest.raises(ValueError, match=message):
        bl.Loader(DATA, 4, **options)


def test_jax_batches_follow_a_device_or_a_sharding():
    code = """
        import jax, numpy as np, pytest
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        import batchline as bl

        x = np.arange(60).reshape(10, 6)
        data = bl.from_arrays(x=x).map_batch(lambda batch: {**batch, "weight": np.float32(1)})
        for batch in bl.Loader(data, 4, to="jax", device=jax.devices()[3]):
            assert batch["x"].devices() == {jax.devices()[3]}

        mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))
        sharding = NamedSharding(mesh, P("data", "model"))
        batches = list(bl.Loader(data, 4, last="pad", to="jax", device=sharding))
        assert np.array_equal(np.concat([batch["x"] for batch in batches])[:10], x)
        for batch in batches:
            assert batch["x"].sharding == sharding
            assert batch["batch_mask"].sharding.spec == P("data")
            assert batch["weight"].sharding.is_fully_replicated

        with pytest.raises(ValueError, match="multiple of 2"):
            bl.Loader(data, 5, to="jax", device=sharding)
        with pytest.raises(ValueError, match="A sharding needs full batches"):
            bl.Loader(data, 4, to="jax", device=sharding)
        assert len(list(bl.Loader(data, 3, to="jax", device=NamedSharding(mesh, P())))) == 4

        batch = bl.Loader(bl.from_arrays(x=x), 8, last="drop", local_devices=4, to="jax").peek()
        total = jax.pmap(lambda b: jax.lax.psum(b["x"].sum(), "devices"), "devices")(batch)
        assert total.tolist() == [x[:8].sum()] * 4
    """
    run_python(code, env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"})


@pytest.mark.gpu
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_a_slow_kernel_reads_its_own_batch_after_the_batch_is_dropped(has_own_stream):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    steps, width = 10_000, 1 << 16
    data = bl.from_arrays(
        x=np.broadcast_to(np.arange(steps, dtype=np.int32)[:, None], (steps, width))
    )
    sums = []
    with torch.cuda.stream(torch.cuda.Stream() if has_own_stream else None):
        for batch in bl.Loader(data, 1, to="torch", device="cuda"):
            assert batch["x"].is_cuda
            torch.cuda._sleep(2_000_000)  # cycles: the host runs far ahead of the device
            sums.append(batch["x"].sum())
            del batch
        assert torch.stack(sums).tolist() == [step * width for step in range(steps)]
