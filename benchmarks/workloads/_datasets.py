"""Hugging Face `datasets`, uniformly shuffled, as peers."""

import os

from workloads._torch import CORES

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


def peers(load, batch_size):
    """The two fastest ways to batch the dataset that `load(data)` gives."""

    def shuffled_batches(data):
        """No DataLoader, so no batch is pickled."""
        dataset = load(data)
        while True:
            yield from dataset.shuffle(keep_in_memory=True).iter(batch_size, drop_last_batch=True)

    def batches_in_workers(data):
        """Each worker indexes a whole batch at once, so no row is collated."""
        from torch.utils.data import BatchSampler, DataLoader, RandomSampler

        dataset = load(data)
        sampler = BatchSampler(RandomSampler(dataset), batch_size, drop_last=True)
        options = {"collate_fn": dict, "num_workers": CORES, "persistent_workers": True}
        return DataLoader(dataset, None, sampler=sampler, **options)

    return {"datasets": shuffled_batches, "datasets, workers": batches_in_workers}
