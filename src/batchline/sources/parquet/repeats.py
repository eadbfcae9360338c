"""How large a column of strings gets. A footer counts each of a dictionary's strings only once."""

from __future__ import annotations

from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def repeated_bytes(file: IO[bytes], footer: Any, group: int, leaf: int, harmless: int) -> int:
    """The bytes of a column's strings with their repeats, or 0 if they are surely `harmless`."""
    chunk = footer.row_group(group).column(leaf)
    is_coded = chunk.physical_type == "BYTE_ARRAY" and "DICTIONARY" in "".join(chunk.encodings)
    if not is_coded or chunk.num_values * chunk.total_uncompressed_size <= harmless:
        return 0
    coded = pq.ParquetFile(
        file, metadata=footer, pre_buffer=False, buffer_size=1 << 20, read_dictionary=[leaf]
    )
    columns = [chunk.path_in_schema]
    with suppress(pa.ArrowException, StopIteration):  # the real read will tell of any damage
        # The first row brings the whole dictionary with it, which is enough to clear most columns.
        first = _strings(next(coded.iter_batches(1, [group], columns, use_threads=False))[0])
        longest = pc.max(pc.binary_length(first.dictionary)).as_py()
        if longest is None or chunk.num_values * longest > harmless:
            parts = map(_strings, coded.read_row_group(group, columns, use_threads=False)[0].chunks)
            sizes = (pc.binary_length(part.dictionary).take(part.indices) for part in parts)
            return sum(pc.sum(each, min_count=0).as_py() for each in sizes)
    return 0


def _strings(array: pa.Array) -> pa.DictionaryArray:
    while not pa.types.is_dictionary(array.type):
        if not (array := getattr(array, "storage", array)).type.num_fields:
            raise pa.ArrowNotImplementedError("pyarrow has decoded it, as it does Parquet's JSON")
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
    return array
