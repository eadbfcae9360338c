"""TFRecord files of Examples or SequenceExamples, without TensorFlow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np

from batchline.columns import Array, Column, Objects
from batchline.dataset import Dataset
from batchline.errors import DataError, UsageError
from batchline.rng import Draws, Rows
from batchline.sources.features import Feature
from batchline.sources.sharded import Sharded
from batchline.storage.cache_folder import Stored
from batchline.storage.compression import with_suffixes
from batchline.storage.examples import KINDS, example_class
from batchline.storage.format import Index
from batchline.storage.limits import RECORD
from batchline.storage.patterns import Patterns, matching
from batchline.storage.records import Records, payloads
from batchline.storage.shards import Shards, open_shards
from batchline.storage.spans import KERNEL_FROM
from batchline.table import Table

__all__ = ["Feature", "read_tfrecord"]

_EXTENSIONS = [*with_suffixes("tfrecord", "tfrecords", "tfrec", "record"), "gz", "zlib", ""]


def read_tfrecord(patterns: Patterns, features: Mapping[str, Feature] | None = None) -> Dataset:
    """The examples in TFRecord files, plain or compressed. Every checksum is checked.

    Args:
        patterns: Files, folders, globs, brace ranges or URLs.
        features: The fields of a row, by name. Without it, a row has every feature that any
            record has, which takes one pass over the files to learn. Each is then a 1-D array, or
            a list of bytes, and is empty where missing. A feature list is a list of those.
    """
    if features is None:
        shards, indexes = open_shards(matching(patterns, _EXTENSIONS), _Surveyed())
        return Dataset(TFRecords(shards, *_found_features(indexes)))
    is_mapping = isinstance(features, Mapping) and len(features) > 0
    if not is_mapping or not all(
        isinstance(name, str) and isinstance(feature, Feature) for name, feature in features.items()
    ):
        example = '{"label": bl.Feature("int64", ())}'
        raise UsageError(f"features must be like {example}, not {features!r}.")
    shards, _ = open_shards(matching(patterns, _EXTENSIONS), Records())
    return Dataset(TFRecords(shards, dict(features), {}))


class TFRecords(Sharded):
    def __init__(
        self, shards: Shards, features: dict[str, Feature], step_lists: dict[str, Feature]
    ) -> None:
        super().__init__(shards, (features, step_lists))
        self._features = features
        self._step_lists = step_lists  # feature lists whose steps may differ in length
        self.fields = (*features, *step_lists)

    def read(self, rows: Rows, draws: Draws) -> Table:
        buffer, bounds = self.shards.read(self.shards.pieces(rows)[0])
        records = buffer, *payloads(buffer, bounds)
        is_worth_trying = len(rows) >= KERNEL_FROM and not self._step_lists
        usual = self._usual_columns(*records) if is_worth_trying else None
        return Table(usual or self._columns(_parsed(*records)), np.arange(len(rows)))

    def _usual_columns(self, buffer: Array, starts: Rows, stops: Rows) -> dict[Any, Column] | None:
        """The columns, unless some record needs protobuf or a default."""
        from batchline.storage import wire

        names = [name.encode() for name in self._features]
        wanted = (
            np.frombuffer(b"".join(names), np.uint8),
            np.cumsum([0, *map(len, names)]),
            np.array([wire.TAGS[feature.kind] for feature in self._features.values()]),
        )
        is_usual, all_counts, integers, floats = wire.parse(buffer, starts, stops, *wanted)
        if not is_usual:
            return None
        columns = {}
        for (name, feature), counts in zip(self._features.items(), all_counts, strict=True):
            if not (feature.may_be_empty or counts.all()):
                return None
            total = counts.sum()
            values: Any
            if feature.kind == "float_list":
                values, floats = floats[:total], floats[total:]
            elif feature.kind == "int64_list":
                values, integers = integers[:total], integers[total:]
            else:
                ends, integers = iter(integers[: 2 * total].tolist()), integers[2 * total :]
                values = [buffer[start : next(ends)].tobytes() for start in ends]
            columns[name] = feature.shaped(name, values, counts)
        return columns

    def _columns(self, examples: list[Any]) -> dict[Any, Column]:
        contexts = [example.context.feature for example in examples]
        lists = [example.feature_lists.feature_list for example in examples]
        columns: dict[Any, Column] = {
            name: feature.column(name, contexts, lists) for name, feature in self._features.items()
        }
        for name, feature in self._step_lists.items():
            steps = [feature.steps(name, one) for one in lists]
            if feature.dtype != "bytes":
                steps = [[np.array(step, feature.dtype) for step in row] for row in steps]
            columns[name] = Objects.of(steps)
        return columns


def _parsed(buffer: Array, starts: Rows, stops: Rows) -> list[Any]:
    from google.protobuf.message import DecodeError

    try:
        records = map(buffer.data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        return list(map(example_class().FromString, map(bytes, records)))
    except DecodeError as error:
        raise DataError("the record is not an Example or a SequenceExample") from error


class _Surveyed(Records):
    """Also counts how many records have each feature, and of which kind."""

    name = "tfrecord-features-1"

    def scan(self, file: IO[bytes], size: int) -> Index:
        index, limit = super().scan(file, size), RECORD.value
        seen: Counter[tuple[str, str, str]] = Counter()
        for row, (start, length) in enumerate(zip(index.starts, index.sizes.tolist(), strict=True)):
            if row in index.damage or length > limit:
                continue
            file.seek(start)
            with suppress(DataError):  # reading the row will say so
                record = np.frombuffer(file.read(length), np.uint8)
                [example] = _parsed(record, *payloads(record, [0, length]))
                features, lists = example.context.feature, example.feature_lists.feature_list
                seen.update([(name, "", _kind([features[name]])) for name in features])
                seen.update([(name, "steps", _kind(lists[name].feature)) for name in lists])
        index.extras = {"features": np.array([(*key, str(n)) for key, n in seen.items()], str)}
        return index


def _kind(steps: Sequence[Any]) -> str:
    return next((kind for step in steps if (kind := step.WhichOneof("kind"))), "")


def _found_features(indexes: list[Stored]) -> tuple[dict[str, Feature], dict[str, Feature]]:
    """The features and the feature lists. Where records disagree on a kind, the most decide."""
    seen: Counter[tuple[str, str, str]] = Counter()
    for index in indexes:
        for name, steps, kind, count in index["features"].tolist():
            seen[name, steps, kind] += int(count) if kind else 0
    features: dict[str, Feature] = {}
    lists: dict[str, Feature] = {}
    for name, steps, kind in sorted(seen, key=lambda key: (key[0], seen[key], key)):
        (lists if steps else features)[name] = Feature(KINDS.get(kind, "float32"), (-1,))
    if both := features.keys() & lists.keys():
        raise UsageError(
            f"{min(both)!r} names both a feature and a feature list, so it cannot be one field. "
            "Pass features= to say what to read."
        )
    return features, lists
