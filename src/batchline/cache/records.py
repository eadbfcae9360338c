"""Tables as a record of bytes for each row, and back. docs/cache.md gives the format."""

from __future__ import annotations

import json
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from batchline import workspace
from batchline.cache.values import (
    ALIGNMENT,
    Types,
    UnknownType,
    Unstorable,
    Writer,
    array_in,
    restored,
)
from batchline.columns import Array, Arrays, Chain, Column, Dense, Objects, Ragged
from batchline.errors import UsageError
from batchline.table import Table

_HEAD = struct.Struct("<II")  # the sizes of the layout and of the cells
_STACKED_UP_TO = 4096  # bytes in a row; copying such rows together costs less than one by one
_as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encoded(table: Table, count: int, types: Types) -> list[bytes]:
    """A record for each of the `count` rows that were asked for. A dropped row's has no layout."""
    records = [_record(b"", b"", [])] * count
    writers = [Writer(types) for _ in range(len(table))]
    columns = []
    for key, column in table.columns.items():
        with _storing(f"field {key!r}"):
            columns.append(_cells(column, writers))
    form = None if table.form is None else types.name(table.form)
    layouts: dict[tuple[str | None, ...], bytes] = {}
    for row, (slot, writer) in enumerate(zip(table.slots.tolist(), writers, strict=True)):
        dtypes = tuple(cells[row][0] for cells in columns)
        if dtypes not in layouts:
            layout = [form, list(table.columns), list(dtypes), dict(table.declared)]
            layouts[dtypes] = _as_json(_described(layout, types)).encode()
        text = _as_json([cells[row][1] for cells in columns]).encode()
        records[slot] = _record(layouts[dtypes], text, writer.blobs)
        writer.blobs = []
    return records


def decoded(records: Sequence[Array | None], types: Types) -> tuple[list[Table], list[int]]:
    """Tables of the rows that have records, and the slots of those whose records are of no use."""
    groups: defaultdict[bytes, list[tuple[int, memoryview, Array]]] = defaultdict(list)
    missing = []
    for slot, record in enumerate(records):
        if record is None:
            missing.append(slot)
            continue
        layout_size, cells_size = _HEAD.unpack_from(view := record.data)
        middle = _HEAD.size + layout_size
        end = middle + cells_size
        row = slot, view[middle:end], record[end + -end % ALIGNMENT :]
        groups[bytes(view[_HEAD.size : middle])].append(row)
    tables = []
    for layout, rows in groups.items():
        slots, texts, blobs = zip(*rows, strict=True)
        try:
            tables += [_table(layout, slots, texts, blobs, types)] if layout else []
        except UnknownType:  # making these rows afresh introduces the class
            missing += slots
    return tables, sorted(missing)


def _record(layout: bytes, cells: bytes, blobs: list[bytes]) -> bytes:
    padding = bytes(-(_HEAD.size + len(layout) + len(cells)) % ALIGNMENT)
    return b"".join([_HEAD.pack(len(layout), len(cells)), layout, cells, padding, *blobs])


def _cells(column: Column, writers: Sequence[Writer]) -> list[tuple[str | None, Any]]:
    """Write each row's value. Give its dtype and rank if the column holds arrays, and its JSON."""
    if isinstance(column, Chain):
        found: dict[int, tuple[str | None, Any]] = {}
        for at, part in column.groups():
            found.update(zip(at.tolist(), _cells(part, [writers[i] for i in at]), strict=True))
        return [found[row] for row in range(len(column))]
    if not isinstance(column, Arrays) or not writers:
        values = column.items.tolist() if isinstance(column, Objects) else column.values()
        return [(None, writer.value(v)) for writer, v in zip(writers, values, strict=True)]
    shapes = column.shapes()
    kind = f"{writers[0].dtype(column.dtype)} {shapes.shape[1]}"
    rows = zip(writers, shapes.tolist(), _arrays(column, shapes), strict=True)
    return [(kind, [shape, writer.blob(array.tobytes())]) for writer, shape, array in rows]


def _arrays(column: Arrays, shapes: Array) -> Iterator[Array]:
    if (shapes == shapes[0]).all():
        column.write(out := workspace.empty((len(column), *shapes[0].tolist()), column.dtype))
        yield from out
        return
    for row in range(len(column)):
        workspace.checkpoint()
        yield column.value(row)


def _described(layout: list[Any], types: Types) -> Any:
    with _storing("a field's name or declaration"):
        described = (writer := Writer(types)).value(layout)
    return [described, b"".join(writer.blobs).hex()]


@contextmanager
def _storing(what: str) -> Iterator[None]:
    try:
        yield
    except Unstorable as error:
        raise UsageError(
            f"cache cannot store {what}, which holds {error}. Turn it into arrays, numbers or "
            "text before the cache, or select it away."
        ) from None


def _table(
    layout: bytes,
    slots: Sequence[int],
    texts: Sequence[memoryview],
    blobs: Sequence[Array],
    types: Types,
) -> Table:
    described, data = json.loads(layout)
    own_blobs = np.frombuffer(bytes.fromhex(data), np.uint8)
    form, keys, kinds, declared = restored(described, own_blobs, types)
    fields = zip(*json.loads(b"[" + b",".join(texts) + b"]"), strict=True)
    columns = {
        key: _column(kind, cells, blobs, types)
        for key, kind, cells in zip(keys, kinds, fields, strict=True)
    }
    return Table(columns, np.array(slots, np.int64), form and types[form], declared)


def _column(kind: str | None, cells: Sequence[Any], blobs: Sequence[Array], types: Types) -> Column:
    rows = zip(cells, blobs, strict=True)
    if kind is None:
        return Objects.of(restored(cell, data, types) for cell, data in rows)
    dtype = np.dtype(kind.split()[0])
    first = array_in(blobs[0], dtype, *cells[0])
    size, shape = first.nbytes, cells[0][0]
    if size <= _STACKED_UP_TO and all(cell[0] == shape for cell in cells):
        joined = b"".join([data.data[start : start + size] for (_, start), data in rows])
        return Dense(np.ndarray((len(cells), *shape), dtype, joined))
    return Ragged.of([array_in(data, dtype, *cell) for cell, data in rows])
