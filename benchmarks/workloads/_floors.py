"""Floors: the work that no loader can avoid, on all cores. They make no batches."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from workloads._torch import CORES


def on_all_cores(start, batches_per_call=1):
    """Yield once for each batch of work. `start()` gives each core its function to repeat."""
    works = [start() for _ in range(CORES)]
    with ThreadPoolExecutor(CORES) as pool:
        running = [pool.submit(work) for work in works * 2]
        for turn in itertools.cycle(range(len(running))):
            running[turn].result()
            running[turn] = pool.submit(works[turn % CORES])
            yield from range(batches_per_call)


def copying(dataset_bytes, read_bytes, batch_bytes):
    """For each batch, one memcpy from a dataset's worth of memory, and a memset for the rest."""
    source, together = np.ones(dataset_bytes, np.uint8), max((8 << 20) // batch_bytes, 1)

    def start():
        out, dice = np.empty(together * batch_bytes, np.uint8), np.random.default_rng()
        size = together * read_bytes

        def work():
            first = dice.integers(dataset_bytes - size + 1)
            out[:size] = source[first : first + size]
            out[size:].fill(0)

        return work

    return on_all_cores(start, together)


def decoding(read, batches, batch_bytes=0):
    """Whole JPEGs decoded by simplejpeg into a used buffer, and a memset of the batch's size."""
    from simplejpeg import decode_jpeg

    batches = itertools.cycle(batches)

    def start():
        pixels, out = np.empty(1 << 27, np.uint8), np.empty(batch_bytes, np.uint8)

        def work():
            for row in next(batches):
                with suppress(ValueError):
                    decode_jpeg(read(row), buffer=pixels)
            out.fill(0)

        return work

    return on_all_cores(start)
