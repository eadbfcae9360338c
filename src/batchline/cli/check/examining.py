"""What the workers do for `check`: decode each row's images, and digest its contents."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from batchline import workspace
from batchline.cli import formats
from batchline.cli.check import notes
from batchline.columns import Chain, Column, Dense, Objects
from batchline.digest import digest, sampled_rows
from batchline.errors import DataError
from batchline.nodes import Derived, Node
from batchline.rng import Draws, Rows
from batchline.table import Table
from batchline.tree import Key
from batchline.vision.formats import image_format
from batchline.vision.images import Images
from batchline.vision.pictures import Decoding, Encoded, Picture, load

DIGEST_BYTES = 16
UNCOMPARED = bytes(DIGEST_BYTES)

_SAMPLES = 64
_DECODING = Decoding()
_DIGITS = re.compile(rb"\d+")

_Found = tuple[int, Key, Picture]  # a row of the table, and the field that holds the picture


class Examined(Derived):
    """For each row that can be read: its `index`, a `digest`, and its `notes` or None.

    A bad row raises, as in training, and the task finds out which it was.
    """

    def __init__(self, parent: Node, format: str) -> None:
        super().__init__(parent)
        self.fields = ("index", "digest", "notes")
        self._is_pairs = parent.fields == ("key", "value")
        # The field that says where a row is, and not what it holds.
        self._name = "key" if self._is_pairs else "path" if format == formats.NPY else "__key__"
        self._image_shares = self._sampled_shares()

    def read(self, rows: Rows, draws: Draws) -> Table:
        table = self.parent.read(rows, draws)
        # Dropped rows are listed too, so that those which are missing are just the bad ones.
        digests, noted = [UNCOMPARED] * len(rows), list[Any]([None] * len(rows))
        found, values = self._contents(table)
        _decode(found)
        slots, hashes = table.slots.tolist(), defaultdict[int, Any](hashlib.sha256)
        for row, field, picture in found:
            if isinstance(picture, Encoded):
                hashes[row].update(picture.data)
                if remarks := notes.about(picture, field):
                    noted[slots[row]] = [*(noted[slots[row]] or ()), *remarks]
            else:
                hashes[row].update(digest(picture).encode())
        if not (self._is_pairs and any(self._image_shares.values())):  # or labels would repeat
            compared = [values[key] for key in values if key != self._name]
            for row, contents in enumerate(zip(*compared, strict=True)):
                if row not in hashes:
                    hashes[row].update(_packed(contents))
        for row, hashed in hashes.items():
            digests[slots[row]] = hashed.digest()[:DIGEST_BYTES]
        joined = np.frombuffer(b"".join(digests), np.uint8).reshape(len(rows), -1)
        columns = {"index": Dense(rows), "digest": Dense(joined), "notes": Objects.of(noted)}
        return Table.of(columns)

    def fingerprint(self) -> str:
        return digest(type(self), self.parent.fingerprint())

    def _contents(self, table: Table) -> tuple[list[_Found], dict[Key, list[Any]]]:
        """The rows' images, and all other values. Asking for values reads what is still lazy."""
        found, values = _split(table)
        for row, field, kind, data in self._byte_strings(values):
            share = self._image_shares.get(kind)
            if share != 0 and ((share or 0) > 0.5 or image_format(data)):
                found.append((row, field, Encoded(_DECODING, None, data)))
        return found, values

    def _sampled_shares(self) -> dict[Any, float]:
        """How much of each kind of bytes is images. Where most are, one that is not is bad."""
        totals, images = Counter[Any](), Counter[Any]()
        for values in self._readable(np.array(self._sampled_rows(), np.int64)):
            for _, _, kind, data in self._byte_strings(values):
                totals[kind] += 1
                images[kind] += image_format(data) is not None
        return {kind: images[kind] / total for kind, total in totals.items()}

    def _readable(self, rows: Rows) -> list[dict[Key, list[Any]]]:
        """The values of these rows, bad ones aside: they are reported when their turn comes."""
        with suppress(Exception):
            return [_split(self.parent.read(rows, Draws(0, rows)))[1]] if len(rows) else []
        halves = np.array_split(rows, 2) if len(rows) > 1 else []
        return [values for half in halves for values in self._readable(half)]

    def _sampled_rows(self) -> list[int]:
        if self.is_foreign:  # a user's object should not open its handles in this process
            return []
        if self._is_pairs:  # each pattern of keys has a stretch of its own
            return sampled_rows(len(self), _SAMPLES)
        # Three stretches, because each row group or shard that is touched may have to be unpacked.
        count = min(_SAMPLES // 3, len(self))
        firsts = sampled_rows(len(self) - count + 1, 3)
        return sorted({first + step for first in firsts for step in range(count)})

    def _byte_strings(self, values: dict[Key, list[Any]]) -> Iterator[tuple[int, Key, Any, bytes]]:
        """Each with its row, its field and its kind, which is the field or else a key's pattern."""
        for field, column in values.items():
            if field == self._name or not {bytes, list} & set(map(type, column)):
                continue
            for row, value in enumerate(column):
                key = values["key"][row] if self._is_pairs else None
                kind = _DIGITS.sub(b"", key) if isinstance(key, bytes) else field
                items = value if isinstance(value, list) else [value]
                if items and isinstance(items[0], bytes):
                    yield from ((row, field, kind, x) for x in items if isinstance(x, bytes))


def _split(table: Table) -> tuple[list[_Found], dict[Key, list[Any]]]:
    """The pictures in image columns, and the values of the other columns."""
    found: list[_Found] = []
    values: dict[Key, list[Any]] = {}
    for field, column in table.columns.items():
        for rows, part in _parts(column, np.arange(len(table))):
            if isinstance(part, Images):
                found += [(r, field, p) for r, p in zip(rows, part.pictures, strict=True)]
            elif part is column:
                values[field] = column.values()
            else:
                gathered = values.setdefault(field, [None] * len(table))
                for row, value in zip(rows, part.values(), strict=True):
                    gathered[row] = value
    return found, values


def _parts(column: Column, rows: Rows) -> Iterator[tuple[list[int], Column]]:
    if isinstance(column, Chain):
        for at, part in column.groups():
            yield from _parts(part, rows[at])
    else:
        yield rows.tolist(), column


def _decode(found: list[_Found]) -> None:
    """Decode each picture whole. A plan may crop it, but another epoch's crop will differ."""
    for field in dict.fromkeys(field for _, field, _ in found):
        pictures = [p for _, key, p in found if key == field and isinstance(p, Encoded)]
        try:
            load(pictures)
            for picture in pictures:
                workspace.checkpoint()
                # Only entropy decoding can meet damage, and at any scale it reads every bit.
                picture.pixels(8 if picture.facts.is_for_libjpeg else 1)
        except DataError as error:
            if error.file is None:
                error.cause = f"field {field!r}: {error.cause}"
            raise


def _packed(values: tuple[Any, ...]) -> bytes:
    """Bytes that are equal just where the values are."""
    from msgspec import msgpack

    try:
        return msgpack.encode(values, enc_hook=_plain)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return digest(values).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.dtype.str, value.shape, value.tobytes()
    return digest(value)
