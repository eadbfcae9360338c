"""What the examples train on when you name no folder: drawn faces, in a folder for each mood."""

import atexit
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

MOUTHS = {"happy": (20, 160), "sad": (200, 340), "surprised": (0, 360)}  # arcs, in degrees


def smileys(count: int = 1000) -> Path:
    """A temporary folder of 64×64 JPEGs, which are the same in every process."""
    root = Path(tempfile.mkdtemp(prefix="smileys-"))
    atexit.register(shutil.rmtree, root)
    for mood in MOUTHS:
        (root / mood).mkdir()
    rng = np.random.default_rng(0)
    for index, mood in enumerate(rng.choice(list(MOUTHS), count)):
        x, y = rng.integers(28, 37, 2).tolist()
        image = Image.new("RGB", (64, 64), tuple(rng.integers(0, 120, 3)))
        draw = ImageDraw.Draw(image)
        draw.circle((x, y), 26, tuple(rng.integers(160, 256, 3)))
        draw.circle((x - 10, y - 9), 3, "black")
        draw.circle((x + 10, y - 9), 3, "black")
        draw.arc((x - 13, y + 2, x + 13, y + 20), *MOUTHS[mood], "black", width=4)
        image.save(root / mood / f"{index:04d}.jpg")
    return root
