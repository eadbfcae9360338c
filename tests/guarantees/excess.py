"""Inputs past each default limit. benchmarks/limits.py times their refusals.

`python -m guarantees.excess FOLDER NAME...`, run in tests/, reads those that `write` has put there.
"""

import bz2
import functools
import gzip
import io
import json
import lzma
import resource
import struct
import sys
import tarfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from sharding import write_tar
from support import encoded

import batchline as bl
from batchline.storage import records

MEMORY_CAP = 2 << 30
HUGE = 3 << 30
DEEP = b'{"a":' * 101 + b"1" + b"}" * 101
ABYSS = b'{"a":' + b"[" * 10**6


class Excess(NamedTuple):
    limit: str  # the word in its variable's name
    write: Callable
    read: Callable


def contents(make):
    return lambda path: path.write_bytes(make())


def sparse(head, size=HUGE):
    def write(path):
        with path.open("wb") as file:
            file.write(head)
            file.truncate(size)

    return write


def image(format, size, claim):
    """A small image whose header gives another size."""
    file = encoded(Image.new("RGB", (11, 11)), format)
    file = file.replace(struct.pack(size, 11, 11), struct.pack(size, claim, claim), 1)
    if format == "PNG":
        file = file[:29] + struct.pack(">I", zlib.crc32(file[12:29])) + file[33:]
    return file


def tiff():
    file = encoded(Image.new("L", (11, 11)), "TIFF")
    return file.replace(struct.pack("<HII", 4, 1, 11), struct.pack("<HII", 4, 1, 60_000))


def record_header(length):
    stated = struct.pack("<Q", length)
    return stated + records.framed(stated)[-4:]


def tar_header(size):
    (member := tarfile.TarInfo("a.bin")).size = size
    return member.tobuf()


def npy_header(shape):
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def bomb(pack):
    """Streams end to end, which unpack to 16 GB."""
    return contents(lambda: pack(b"a" * (16 << 20)) * 1024)


def zlib_bomb():
    stream, zeros = zlib.compressobj(), bytes(16 << 20)
    first, next = (stream.compress(zeros) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + next * 1024


def row_group(rows):
    """A footer that counts more rows than were written."""
    pq.write_table(pa.table({"a": np.zeros(77_777)}), out := pa.BufferOutputStream())
    file = out.getvalue().to_pybytes()
    start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    footer = file[start:-8].replace(thrift_number(77_777), thrift_number(rows))
    return file[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1"


def thrift_number(number):
    digits = [2 * number >> shift & 127 for shift in range(0, (2 * number).bit_length(), 7)]
    return bytes([*(digit | 128 for digit in digits[:-1]), digits[-1]])


def images(path):
    return bl.from_arrays(image=[str(path)]).map(bl.vision.Load("image"))


def deep_rows(path):
    return bl.from_dataset([json.loads(path.read_bytes())])


zstd = functools.partial(pa.compress, codec="zstd", asbytes=True)


def repeats(path):
    """One string of a megabyte, nine thousand times."""
    strings = pa.DictionaryArray.from_arrays([0] * 9000, ["x" * 2**20])
    pq.write_table(
        pa.table({"a": strings}), path, dictionary_pagesize_limit=2**22, store_schema=False
    )


INPUTS = {
    "wide.jpg": Excess("PIXEL", contents(lambda: image("JPEG", ">HH", 65_000)), images),
    "wide.png": Excess("PIXEL", contents(lambda: image("PNG", ">II", 10**6)), images),
    "wide.bmp": Excess("PIXEL", contents(lambda: image("BMP", "<II", 10**6)), images),
    "wide.gif": Excess("PIXEL", contents(lambda: image("GIF", "<HH", 65_000)), images),
    "wide.tiff": Excess("PIXEL", contents(tiff), images),
    "long.jpg": Excess("RECORD", sparse(b"\xff\xd8"), images),
    "long.tfrecord": Excess("RECORD", sparse(record_header(HUGE - 16)), bl.read_tfrecord),
    "long.tar": Excess("RECORD", sparse(tar_header(HUGE - 1536)), bl.read_webdataset),
    "long.txt": Excess("RECORD", sparse(b"a" * 2000), bl.read_lines),
    "long.npy": Excess("RECORD", sparse(npy_header((HUGE // 8,))), bl.read_npy),
    "claim.npy": Excess("RECORD", contents(lambda: npy_header((10**6, 10**6))), bl.read_npy),
    "hollow.npy": Excess("RECORD", contents(lambda: npy_header((0, 10**12))), bl.read_npy),
    "bomb.txt.gz": Excess("RATIO", bomb(gzip.compress), bl.read_lines),
    "bomb.txt.xz": Excess("RATIO", bomb(functools.partial(lzma.compress, preset=0)), bl.read_lines),
    "bomb.tar.bz2": Excess("RATIO", bomb(bz2.compress), bl.read_webdataset),
    "bomb.tar.zst": Excess("RATIO", bomb(zstd), bl.read_webdataset),
    "bomb.tfrecord": Excess("RATIO", contents(zlib_bomb), bl.read_tfrecord),
    "bomb.csv.gz": Excess("RATIO", bomb(gzip.compress), bl.read_csv),
    "bomb.parquet": Excess("RATIO", contents(lambda: row_group(10**9)), bl.read_parquet),
    "claim.parquet": Excess("UNPACKED", contents(lambda: row_group(10**12)), bl.read_parquet),
    "repeats.parquet": Excess("UNPACKED", repeats, bl.read_parquet),
    "deep.jsonl": Excess("NESTING", contents(lambda: DEEP), bl.read_lines),
    "abyss.jsonl": Excess("NESTING", contents(lambda: ABYSS), bl.read_lines),
    "deep.tar": Excess("NESTING", lambda p: write_tar(p, [("a.json", DEEP)]), bl.read_webdataset),
    "abyss.tar": Excess("NESTING", lambda p: write_tar(p, [("a.json", ABYSS)]), bl.read_webdataset),
    "deep.rows": Excess("NESTING", contents(lambda: DEEP), deep_rows),
}


def write(folder):
    for name, excess in INPUTS.items():
        excess.write(folder / name)


def refusal(folder, name):
    """The message, and the seconds from opening the file until it came."""
    started = time.perf_counter()
    try:
        list(bl.Loader(INPUTS[name].read(folder / name), 1, workers=2))
    except bl.DataError as error:
        return str(error), time.perf_counter() - started
    raise AssertionError(f"{name} was read")


if __name__ == "__main__":
    # Unlike the limit on addresses, this one leaves out libraries' code and mere reservations.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    print(json.dumps({name: refusal(Path(sys.argv[1]), name) for name in sys.argv[2:]}))
