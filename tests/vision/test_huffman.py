"""Our reader of Huffman codes, against Pillow and against the reader that it stands in for."""

import io
import random

import numpy as np
import pytest
from guarantees.effort import SEED, scaled
from PIL import Image, ImageFile
from support import encoded, noise

import batchline as bl
from batchline import vision
from batchline.vision import libjpeg

SIZE = (150, 203)


def scene(seed=0):
    """Noise for long codes and full blocks, slopes for short ones, and hard edges for large DCs."""
    pixels = np.array(Image.fromarray(noise(6, 8, seed=seed)).resize(SIZE[::-1]))
    pixels[40:90, 30:120] = noise(50, 90, seed=seed)
    pixels[96:128] = 255 * (np.arange(SIZE[1])[:, None] // 16 % 2)
    return pixels


@pytest.fixture(autouse=True)
def _room_to_optimize(monkeypatch):
    monkeypatch.setattr(ImageFile, "MAXBLOCK", 1 << 20)


@pytest.fixture
def unread_bits(monkeypatch):
    """After each call of the kernel, how much of its last file our reader has left."""
    found, decode_all = [], libjpeg._decode_all

    def watched(library, decoder, scan, *rest):
        scan["position"], scan["length"] = 0, -1
        done = decode_all(library, decoder, scan, *rest)
        found.append((scan["length"] - scan["position"]).item())
        return done

    monkeypatch.setattr(libjpeg, "_decode_all", watched)
    return found


def decoded(files, *ops):
    return bl.from_arrays(image=files).map(vision.Decode(), *ops)


def by_pillow(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


@pytest.mark.parametrize("quality", [40, 90, 100])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
@pytest.mark.parametrize(
    "options",
    [{}, {"optimize": True}, {"restart_marker_blocks": 1}, {"restart_marker_blocks": 7}],
    ids=str,
)
def test_it_reads_every_code_and_gives_pillows_pixels(quality, subsampling, options, unread_bits):
    if subsampling == "grey":
        file = encoded(scene()[..., 0], "JPEG", quality=quality, **options)
    else:
        file = encoded(scene(), "JPEG", quality=quality, subsampling=subsampling, **options)
    assert (decoded([file])[0]["image"] == by_pillow(file)).all()
    assert 0 <= unread_bits[0] < 8

    crops = decoded([file] * 8, vision.RandomCrop((37, 45))).gather(slice(None))["image"]
    arrays = bl.from_arrays(image=[by_pillow(file)] * 8).map(vision.RandomCrop((37, 45)))
    assert (crops == arrays.gather(slice(None))["image"]).all()


def test_no_file_is_read_with_the_tables_of_the_one_before():
    kinds = [{}, {}, {"optimize": True}, {"optimize": True}, {"keep_rgb": True}, {}]
    files = [encoded(scene(seed), "JPEG", **kind) for seed, kind in enumerate(kinds)]
    files.insert(3, encoded(scene()[..., 0], "JPEG", optimize=True))
    assert (decoded(files).gather(slice(None))["image"] == list(map(by_pillow, files))).all()


def test_a_damaged_file_fares_as_it_does_with_libjpegs_reader(monkeypatch):
    def outcome(file):
        try:
            return decoded([file])[0]["image"].tobytes()
        except bl.DataError:
            return None

    dice, files = random.Random(SEED), []
    kinds = [{}, {"optimize": True, "quality": 98}, {"restart_marker_rows": 1}]
    originals = [encoded(scene(), "JPEG", **kind) for kind in kinds]
    for _ in range(scaled(300)):
        file = bytearray(dice.choice(originals))
        at = dice.randrange(file.index(b"\xff\xc4"), dice.choice([700, len(file)]))
        patch = dice.choice(
            [dice.randbytes(1), b"", b"\xff", b"\xff\0" * 3, b"\xff\xd3", bytes(40)]
        )
        file[at : at + dice.choice([0, 1, 1, 200])] = patch
        files.append(bytes(file))
    ours = list(map(outcome, files))

    library = libjpeg._library().copy()
    library["read_mcu"] = 0
    monkeypatch.setattr(libjpeg, "_library", lambda: library)
    assert [n for n, file in enumerate(files) if outcome(file) != ours[n]] == []
    assert 0.1 < ours.count(None) / len(ours) < 0.9
