"""Calls the compiled kernels at awkward sizes, for a process that checks numba's bounds."""

import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
from guarantees import shelf
from guarantees.damage import damaged, some_records
from guarantees.effort import SEED, scaled
from PIL import Image
from support import checksum, encoded, noise

import batchline as bl
from batchline import vision
from batchline.storage.records import framed
from batchline.text.proof import Frame
from batchline.text.word_table import LONGEST_WORD, WordTable

SIDES = [1, 2, 3, 7, 8, 9, 15, 16, 17, 33, 70]


def run(folder):
    dice = random.Random(SEED)
    for _ in range(scaled(300)):
        _augment(dice)
    parse_examples(Path(folder), dice)
    parse_integer_lists(Path(folder), dice)
    for _ in range(scaled(10)):
        _look_up_words(dice)
    for write in shelf.images, shelf.tar, shelf.tfrecord, shelf.parquet, shelf.lmdb:
        (own := Path(folder, write.__name__)).mkdir()
        data = write(own, list(range(37)), False)
        for view in data, data.cache(Path(folder, "cache")):
            for count in range(1, 30):
                rows = dice.choices(range(37), k=count)
                assert (view.gather(rows)["image"] == list(map(shelf.pixels, rows))).all()
    for _ in range(scaled(10)):
        arrays = [np.ones(dice.choices(SIDES, k=3)) for _ in range(9)]
        batch = bl.collate(arrays, bl.Pad(axis="all"))
        assert batch.sum() == sum(array.size for array in arrays)


def parse_examples(folder, dice):
    """A kernel parses many records and protobuf parses one. They must agree on damaged ones."""
    payload = some_records(folder / "one", 1)[12:-4]
    records = [framed(damaged(dice, payload)) for _ in range(scaled(100))]
    signalling = payload.replace(np.float32(1).tobytes(), b"\1\0\x80\x7f")  # a NaN
    (folder / "many").write_bytes(b"".join([framed(payload), framed(signalling), *records]))
    kinds = {"id": "int64", "x": "float32", "text": "bytes"}
    data = bl.read_tfrecord(folder / "many", {k: bl.Feature(v, (-1,)) for k, v in kinds.items()})
    _require_same_alone_and_together(data)


def parse_integer_lists(folder, dice):
    """The same, for the kernel that takes lists of integers out of JSON Lines."""
    line = json.dumps(
        {"a": list(range(-3, 14)), "b": ['\\"[1]', [2]], "c": [0], "d": [10**18]}
    ).encode()
    lines = [line, *(damaged(dice, line) for _ in range(scaled(100)))]
    (folder / "lists.jsonl").write_bytes(b"\n".join([line] * 20 + lines))
    _require_same_alone_and_together(bl.read_lines(folder / "lists.jsonl"))


def _require_same_alone_and_together(data):
    def parsed(rows):
        with suppress(bl.DataError):
            return checksum(data.node.read(np.array(rows), None).row(len(rows) - 1))
        return "refused"

    assert parsed([0]) != "refused"
    for row in range(len(data)):
        assert parsed([row] * 16) == parsed([row]), row


def _look_up_words(dice):
    words = list({dice.choice("ab猫") * dice.choice([*SIDES, LONGEST_WORD]) for _ in range(20)})
    frame = Frame([7], [8, 9], dice.randint(1, 3), cuts_left=True)
    (table := WordTable(frame)).add(words, [[len(word)] for word in words])
    texts = [dice.choices([*words, "", "new"], k=dice.randrange(4)) for _ in range(9)]
    ids = table.look_up(list(map(" ".join, texts))).ids
    for text, own, stop in zip(texts, ids.lists(), ids.stops, strict=True):
        assert stop < 0 or own == [7, *[len(word) for word in text if word][-frame.room :], 8, 9]


def _jpeg(dice, pixels):
    (exif := Image.Exif())[0x112] = dice.choice([1, dice.randint(2, 8)])
    options = {"subsampling": dice.randrange(3), "progressive": dice.random() < 0.3, "exif": exif}
    return encoded(pixels[..., 0] if pixels.shape[2] == 1 else pixels, "JPEG", **options)


def _augment(dice):
    """A row's pixels must not depend on its neighbours, as they would after a stray read."""
    size, interpolation = dice.choices(SIDES, k=2), dice.choice(["nearest", "bilinear"])
    ops = [
        vision.Resize(size, filter=dice.choice(["nearest", "bilinear", "bicubic", "lanczos"])),
        vision.Resize(size, antialias=False),
        vision.RandomResizedCrop(size),
        vision.CenterCrop(size),
        vision.RandomCrop(size, padding=2, pad_if_needed=True),
        vision.RandomFlip(),
        vision.RandomRotation(180, interpolation, expand=dice.random() < 0.5),
        vision.RandomAffine(180, (1, 1), (0.01, 30), shear=80, interpolation=interpolation),
        vision.GaussianBlur(dice.choice([1, 3, 23])),
        vision.ColorJitter(0.9, 0.9, 0.9, 0.5),
        vision.RandomGrayscale(0.5),
        vision.RandomSolarize(100),
        vision.RandAugment(3, 30, interpolation=interpolation),
        vision.TrivialAugmentWide(),
        vision.RandomErasing(),
    ]
    steps = dice.choices(ops, k=dice.randint(1, 3))
    if dice.random() < 0.5:
        steps += [vision.Resize(size), vision.Normalize(0.5, 0.5, dice.choice(["CHW", "HWC"]))]
    channels = dice.choice([1, 3])
    images = [noise(*dice.choices(SIDES, k=2), channels, seed) for seed in range(4)]
    data = bl.from_arrays(image=images, label=range(4)).map(*steps)
    if dice.random() < 0.3:
        files, decode = [_jpeg(dice, i) for i in images], vision.Decode(draft=dice.random() < 0.5)
        data = bl.from_arrays(image=files, label=range(4)).map(decode, *steps)
    together = data.gather(slice(None), {"image": bl.Pad(axis="all")})["image"]
    for row, padded in zip(data, together, strict=True):
        own = padded[tuple(map(slice, row["image"].shape))]
        assert checksum(own) == checksum(row["image"]), (steps, [image.shape for image in images])
    if isinstance(steps[-1], vision.Normalize):
        data.map_batch(vision.MixUp(num_classes=4)).gather(slice(None))
