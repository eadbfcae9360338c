"""Undoing normalisation. Normalised levels lie on a lattice, which tells how they were made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchline.columns import Array

Statistics = tuple[Any, Any]  # mean and std

_USUAL: list[Statistics] = [
    (0.5, 0.5),  # before [0, 1], whose lattice holds the upper half of this one
    (0.0, 1.0),
    (0.0, 1 / 255),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    ((0.48, 0.456, 0.406), (0.229, 0.224, 0.225)),  # Scenic
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP
    ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),  # CIFAR-10
    (0.1307, 0.3081),  # MNIST
]
_SAMPLED_PIXELS = 2000  # of each image
_ON_LATTICE = 0.1  # levels; float16 errs by less


def as_levels(images: Sequence[Array], known: Statistics | None) -> list[Array]:
    """One field's [H, W, C] images as uint8."""
    if all(image.dtype == np.uint8 for image in images):
        return list(images)
    images = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images]
    mean, std = map(np.asarray, _statistics(images, known))
    return [np.rint((i * std + mean) * 255).clip(0, 255).astype(np.uint8) for i in images]


def _statistics(images: Sequence[Array], known: Statistics | None) -> Statistics:
    flat = [image.reshape(-1, image.shape[2]) for image in images]
    sample = np.concatenate([pixels[:: len(pixels) // _SAMPLED_PIXELS + 1] for pixels in flat])
    if (is_real := sample.any(axis=1)).any():  # zeros may be padding, or erased
        sample = sample[is_real]

    def levels(statistics: Statistics) -> Array | None:
        """None unless nearly all are within range."""
        if not {np.size(part) for part in statistics} <= {1, sample.shape[1]}:
            return None
        found = (sample * np.asarray(statistics[1]) + statistics[0]) * 255
        return found if np.mean(abs(found - 127.5) < 128.5) > 0.7 else None

    def is_on_lattice(statistics: Statistics) -> bool:
        found = levels(statistics)
        return found is not None and bool(np.mean(abs(found - found.round()) < _ON_LATTICE) > 0.9)

    if known and is_on_lattice(known):
        return known
    if exact := next(filter(is_on_lattice, _USUAL), None):
        return exact
    if known and levels(known) is not None:  # mixed or resampled since
        return known
    # Among a batch of photographs, each channel all but surely reaches from black to white.
    low = np.min([pixels.min(axis=0) for pixels in flat], axis=0)
    span = np.max([pixels.max(axis=0) for pixels in flat], axis=0) - low
    if low.min() >= -1 and (low + span).max() <= 1:
        return (0.0, 1.0) if low.min() >= 0 else (0.5, 0.5)
    span[span == 0] = 1
    return -low / span, 1 / span
