"""Time one loader in this process: samples per second, first batch, and memory."""

import time
from contextlib import suppress

import psutil

from batchline.cli.timing import memory_bytes

WARM_UP_SECONDS = 1.5


def measure(make_loader, workload, seconds):
    """Count batches for a while, after warming up. The turn of an epoch is inside the timing."""
    started = time.perf_counter()
    batches = forever(make_loader())
    next(batches)
    first = time.perf_counter() - started
    step = getattr(workload, "training_step", lambda: None)
    rate(batches, step, getattr(workload, "WARM_UP_SECONDS", WARM_UP_SECONDS))
    samples_per_s = rate(batches, step, seconds) * workload.BATCH_SIZE
    return {
        "samples_per_s": samples_per_s,
        "first_batch_s": first,
        "memory_mb": memory_bytes() >> 20,
    }


def forever(loader):
    while True:
        yield from loader


def rate(batches, step, seconds):
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        next(batches)
        step()
        count += 1
    return count / elapsed


def stop_children():
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
