"""Arrow's columns turned into rows of bytes and back, so that one read fetches any row.

A column is taken apart into streams: at each depth the places of its nulls, then its lengths or its
values. A row's record is its share of every stream, after the uint32 size of each share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchline import workspace
from batchline.columns import Array
from batchline.rng import Rows
from batchline.sources.arrow import contents, nulls, numpy_dtype, offsets

# For the id of each type of text or bytes, its like with 64-bit offsets.
_LARGE = {kind.id: pa.large_string() for kind in (pa.string(), pa.large_string(), pa.string_view())}
_LARGE |= {
    kind.id: pa.large_binary() for kind in (pa.binary(), pa.large_binary(), pa.binary_view())
}


class Pieces(NamedTuple):
    """Bytes, cut into a piece for each row."""

    data: Array  # uint8
    bounds: Rows

    @classmethod
    def of(cls, values: Array, bounds: Rows) -> Pieces:
        return cls(values.reshape(-1).view(np.uint8), bounds * values.itemsize)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.bounds.nbytes

    @classmethod
    def from_arrow(cls, array: pa.Array) -> Pieces:
        return cls(contents(array, 2), offsets(array))

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.bounds) - 1, buffers)


def packed(table: pa.Table) -> Pieces:
    """A record for each row of a table that has rows."""
    parts = [_packed(batch) for batch in table.to_batches() if len(batch)]
    return Pieces.from_arrow(parts[0] if len(parts) == 1 else pa.concat_arrays(parts))


class Unpacker:
    """Makes arrays, with 64-bit offsets, of the records of one schema."""

    def __init__(self, schema: pa.Schema) -> None:
        self._types = [(kind, numpy_dtype(kind)) for kind in schema.types]
        streams = [s for kind in schema.types for s in _streams(pa.nulls(1, kind), np.arange(2))]
        self._is_lengths = np.array([isinstance(stream, _Lengths) for stream in streams])

    def __call__(self, records: Pieces) -> list[pa.Array | Array]:
        """An array for each column. One of numbers without a null is NumPy's."""
        from batchline.sources.row_groups.kernel import split

        (data, bounds), count = records, len(self._is_lengths)
        out = workspace.empty((bounds.item(-1) - bounds.item(0) + 16 * count,), np.uint8)
        sums, cuts, ends = split(_frozen(data), _frozen(bounds), self._is_lengths, out)
        streams = (
            _Stream(sums[start:stop] if is_summed else out[start:stop], cuts, stream)
            for stream, (is_summed, start, stop) in enumerate(ends.tolist())
        )
        rows = _Items(len(bounds) - 1, lambda: np.arange(len(bounds)))
        return [
            _array(kind, rows, streams) if dtype is None else _numbers(kind, dtype, rows, streams)
            for kind, dtype in self._types
        ]


class _Stream(NamedTuple):
    """All rows' shares of a stream. `cuts[number]` are the bounds between them."""

    data: Array
    cuts: Rows
    number: int


class _Lengths(Pieces):
    """A stream of uint32 lengths, which comes back as their running sum."""


class _Items(NamedTuple):
    """The items at one depth. Only nulls need to know which of them each row owns."""

    length: int
    bounds: Callable[[], Rows]


def _packed(batch: pa.RecordBatch) -> pa.Array:
    rows = np.arange(len(batch) + 1)
    streams = [stream for column in batch.columns for stream in _streams(column, rows)]
    sizes = np.empty((len(batch), len(streams)), "<u4")
    for index, stream in enumerate(streams):
        sizes[:, index] = np.diff(stream.bounds)
    filled = [Pieces.of(sizes, rows * len(streams)), *(s for s in streams if s.data.size)]
    nothing = Pieces(np.empty(0, np.uint8), np.zeros(2, np.int64)).to_arrow()[0]
    return pc.binary_join_element_wise(*(stream.to_arrow() for stream in filled), nothing)


def _streams(array: pa.Array, bounds: Rows) -> Iterator[Pieces]:
    """The streams of an array in which row i owns the items from bounds[i] to bounds[i + 1]."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from _streams(array.storage, bounds)
        return
    if pa.types.is_dictionary(kind):
        yield from _streams(array.dictionary_decode(), bounds)
        return
    at = np.flatnonzero(nulls(array))
    cuts = at.searchsorted(bounds)
    yield Pieces.of((at - np.repeat(bounds[:-1], np.diff(cuts))).astype("<u4"), cuts)
    if pa.types.is_struct(kind):
        for index in range(kind.num_fields):
            yield from _streams(array.field(index), bounds)
    elif pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        yield from _streams(
            array.values.slice(array.offset * size, len(array) * size), bounds * size
        )
    elif kind.num_fields:  # a list or a map
        array = array.view(pa.list_(kind.field(0))) if pa.types.is_map(kind) else array
        lengths = np.where(
            nulls(array), 0, _fixed(array.value_lengths().cast(pa.int64())).view("i8")
        )
        yield _Lengths.of(lengths.astype("<u4"), bounds)
        yield from _streams(array.flatten(), _bounds(lengths)[bounds])
    elif kind.id in _LARGE:
        data, starts = Pieces.from_arrow(array.cast(pa.large_binary()))
        yield _Lengths.of(np.diff(starts).astype("<u4"), bounds)
        yield Pieces(data, starts[bounds])
    elif not pa.types.is_null(kind):
        array = array.cast(pa.uint8()) if pa.types.is_boolean(kind) else array
        yield Pieces(_fixed(array), bounds * array.type.byte_width)


def _numbers(
    kind: pa.DataType, dtype: np.dtype[Any], rows: _Items, streams: Iterator[_Stream]
) -> pa.Array | Array:
    places, values = next(streams), next(streams)
    return (
        _array(kind, rows, iter([places, values])) if places.data.size else values.data.view(dtype)
    )


def _array(kind: pa.DataType, items: _Items, streams: Iterator[_Stream]) -> pa.Array:
    """The inverse of `_streams`."""
    if isinstance(kind, pa.BaseExtensionType):
        storage = _array(kind.storage_type, items, streams)
        is_scalar = storage.type == kind.storage_type and not storage.type.num_fields
        return kind.wrap_array(storage) if is_scalar else storage
    if pa.types.is_dictionary(kind):
        return _array(kind.value_type, items, streams)
    length, children = items.length, None
    buffers = [_validity(next(streams), items)]
    if pa.types.is_null(kind):
        return pa.nulls(length)
    if kind.id in _LARGE:
        kind = _LARGE[kind.id]
        buffers += [next(streams).data, next(streams).data]
    elif pa.types.is_struct(kind):
        children = [_array(field.type, items, streams) for field in kind]
        kind = pa.struct([(f.name, child.type) for f, child in zip(kind, children, strict=True)])
    elif pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        inner = _Items(length * size, lambda: items.bounds() * size)
        children = [_array(kind.value_type, inner, streams)]
        kind = pa.list_(children[0].type, size)
    elif kind.num_fields:
        starts = next(streams).data
        inner = _Items(int(starts[-1]), lambda: starts[items.bounds()])
        children = [child := _array(kind.field(0).type, inner, streams)]
        if pa.types.is_map(kind):
            keys, values = child.flatten()
            kind, starts = pa.map_(keys.type, values.type), starts.astype(np.int32)
            children = [pa.StructArray.from_arrays([keys, values], fields=list(kind.field(0).type))]
        else:
            kind = pa.large_list(child.type)
        buffers.append(starts)
    elif pa.types.is_boolean(kind):
        buffers.append(np.packbits(next(streams).data, bitorder="little"))
    else:
        buffers.append(next(streams).data)
    wrapped = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(kind, length, wrapped, children=children)


def _validity(places: _Stream, items: _Items) -> Array | None:
    if not places.data.size:
        return None
    at = places.data.view("<u4") + np.repeat(
        items.bounds()[:-1], np.diff(places.cuts[places.number]) // 4
    )
    return np.packbits(np.isin(np.arange(items.length), at, invert=True), bitorder="little")


def _frozen(array: Array) -> Array:
    """A read-only view, or the kernel would be compiled for each mix of flags."""
    (view := array.view()).flags.writeable = False
    return view


def _fixed(array: pa.Array) -> Array:
    """The bytes of an array whose items have one width."""
    width = array.type.byte_width
    return contents(array, 1)[array.offset * width : (array.offset + len(array)) * width]


def _bounds(sizes: Array) -> Rows:
    bounds = np.zeros(sizes.size + 1, np.int64)
    sizes.cumsum(dtype=np.int64, out=bounds[1:])
    return bounds
