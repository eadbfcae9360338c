"""`batchline bench`: how fast batches come, where the time goes, and what to change."""

from __future__ import annotations

import argparse
import importlib.util
import json
import subprocess
import sys
from typing import Any

import batchline as bl
from batchline import checks, preview, vision
from batchline.cli import formats, output
from batchline.cli.source import Source, add_source, open_source
from batchline.cli.timing import memory_bytes, timed
from batchline.digest import sampled_rows
from batchline.errors import UsageError
from batchline.recipes.images import IMAGENET_MEAN, IMAGENET_STD
from batchline.vision.formats import EXTENSIONS

_BATCH_SIZE = 64


def add_to(commands: Any) -> None:
    parser = commands.add_parser("bench", help="time a loader, and say what would make it faster")
    add_source(parser)
    add = parser.add_argument
    add("--batch-size", type=int, metavar="N", help=f"default: {_BATCH_SIZE}")
    add("--workers", type=int, metavar="N", help="default: one for each CPU")
    add("--size", type=int, default=224, metavar="N", help="of image crops (default: %(default)s)")
    add("--seconds", type=float, default=5.0, metavar="S", help="to time (default: %(default)s)")
    add("--against", choices=["torch"], help="also time torch's DataLoader on an image folder")
    output.add_json(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    checks.number("--seconds", options.seconds, low=0)
    source = open_source(options.source)
    if not len(source.data):
        raise UsageError(f"{source.code} has no rows.")
    if options.against:
        _require_comparable(source)
    with _loader(source, options) as loader:
        facts = _measured(loader, options.seconds)
    if options.against:
        settings = options.size, loader.batch_size, facts["workers"], options.seconds
        command = [sys.executable, "-m", "batchline.cli.torch_peer"]
        done = subprocess.run(
            [*command, json.dumps([options.source, *settings])], stdout=subprocess.PIPE
        )
        if done.returncode:
            raise bl.DataError("torch's DataLoader failed on this folder, as printed above")
        facts["torch"] = json.loads(done.stdout.splitlines()[-1])
    (output.print_json if options.json else _print)(facts)
    return 0


def _require_comparable(source: Source) -> None:
    if not source.code.startswith("bl.read_images"):
        raise UsageError("--against torch needs a folder of images as its SOURCE.")
    if not importlib.util.find_spec("torchvision"):
        raise UsageError("--against torch needs torchvision. Run `pip install torchvision`.")


def _loader(source: Source, options: argparse.Namespace) -> bl.Loader:
    """A script's own, or else a shuffling one that gives a file's images the usual training ops."""
    if source.loader is not None:
        if options.batch_size is not None or options.workers is not None:
            raise UsageError(
                f"{source.code} is a Loader: set batch_size and workers in its script."
            )
        return source.loader
    data = source.data
    if source.format in (formats.IMAGES, formats.WEBDATASET):
        for field in ["image"] if source.format == formats.IMAGES else _common_images(data):
            data = data.map(
                vision.RandomResizedCrop(options.size, field=field),
                vision.RandomFlip(field=field),
                vision.Normalize(IMAGENET_MEAN, IMAGENET_STD, field=field),
            )
    size = _BATCH_SIZE if options.batch_size is None else options.batch_size
    collate = None if source.format in (formats.SCRIPT, formats.IMAGES) or _stacks(data) else list
    return bl.Loader(data, size, shuffle=True, workers=options.workers, collate=collate)


def _common_images(data: bl.Dataset) -> list[str]:
    rows = [data[row].keys() for row in sampled_rows(len(data), 32)]
    return [name for name in rows[0] if name in EXTENSIONS and all(name in row for row in rows)]


def _stacks(data: bl.Dataset) -> bool:
    """Nobody has said how to pad a file's rows, so where they differ, a batch is a list of them."""
    try:
        data.gather(sampled_rows(len(data), 256))
    except bl.DataError:
        return False
    return True


def _measured(loader: bl.Loader, seconds: float) -> dict[str, Any]:
    sizes, reports = (loader.batch_size for _ in loader.repeat()), []
    facts = timed(sizes, seconds, "batchline", lambda: reports.append(loader.report()))
    report = loader.report().since(reports[0])
    return {
        "dataset": preview.summary(loader.dataset.node),
        "batch_size": loader.batch_size,
        **facts,
        "samples_per_second": report.rows / report.seconds,  # short batches count for less
        "memory_bytes": memory_bytes(),
        "workers": report.workers,
        "executor": report.executor,
        "epochs": loader.report().rows * loader.world_size / len(loader.dataset),
        "stages": report.shares,
        "advice": report.advice,
    }


def _print(facts: dict[str, Any]) -> None:
    output.paragraph(facts["dataset"], "bold")
    workers = preview.counted(facts["workers"], "worker")
    output.say(f"Batches of {facts['batch_size']}, on {workers} ({facts['executor']})")
    output.say()
    runs = {"batchline": facts} | ({"torch": facts["torch"]} if "torch" in facts else {})
    lines = [
        (
            name,
            f"{run['samples_per_second']:,.0f}",
            f"{run['first_batch_seconds']:.2f} s",
            output.size(run["memory_bytes"]),
        )
        for name, run in runs.items()
    ]
    output.table(lines, ("", "samples/s", "first batch", "memory"))
    if "torch" in facts:
        ratio = facts["samples_per_second"] / facts["torch"]["samples_per_second"]
        output.say(f"batchline has {ratio:.2f} times the speed of torch.")
    output.say()
    shares = {name: share for name, share in facts["stages"].items() if share >= 0.005}
    bars = [(name, f"{share:4.0%}", "#" * round(share * 40)) for name, share in shares.items()]
    output.table(bars, ("stage", "time", ""))
    output.say()
    for line in facts["advice"]:
        output.paragraph(line)
    if facts["epochs"] > 1.5:
        output.paragraph(
            f"This took {facts['epochs']:,.0f} epochs, so any files probably came from memory. "
            "A larger dataset may be slower.",
            "dim",
        )
