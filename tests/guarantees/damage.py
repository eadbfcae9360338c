"""Damaged bytes, for the fuzz tests."""

import numpy as np

import batchline as bl

EXTREMES = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x80", b"9" * 11, b"-1", b"[" * 3000]


def damaged(dice, data, within=None):
    """The bytes after a few flips, cuts, repeats and extreme values."""
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 4])):
        at, size = dice.randint(0, min(len(data), within or len(data))), dice.randint(1, 40)
        extreme, kind = dice.choice(EXTREMES), dice.randrange(8)
        if kind < 3:
            data[at : at + 1] = [byte ^ 1 << size % 8 for byte in data[at : at + 1]]
        elif kind < 5:
            data[at : at + len(extreme)] = extreme
        elif kind == 5:
            data[at:at] = dice.choice([data[at : at + size], extreme])
        else:
            del data[at : at + size if kind == 6 else None]
    return bytes(data)


def some_records(path, count):
    data = bl.from_arrays(id=np.arange(count), x=np.ones((count, 2), "f"), text=["é"] * count)
    bl.write_tfrecord(path, data)
    return path.read_bytes()
