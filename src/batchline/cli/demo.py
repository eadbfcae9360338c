"""`batchline demo`: load a folder of images as a training run would, and show a batch."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import batchline as bl
from batchline import vision
from batchline.cli import output
from batchline.cli.timing import rate
from batchline.preview import counted
from batchline.progress import progress

_BATCH_SIZE, _SIDE, _SECONDS = 32, 128, 3.0


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "demo", help="load a folder of images and save a picture of a batch"
    )
    parser.add_argument("folder", nargs="?", help="by default, images that are generated")
    parser.add_argument("--out", default="batchline-demo.png", help="default: %(default)s")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if options.folder:
        return _demonstrate(Path(options.folder), options.out)
    with tempfile.TemporaryDirectory(prefix="batchline-demo-") as folder:
        _generate(Path(folder))
        return _demonstrate(Path(folder), options.out)


def _demonstrate(folder: Path, out: str) -> None:
    data = bl.read_images(folder, classes=False).select("image")
    output.say(f"{counted(len(data), 'image')} in {folder}")
    crop = vision.RandomResizedCrop(_SIDE, scale=(0.5, 1.0))
    data = data.map(crop, vision.RandomFlip(), vision.Normalize(0.5, 0.5))
    output.say(f"Shuffling, cropping at random to {_SIDE} pixels, flipping and normalising")

    with bl.Loader(data, _BATCH_SIZE, shuffle=True) as loader:
        batches, started = loader.repeat(), time.perf_counter()
        first = next(batches)["image"]
        waited = time.perf_counter() - started
        output.say(f"First batch after {waited:.1f} s: {first.dtype} {list(first.shape)}")
        with progress("Loading", None, delay=0) as advance:
            speed = rate((len(batch["image"]) for batch in batches), _SECONDS, advance)
        workers = counted(loader.report().workers, "worker")
        output.say(f"{speed:,.0f} images per second on {workers}")
    output.save(bl.show(first, data), out)
    output.say(f"Saved a picture of the first batch to {out}")


def _generate(folder: Path, count: int = 256) -> None:
    """Write JPEGs of numbered, coloured discs: the numbers show the shuffle and the flips."""
    from PIL import Image, ImageDraw

    rng = np.random.default_rng(0)
    for index in range(count):
        corners = Image.fromarray(rng.integers(0, 256, (2, 2, 3), np.uint8))
        image = corners.resize((320, 240), Image.Resampling.BILINEAR)
        draw = ImageDraw.Draw(image)
        discs = rng.integers(10, [310, 230, 40, 256, 256, 256], (8, 6))
        for x, y, radius, *colour in discs.tolist():
            draw.circle((x, y), radius, tuple(colour))
        style: Any = {"anchor": "mm", "font_size": 80, "stroke_width": 3, "stroke_fill": "black"}
        draw.text((160, 120), str(index), "white", **style)
        image.save(folder / f"{index:03d}.jpg", quality=90)
