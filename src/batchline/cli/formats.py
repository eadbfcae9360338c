"""Which format some files are in: by their names, and by their first bytes where names are mute."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import batchline as bl
from batchline.errors import UsageError, printable
from batchline.storage.access import open_file
from batchline.storage.records import Records, stated_length
from batchline.vision.formats import EXTENSIONS, looks_like_an_image

IMAGES, LMDB, TFRECORD, WEBDATASET, PARQUET = "images", "LMDB", "TFRecord", "WebDataset", "Parquet"
NPY, CSV, JSON_LINES, TEXT = "npy", "CSV", "JSON Lines", "text"
SCRIPT = "script"

READERS: dict[str, Callable[[Any], bl.Dataset]] = {
    TFRECORD: bl.read_tfrecord,
    WEBDATASET: bl.read_webdataset,
    PARQUET: bl.read_parquet,
    NPY: bl.read_npy,
    CSV: bl.read_csv,
    JSON_LINES: bl.read_lines,
    TEXT: bl.read_lines,
}
_EXTENSIONS = {
    **dict.fromkeys(EXTENSIONS, IMAGES),
    **dict.fromkeys(["tfrecord", "tfrecords", "tfrec", "record"], TFRECORD),
    **dict.fromkeys(["parquet", "parq", "pq"], PARQUET),
    **dict.fromkeys(["tar", "tgz"], WEBDATASET),
    **dict.fromkeys(["csv", "tsv"], CSV),
    **dict.fromkeys(["jsonl", "ndjson"], JSON_LINES),
    "npy": NPY,
    "txt": TEXT,
}
_SIGNATURES = {
    rb"(.{16}|.{24})\xde\xc0\xef\xbe": LMDB,  # versions 0.9 and 1
    rb"PAR1": PARQUET,
    rb"\x93NUMPY": NPY,
    rb".{257}ustar": WEBDATASET,
}
_HEAD_BYTES = 512
_SIDECARS = (CSV, JSON_LINES, TEXT)  # labels and notes, if they lie beside another format


def main_format(paths: list[str], source: str) -> tuple[str, list[str]]:
    """The format that most of the files are in, and those files."""
    groups: defaultdict[str | None, list[str]] = defaultdict(list)
    for path in paths:
        is_mute = _extension(path) in ("", "mdb")
        groups[by_content(path) if is_mute else by_name(path)].append(path)
    unknown = groups.pop(None, [])
    if not groups:
        for path in unknown:
            is_json = _extension(path) == "json" and len(paths) == 1
            groups[JSON_LINES if is_json else by_content(path)].append(path)
    if not (known := [name for name in groups if name]):
        names = ", ".join([IMAGES, LMDB, *READERS])
        raise UsageError(
            f"{printable(source)} is in none of the formats that batchline tells apart: {names}. "
            "Load it in a script, and pass script.py:name."
        )
    format = max(known, key=lambda name: (name not in _SIDECARS, name != TEXT, len(groups[name])))
    return format, groups[format]


def by_name(path: str) -> str | None:
    return _EXTENSIONS.get(_extension(path))


def by_content(path: str) -> str | None:
    if looks_like_an_image(path):
        return IMAGES
    start = head(path)
    with suppress(Exception):  # what cannot be unpacked is in no format
        if unpack := Records().unpacker(start):
            with open_file(path) as file:
                start = next(filter(None, unpack(file)))[:_HEAD_BYTES]
    if stated_length(start[:12]) is not None:
        return TFRECORD
    return next((f for magic, f in _SIGNATURES.items() if re.match(magic, start, re.DOTALL)), None)


def head(path: str) -> bytes:
    """A file's first bytes, or none if it cannot be read."""
    if os.path.isfile(path) or not os.path.exists(path):  # opening a pipe would block
        with suppress(Exception), open_file(path) as file:
            return file.read(_HEAD_BYTES)
    return b""


def _extension(path: str) -> str:
    """In lower case, and without the suffix of a compression or of a shard's number."""
    name, extension = os.path.splitext(path.lower())
    extension = extension[1:].partition("-")[0]
    return _extension(name) if extension in ("gz", "bz2", "xz", "zst", "zlib") else extension
