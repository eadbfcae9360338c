"""Runs random tests with one seed after another, until they have had their CPU time.

In tests/: `python -m guarantees.longer --minutes 10 tar states`
"""

import argparse
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

# The words that choose each target's tests, and a scale at which one seed takes under a minute.
TARGETS = {
    "model": ("what_the_model_does", 4),
    "framing": ("framing or payload or any_lines or json_lines or npy_header or csv", 20),
    "indexes": ("damaged_index or lmdb_sizes", 20),
    "tar": ("any_tar", 40),
    "caches": ("damaged_cache or unpacked", 20),
    "states": ("any_state", 200),
    "images": ("any_jpeg or any_png", 40),
    "kernels": ("kernels_stay", 100),
}


def cpu_minutes():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (used.ru_utime + used.ru_stime) / 60


def run(target, minutes, seed):
    """Returns how many seeds failed."""
    words, scale = TARGETS[target]
    files = [str(Path(__file__).with_name(name)) for name in ("test_fuzz.py", "test_model.py")]
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", words]
    start, spent, failures = cpu_minutes(), 0, 0
    while spent < minutes:
        chosen = {"BATCHLINE_TEST_SCALE": str(scale), "BATCHLINE_TEST_SEED": str(seed)}
        with tempfile.TemporaryDirectory() as scratch:
            options = {"env": os.environ | chosen, "capture_output": True, "text": True}
            done = subprocess.run([*command, "--basetemp", scratch], check=False, **options)
        if done.returncode:
            failures += 1
            again = shlex.join(["env", *map("=".join, chosen.items()), *command])
            print(done.stdout, done.stderr, f"To repeat it: {again}", sep="\n")
        spent = cpu_minutes() - start
        print(f"{target}: seed {seed}, {spent:.1f} CPU minutes, {failures} failed", flush=True)
        seed += 1
    return failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", choices=TARGETS)
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time, for each target")
    parser.add_argument("--seed", type=int, default=1, help="the first one")
    given = parser.parse_args()
    sys.exit(sum(run(target, given.minutes, given.seed) for target in given.targets) > 0)
