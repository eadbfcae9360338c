"""Programs that end at a random moment without closing their loader: does any hang or abort?"""

import argparse
import collections
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import soak

PATIENCE_SECONDS = 60
SECOND_CTRL_C_SECONDS = 15
EXIT_CODES = {"return": {0}, "raise": {1}, "Ctrl-C": {-signal.SIGINT}}

PROGRAM = """
import pathlib, signal, sys, time
import batchline as bl, soak
folder, ending, executor, to, steps, seconds = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
data = soak.dataset(pathlib.Path(folder))
if to == "torch":
    import torch
    data = data.map_batch(lambda batch: batch | {"sum": torch.tensor(batch["image"]).exp().sum()})
batches = bl.Loader(data, 32, shuffle=True, executor=executor, workers=2, to=to).repeat()
for _ in range(int(steps)):
    next(batches)
print("ready", flush=True)
until = time.monotonic() + float(seconds)
for batch in batches:
    if ending != "Ctrl-C" and time.monotonic() > until:
        break
if ending == "raise":
    raise RuntimeError("on purpose")
"""


def family(program):
    with suppress(psutil.NoSuchProcess):
        return [parent := psutil.Process(program.pid), *parent.children(recursive=True)]
    return []


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def errors_once_ended(program, seconds):
    """None if it, or a worker that holds its output open, is still there after so long."""
    for _ in range(10 * seconds):  # counted, so that suspending this script is no hang
        with suppress(subprocess.TimeoutExpired):
            return program.communicate(timeout=0.1)[1]
    return None


def outcome(folder, ending, executor, to):
    steps = random.choice([0, 1, 5])  # after none, the end comes while the workers start
    seconds = random.uniform(0, 1) ** 2 * (0.2 if steps else 1.5)
    command = [
        sys.executable,
        "-c",
        PROGRAM,
        folder,
        ending,
        executor,
        to,
        str(steps),
        str(seconds),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parent, **pipes) as program:
        assert program.stdout.readline() == "ready\n", program.stderr.read()
        errors, result = None, "clean"
        if ending == "Ctrl-C":
            time.sleep(seconds)
            send(family(program), signal.SIGINT)  # as a terminal does
            if (errors := errors_once_ended(program, SECOND_CTRL_C_SECONDS)) is None:
                result = "second Ctrl-C"
                send(family(program), signal.SIGINT)
        if errors is None and (errors := errors_once_ended(program, PATIENCE_SECONDS)) is None:
            send(family(program), signal.SIGKILL)
            return "hang"
    if program.returncode not in EXIT_CODES[ending]:
        result = f"exit code {program.returncode}"
    elif ending == "raise" and "on purpose" not in errors:
        result = "another error"
    if result != "clean":
        print(f"{result}: {command[4:]}\n{errors}", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--torch", type=float, default=0.2, help="the share that use PyTorch")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    tally = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BATCHLINE_CACHE"] = f"{folder}/cache"
        soak.write_data(Path(folder))
        for _ in range(options.count):
            ending = random.choice(["return", "raise", "Ctrl-C", "Ctrl-C"])
            executor = random.choice(["threads", "auto", "processes"])
            to = "torch" if random.random() < options.torch else "numpy"
            tally[ending, executor, to, result := outcome(folder, ending, executor, to)] += 1
            print(tally.total(), ending, executor, to, result, file=sys.stderr)
    for kind, count in sorted(tally.items()):
        print(f"{count:4}", *kind)
    return any(result != "clean" for *_, result in tally)


if __name__ == "__main__":
    sys.exit(main())
