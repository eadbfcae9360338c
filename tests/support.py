"""Helpers that many test files share."""

import hashlib
import io
import subprocess
import sys
import textwrap

import numpy as np
from PIL import Image


def checksum(value):
    """A hash of a batch, or of a list of batches: structure, dtypes, shapes and bytes."""
    if isinstance(value, dict):
        text = repr([(key, checksum(item)) for key, item in value.items()]).encode()
    elif isinstance(value, list | tuple):
        text = repr([checksum(item) for item in value]).encode()
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        text = f"{array.dtype}{array.shape}".encode() + array.tobytes()
    else:
        text = repr(value).encode()
    return hashlib.sha256(text).hexdigest()[:16]


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def encoded(pixels, format="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, format, **options)
    return file.getvalue()


def write_images(folder, names, size=(24, 32)):
    """Write a different JPEG or PNG of noise under each name."""
    for seed, name in enumerate(names):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        format = "PNG" if name.lower().endswith("png") else "JPEG"
        path.write_bytes(encoded(noise(*size, seed=seed), format))
    return folder


def run_python(code, *arguments, timeout=120, **options):
    """Run code in a new interpreter and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
