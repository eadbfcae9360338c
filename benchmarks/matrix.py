"""Time batchline's whole surface, a cell at a time, each beside what a user would otherwise pick.

    python benchmarks/matrix.py --inputs ~/matrix-inputs
    python benchmarks/matrix.py --inputs ~/matrix-inputs --results m.json 'source/*' op/Resize

Inputs are generated on first use, and kept if a folder is named. To time your own files, put them
there first, under the names in cells/inputs.py. Each side of a cell runs in a fork of this process,
so it needs Linux or macOS. Times drift on shared machines, so trust only the ratios.
"""

import argparse
import fnmatch
import gc
import importlib
import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import median

import numba
from cells import CELLS
from cells.cell import WARM_UP
from measure import forever, forked, rate
from workloads._torch import CORES

# Imported once for all forks. TensorFlow, JAX and Paddle start threads, so each fork has its own.
SHARED_IMPORTS = ["pyarrow.parquet", "torchvision.transforms.v2", "datasets", "webdataset"]


def rows_per_second(cell, make, seconds):
    if cell.length > 1:
        gc.collect()  # a fork's first one also copies the heap, which takes three times as long
    batches = forever(loader := make())
    next(batches)
    # Workers that begin together end together, so batches are counted one for each at a time.
    rounds = zip(*[batches] * CORES, strict=True)
    rate(rounds, cell.training_step, (cell.warm_up if make is cell.ours else WARM_UP) * seconds)
    result = rate(rounds, cell.training_step, cell.length * seconds) * CORES * cell.batch_size
    getattr(loader, "close", object)()
    return result


def measured(cell, seconds):
    """The cell's result. None if it needs a library that is not installed."""
    sides = {"batchline": cell.ours, **cell.peers}
    rates = {name: forked(rows_per_second, cell, make, seconds) for name, make in sides.items()}
    ours, peers = rates.pop("batchline"), {name: found for name, found in rates.items() if found}
    if not ours or not peers:
        return None
    return {
        "ratio": ours / max(peers.values()),
        "batchline": ours,
        "peers": peers,
        "is_default": cell.is_default and cell.batch_size >= 32,
    }


def line(name, result):
    peer = max(result["peers"], key=result["peers"].get)
    return (
        f"| {name}{'' if result['is_default'] else ' †'} | {result['ratio']:.2f} "
        f"| {result['batchline']:,.0f} | {result['peers'][peer]:,.0f} | {peer} |"
    )


def table(results):
    lines = ["| cell | ratio | rows/s | best peer's | best peer |", "|---|--:|--:|--:|---|"]
    lines += [line(*item) for item in sorted(results.items(), key=lambda item: item[1]["ratio"])]
    lines += ["", "† Not a Loader under defaults at batch 32 or more."]
    if ratios := [result["ratio"] for result in results.values() if result["is_default"]]:
        slower = sum(ratio < 1 for ratio in ratios)
        lines += [f"The other {len(ratios)}: median {median(ratios):.2f}, {slower} below 1."]
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cells", nargs="*", default=["*"], help="names or patterns; default: all")
    parser.add_argument("--inputs", type=Path, help="the folder to keep inputs in")
    parser.add_argument("--results", type=Path, help="a JSON file to add the results to")
    parser.add_argument("--seconds", type=float, default=0.6, help="to time each side")
    parser.add_argument("--list", action="store_true", help="only print the cells' names")
    options = parser.parse_args()
    names = [name for name in CELLS if any(fnmatch.fnmatch(name, p) for p in options.cells)]
    if options.list:
        return print(*names, sep="\n")
    if not names:
        parser.error("no cell has such a name; see --list")
    for module in SHARED_IMPORTS:
        with suppress(ModuleNotFoundError):
            importlib.import_module(module)
    numba.njit(lambda: None)()  # setting numba up takes longer than loading the kernels
    is_begun = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if is_begun else {}
    with tempfile.TemporaryDirectory(prefix="batchline-matrix-") as scratch:
        os.environ["BATCHLINE_CACHE"] = str(Path(options.inputs or scratch).resolve() / "cache")
        for name in names:
            if result := measured(CELLS[name], options.seconds):
                results[name] = result
            print(line(name, result) if result else f"{name}: not installed", file=sys.stderr)
            if options.results:
                options.results.write_text(json.dumps(results, indent=1))
    return print(table(results))


if __name__ == "__main__":
    main()
