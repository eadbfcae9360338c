"""The node behind `Dataset.cache`."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from batchline import workspace
from batchline.cache.records import decoded, encoded
from batchline.cache.store import Store
from batchline.cache.values import Types
from batchline.digest import digest, sampled_rows
from batchline.errors import UsageError
from batchline.nodes import Derived, Node
from batchline.ops.generators import global_generators
from batchline.rng import Draws, Rows, derive
from batchline.table import Table, merge

VERSION = 1

_SAMPLES = 8
_REPEATS = 6  # for code that may be random, since a transform may act on only some readings


class Cache(Derived):
    """The parent's rows from a folder, where each is put when it is first read.

    A few fresh rows are part of the key, beside the fingerprint. They show what no digest can,
    such as a change in a library or in a file that a function opens.
    """

    def __init__(self, parent: Node, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or path == "" or "://" in str(path):
            raise UsageError(f"cache needs the path of a local folder, not {path!r}.")
        super().__init__(parent)
        self._types = Types()
        generators = _global_generators()
        samples = self._samples(0)
        is_suspect = self.is_foreign or generators != _global_generators()
        self._key = digest(VERSION, parent.fingerprint(), samples)
        root = os.path.abspath(os.path.expanduser(path))
        self._store = Store(os.path.join(root, f"rows-{VERSION}-{self._key}"))
        if not self._store.exists():
            self._require_repeatable(samples, _REPEATS if is_suspect else 1)
            self._store.create()

    def read(self, rows: Rows, draws: Draws) -> Table:
        with workspace.stage("cache"):
            tables, slots = decoded(self._store.get(rows), self._types)
        if slots:
            missing = np.array(slots, np.int64)
            made = self._made(rows[missing], draws.take(missing))
            tables += [replace(table, slots=missing[table.slots]) for table in made]
        return merge(tables) if tables else Table({}, np.empty(0, np.int64))

    def fingerprint(self) -> str:
        return self._key

    def _made(self, rows: Rows, draws: Draws) -> list[Table]:
        """Read and store rows. They go through their records, to be just what a later hit is."""
        distinct, first, repeats = np.unique(rows, return_index=True, return_inverse=True)
        table = self.parent.read(distinct, draws.take(first))
        with workspace.stage("cache"):
            records = encoded(table, len(distinct), self._types)
            self._store.put(distinct, records)
            arrays = [np.frombuffer(records[index], np.uint8) for index in repeats.tolist()]
            return decoded(arrays, self._types)[0]

    def _samples(self, reading: int) -> dict[int, str]:
        """A digest of each of a few fresh rows. Global generators are seeded by `reading`."""
        samples = {}
        for row in sampled_rows(len(self), _SAMPLES):
            try:
                table = self.parent.read(one := np.array([row]), Draws(derive(reading), one))
                samples[row] = digest(encoded(table, 1, self._types))
            except UsageError:
                raise
            except Exception:  # a bad row is reported when its turn comes
                continue
        return samples

    def _require_repeatable(self, samples: dict[int, str], repeats: int) -> None:
        for reading in range(1, 1 + repeats):
            for row, again in self._samples(reading).items():
                if again != samples.get(row, again):
                    raise UsageError(
                        f"Row {row} differs from one reading to the next, so cache would hold one "
                        "random draw for ever. Take the random transforms out of the dataset or "
                        "function, and map them after the cache."
                    )


def _global_generators() -> str:
    """A digest that changes with every draw from `random`, NumPy or torch."""
    return digest([generator.state() for generator in global_generators()])
