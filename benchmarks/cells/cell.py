"""What a cell is, and the loaders that most cells are made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from workloads import faces_busy
from workloads._torch import CORES

import batchline as bl

BATCH_SIZE = 32
# Warm-ups, in timed lengths. `executor="auto"` needs a while to use fewer threads, or processes.
WARM_UP, UNTIL_NARROWED, UNTIL_IN_PROCESSES = 0.3, 2, 5


@dataclass(frozen=True)
class Cell:
    """batchline and its peers at one job. Each is a function that gives an iterable of batches.

    Attributes:
        is_default: Whether ours is a Loader that is left to choose its executor and workers.
        warm_up: How long ours runs before the timing, as a multiple of the usual timed seconds.
        length: The same for the timing.
    """

    ours: Callable[[], Iterable]
    peers: dict[str, Callable[[], Iterable]]
    batch_size: int = BATCH_SIZE
    is_default: bool = True
    warm_up: float = WARM_UP
    length: float = 1
    training_step: Callable[[], object] = object

    def slow_to_settle(self):
        return replace(self, warm_up=UNTIL_IN_PROCESSES)

    def with_many_lists(self):
        """They bring on full garbage collections, of which the timing must hold its share."""
        return replace(self.slow_to_settle(), length=3)

    def beside_busy_thread(self):
        return replace(self, warm_up=UNTIL_IN_PROCESSES + 2, training_step=faces_busy.training_step)


def loading(data, peers, batch_size=BATCH_SIZE, warm_up=UNTIL_NARROWED, **options):
    """The cell of a Loader on `data()`. Each peer is a function of the batch size."""
    options = {"shuffle": True, "last": "drop", **options}

    def ours():
        order = options["shuffle"]() if callable(options["shuffle"]) else options["shuffle"]
        return bl.Loader(data(), batch_size, **{**options, "shuffle": order})

    sized = {name: lambda peer=peer: peer(batch_size) for name, peer in peers.items()}
    is_default = not options.keys() & {"executor", "workers"}
    return Cell(ours, sized, batch_size, is_default, warm_up)


def torch_loader(dataset, workers=0, *, by_batch=False, sampler=None, **options):
    """A peer: a DataLoader on `dataset()`. `by_batch` indexes it once a batch, as experts do."""

    def make(batch_size):
        from torch.utils.data import BatchSampler, DataLoader, RandomSampler

        rows = dataset()
        batches = BatchSampler((sampler or RandomSampler)(rows), batch_size, drop_last=True)
        how = {"batch_size": None, "sampler": batches} if by_batch else {"batch_sampler": batches}
        return DataLoader(
            rows, num_workers=workers, persistent_workers=workers > 0, **how, **options
        )

    return make


def torch_loaders(dataset, **options):
    """Two peers, for jobs where it is not plain whether workers pay."""
    return {
        "torch, inline": torch_loader(dataset, **options),
        "torch, workers": torch_loader(dataset, CORES, **options),
    }
