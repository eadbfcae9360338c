"""torch's DataLoader, as a peer."""

import psutil

CORES = len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count()


class Rows:
    """A dataset made of a function."""

    def __init__(self, count, get):
        self.count, self.get = count, get

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.get(index)


def data_loader(dataset, batch_size, workers=CORES, **options):
    from torch.utils.data import DataLoader

    return DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        **options,
    )
