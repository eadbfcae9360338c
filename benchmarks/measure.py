"""Time one loader in this process: samples per second, first batch, and memory."""

import json
import os
import sys
import time
import traceback
from contextlib import suppress

import psutil

from batchline.cli.timing import memory_bytes

os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    TF_CPP_MIN_LOG_LEVEL="3",
    TOKENIZERS_PARALLELISM="false",
)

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


def forked(function, *arguments):
    """The function's result, from a fork of this process. None if it lacks a library."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        answer = None
        try:
            answer = function(*arguments)
        except ModuleNotFoundError:
            pass
        except BaseException:
            traceback.print_exc()
            answer = "failed"
        os.write(writing, json.dumps(answer).encode() + b"\n")
        stop_children()
        os._exit(0)  # several peers hang or abort when left mid-epoch
    os.close(writing)
    with open(reading) as pipe:
        answer = json.loads(pipe.readline() or '"failed"')
    os.waitpid(child, 0)
    return sys.exit(f"{function.__name__} failed.") if answer == "failed" else answer
