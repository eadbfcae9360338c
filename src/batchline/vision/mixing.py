"""Mixing each row of a batch with the one before it: functions for `map_batch`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from batchline import checks, tree, workspace
from batchline.collation import as_numpy, is_array
from batchline.columns import Array
from batchline.errors import UsageError
from batchline.tree import Key
from batchline.vision.editing import through_floats

_MOST_CHANNELS = 4


@dataclass(frozen=True, kw_only=True)
class _Mix(ABC):
    alpha: float = 1.0
    num_classes: int | None = None
    labels_getter: Key | Callable[[Any], Any] = "default"
    field: Key | tuple[Key, ...] = "default"

    @abstractmethod
    def mixed(
        self, images: list[Array], share: float, rng: np.random.Generator
    ) -> tuple[list[Array], float]:
        """New batches of images, and the share of itself that each row really keeps."""

    def __post_init__(self) -> None:
        checks.number("alpha", self.alpha, 1e-6)
        if self.num_classes is not None:
            checks.integer("num_classes", self.num_classes, 1)

    def __call__(self, batch: Any, rng: np.random.Generator) -> Any:
        """A new batch, whose labels are float [B, classes]. The given one is not changed."""
        fields = dict(batch.items() if isinstance(batch, Mapping) else self._numbered(batch))
        image_keys, label_key = self._keys(batch, fields)
        labels = self._probabilities(fields[label_key])
        images = [self._images(key, fields[key], len(labels)) for key in image_keys]
        images, share = self.mixed(images, float(rng.beta(self.alpha, self.alpha)), rng)
        fields.update(zip(image_keys, images, strict=True))
        fields[label_key] = labels * share + np.roll(labels, 1, axis=0) * (1 - share)
        return tree.build(tree.form_of(type(batch)) or tuple, fields)

    def _numbered(self, batch: Any) -> enumerate[Any]:
        if not isinstance(batch, tuple | list):
            raise UsageError(
                f"{type(self).__name__} needs a dict or a tuple of images and labels, "
                f"not {type(batch).__name__}."
            )
        return enumerate(batch)

    def _keys(self, batch: Any, fields: dict[Key, Any]) -> tuple[list[Key], Key]:
        image, label = ("image", "label") if isinstance(batch, Mapping) else (0, 1)
        images: Any = image if self.field == "default" else self.field
        images = list(images) if isinstance(images, tuple | list) else [images]
        labels: Key = label if self.labels_getter == "default" else self.labels_getter
        if callable(labels):
            chosen = labels(batch)
            labels = next((key for key, value in fields.items() if value is chosen), labels)
        for key in *images, labels:
            checks.field(key, fields)
        return images, labels

    def _images(self, key: Key, value: Any, rows: int) -> Array:
        if not is_array(value) or value.ndim < 3 or len(value) != rows:
            found = f"shape {tuple(value.shape)}" if is_array(value) else type(value).__name__
            raise UsageError(
                f"{type(self).__name__} needs an array of {rows} images in {key!r}, one for "
                f"each label, not {found}."
            )
        return np.ascontiguousarray(as_numpy(value))

    def _probabilities(self, value: Any) -> Array:
        name, classes = type(self).__name__, self.num_classes
        labels = as_numpy(value) if is_array(value) else np.asarray(value)
        if labels.ndim == 0:
            raise UsageError(f"{name} mixes whole batches. Pass it to map_batch, not to map.")
        if labels.ndim == 2 and labels.dtype.kind in "biuf" and classes in (None, labels.shape[1]):
            return labels if labels.dtype.kind == "f" else labels.astype(np.float32)
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or classes is None:
            raise UsageError(
                f"{name} needs integer labels [B] and num_classes, or labels [B, classes], not "
                f"{labels.dtype} {list(labels.shape)} with num_classes={classes}."
            )
        for label in labels[(labels < 0) | (labels >= classes)][:1]:
            raise UsageError(f"{name} has num_classes={classes}, but a label is {label}.")
        one_hot = np.zeros((len(labels), classes), np.float32)
        one_hot[np.arange(len(labels)), labels] = 1
        return one_hot


@dataclass(frozen=True, kw_only=True)
class MixUp(_Mix):
    """Blend each image and label with the one before it, by one Beta(alpha, alpha) share a batch.

    Args:
        num_classes: Needed where labels are class numbers, and not yet [B, classes].
        labels_getter: The labels' field, or a function that picks them from the batch. By default
            "label", or a tuple's second element.
        field: The images' field, or a tuple of them. By default "image", or a tuple's first.
    """

    def mixed(
        self, images: list[Array], share: float, rng: np.random.Generator
    ) -> tuple[list[Array], float]:
        from batchline.vision.mixing_kernel import mix

        def blended(values: Array) -> Array:
            out = workspace.empty(values.shape, values.dtype)
            source, target = values.reshape(len(out), -1), out.reshape(len(out), -1)
            half = 0.5 * (values.dtype == np.uint8)
            workspace.share(lambda r: mix(source, share, half, r.start, r.stop, target), len(out))
            return out

        return [through_floats(blended, batch) for batch in images], share


@dataclass(frozen=True, kw_only=True)
class CutMix(_Mix):
    """Paste one random rectangle of each image into the next, and mix the labels by its area.

    Args:
        layout: "CHW" or "HWC". None tells them apart by which axis is at most 4 long.
        num_classes, labels_getter, field: As for `MixUp`.
    """

    layout: Literal["CHW", "HWC"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("layout", self.layout, (None, "CHW", "HWC"))

    def mixed(
        self, images: list[Array], share: float, rng: np.random.Generator
    ) -> tuple[list[Array], float]:
        if len(sizes := {self._planes(batch).shape[-2:] for batch in images}) > 1:
            raise UsageError(f"CutMix needs images of one size, not {sorted(sizes)}.")
        size = np.array(sizes.pop())
        middle, reach = rng.integers(size), (0.5 * math.sqrt(1 - share) * size).astype(np.int64)
        starts, stops = np.maximum(middle - reach, 0), np.minimum(middle + reach, size)
        window = np.s_[..., starts[0] : stops[0], starts[1] : stops[1]]
        mixed = [workspace.empty(batch.shape, batch.dtype) for batch in images]
        for batch, out in zip(images, mixed, strict=True):
            out[...] = batch
            source, target = self._planes(batch)[window], self._planes(out)[window]
            target[1:], target[0] = source[:-1], source[-1]
        return mixed, float(1 - (stops - starts).prod() / size.prod())

    def _planes(self, batch: Array) -> Array:
        """A view whose last axes are height and width."""
        if batch.ndim == 3:
            return batch
        could_be_first, could_be_last = (batch.shape[axis] <= _MOST_CHANNELS for axis in (-3, -1))
        if self.layout is None and could_be_first == could_be_last:
            raise UsageError(
                f"CutMix cannot tell where the channels are in a batch of shape {batch.shape}. "
                'Pass layout="CHW" or layout="HWC".'
            )
        is_last = could_be_last if self.layout is None else self.layout == "HWC"
        return np.moveaxis(batch, -1, -3) if is_last else batch
