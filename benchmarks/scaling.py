"""Measure what keeps one of compare.py's workloads from scaling to many cores.

    python benchmarks/scaling.py faces ~/celeba

Two things cannot be spread over threads: the time under the GIL, and the consumer's own time for
each batch. With one worker, this measures both, and prints the rates that they allow.
"""

import threading
import time

from compare import arguments, prepared
from measure import forever, rate

from batchline import executors
from batchline.executors import gil


def main():
    options, workload = arguments(__doc__)
    executors.usable_cpus = lambda: 1  # the workloads leave `workers` at its default
    with prepared(options, workload) as data:
        batches = forever(workload.ours(data))
        next(batches)
        rate(batches, object, 1.5)
        consumer = time.thread_time()
        per_second = rate(batches, object, options.seconds)
        consumer = (time.thread_time() - consumer) / options.seconds / per_second

        samples, is_over = [], threading.Event()
        sampler = threading.Thread(target=sample, args=[samples, is_over])
        sampler.start()
        rate(batches, object, options.rounds * options.seconds)
        is_over.set()
        sampler.join()
    share, rows = sum(samples) / len(samples), per_second * workload.BATCH_SIZE
    print(f"one worker  {rows:12,.0f}/s")
    print(f"the GIL     {rows / share:12,.0f}/s   taken in {share:.1%} of {len(samples)} samples")
    print(
        f"consumer    {workload.BATCH_SIZE / consumer:12,.0f}/s   {consumer * 1e6:.0f} µs a batch"
    )


def sample(samples, is_over):
    while not is_over.is_set():
        samples.append(gil.is_gil_taken())


if __name__ == "__main__":
    main()
