"""Any database, as rows of `key` and `value`."""

from __future__ import annotations

from array import array

import numpy as np

from batchline.columns import Objects
from batchline.digest import digest, sampled_rows
from batchline.errors import DataError, Place
from batchline.nodes import Node
from batchline.progress import progress
from batchline.rng import Draws, Rows
from batchline.sources.lmdb.database import Database
from batchline.storage.cache_folder import Stored, remembered
from batchline.table import Table


class Pairs(Node):
    """LMDB cannot find its nth entry, so the keys are listed once, into the cache folder."""

    fields = ("key", "value")

    def __init__(self, database: Database) -> None:
        self._database = database
        index = remembered("lmdb-keys-1", database.fingerprint(), self._list_keys)
        self._packed, self._bounds = index["packed"].tobytes(), index["bounds"]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def read(self, rows: Rows, draws: Draws) -> Table:
        keys = self._keys(rows)
        with self._database.transaction() as transaction:
            values = list(map(transaction.get, keys))
        if None in values:
            cause = f"the key {keys[values.index(None)]!r} has been deleted"
            raise DataError(cause, self._database.path, remedy="Call read_lmdb again.")
        return Table.of({"key": Objects.of(keys), "value": Objects.of(values)})

    def locate(self, row: int) -> Place:
        return Place(self._database.path, row)

    def identity(self) -> str:
        sampled = self._keys(np.array(sampled_rows(len(self), 16), np.int64))
        return digest(self._packed, self._bounds, self._database.sample(sampled))

    def fingerprint(self) -> str:
        return digest(self.fields, self._database.fingerprint())

    def _keys(self, rows: Rows) -> list[bytes]:
        bounds = zip(self._bounds[rows].tolist(), self._bounds[rows + 1].tolist(), strict=True)
        return [self._packed[start:stop] for start, stop in bounds]

    def _list_keys(self) -> Stored:
        packed, bounds = bytearray(), array("q", [0])
        with self._database.transaction(hold=False) as transaction:
            entries = transaction.stat()["entries"]
            with progress(f"Indexing {self._database.path}", entries) as advance:
                for key in transaction.cursor().iternext_nodup(values=False):
                    packed += key
                    bounds.append(len(packed))
                    advance(1)
        if len(bounds) - 1 != entries:
            cause = f"it has {len(bounds) - 1:,} keys for {entries:,} entries"
            remedy = "read_lmdb needs one value for each key."
            raise DataError(cause, self._database.path, remedy=remedy)
        return {"packed": np.frombuffer(packed, np.uint8), "bounds": np.array(bounds, np.int64)}
