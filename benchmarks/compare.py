"""Run batchline and its peers in turn on one workload, and print the ratio to the best of them.

    python benchmarks/compare.py faces ~/celeba
    python benchmarks/compare.py arrays

Each run has a process of its own. Times drift on shared machines, so trust only the ratios.
"""

import argparse
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from measure import measure, stop_children

WORKLOADS = sorted(path.stem for path in Path(__file__).with_name("workloads").glob("[!_]*.py"))


def run(options, data, loader):
    """Measure one loader in a new process. None if its library is not installed."""
    command = [sys.executable, __file__, options.workload, str(data), "--only", loader]
    done = subprocess.run(
        [*command, f"--seconds={options.seconds}"], capture_output=True, text=True
    )
    if done.returncode and "ModuleNotFoundError" not in done.stderr:
        sys.exit(done.stderr)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def compare(options, workload, data):
    floors = getattr(workload, "FLOORS", {})
    rates = {name: [] for name in ["batchline", *workload.PEERS, *floors]}
    for _ in range(options.rounds):
        for name in list(rates):
            if result := run(options, data, name):
                rates[name].append(result["samples_per_s"])
                print(
                    f"{name:<20}{result['samples_per_s']:>12,.0f}/s   first batch "
                    f"{result['first_batch_s']:.2f} s   {result['memory_mb']:,} MB",
                    flush=True,
                )
            else:
                print(f"{name:<20}not installed")
                del rates[name]
    ours = rates.pop("batchline")
    if peers := [rates[name] for name in workload.PEERS if name in rates]:
        rates["the best peer"] = [max(one_round) for one_round in zip(*peers, strict=True)]
    for name, theirs in rates.items():
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        print(f"{median(ratios):6.2f}x {name} ({min(ratios):.2f} to {max(ratios):.2f})")


def arguments(description):
    """The command line's options, and the workload that they name."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("files", nargs="?", type=Path, help="see the workload's docstring")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--only", metavar="LOADER", help=argparse.SUPPRESS)
    options = parser.parse_args()
    workload = importlib.import_module(f"workloads.{options.workload}")
    if options.files is None and workload.NEEDS_FILES:
        parser.error(f"this workload needs files:\n{workload.__doc__}")
    return options, workload


@contextmanager
def prepared(options, workload):
    with tempfile.TemporaryDirectory(prefix="batchline-benchmark-") as scratch:
        os.environ["BATCHLINE_CACHE"] = os.path.join(scratch, "cache")
        prepare = getattr(workload, "prepare", lambda files, scratch: files or scratch)
        yield prepare(options.files, Path(scratch))


def main():
    options, workload = arguments(__doc__)
    if options.only:
        loaders = {"batchline": workload.ours, **workload.PEERS, **getattr(workload, "FLOORS", {})}
        result = measure(lambda: loaders[options.only](options.files), workload, options.seconds)
        print(json.dumps(result), flush=True)
        stop_children()
        os._exit(0)  # several peers hang or abort when left mid-epoch
    with prepared(options, workload) as data:
        compare(options, workload, data)


if __name__ == "__main__":
    main()
