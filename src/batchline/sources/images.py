"""Folders of image files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np

from batchline import checks
from batchline.columns import Column, Dense, Objects
from batchline.dataset import Dataset
from batchline.digest import digest
from batchline.errors import UsageError, printable
from batchline.rng import Draws, Rows
from batchline.sources.file_rows import FileRows
from batchline.storage.listing import Group, listing
from batchline.table import Table
from batchline.vision.formats import EXTENSIONS, looks_like_an_image
from batchline.vision.images import Images
from batchline.vision.pictures import Decoding, Encoded


def read_images(
    root: str | os.PathLike[str],
    classes: Sequence[str] | Literal[False] | None = None,
    mode: str = "RGB",
    exif: bool = True,
    draft: bool = False,
) -> Dataset:
    """The images under a folder, at any depth and in sorted order. Hidden files are left out.

    A row has `image`, `path`, and `label` where the images lie in class folders.

    Args:
        classes: The class folders, in label order; pass `train.classes` to give a validation set
            the same labels. False gives no labels. By default they are the sorted folder names.
        mode: "RGB", "RGBA" or "L" for uint8, "I;16" for uint16 grey, or "F" for float32 grey.
        exif: Turn images upright as their EXIF orientation says.
        draft: Decode JPEGs at a half, a quarter or an eighth of their size where a resize allows.
            This is faster, and changes pixels slightly.
    """
    decoding = Decoding(mode, exif, draft)
    root = os.path.abspath(os.path.expanduser(root))
    if not os.path.isdir(root):
        problem = "is not a folder" if os.path.exists(root) else "does not exist"
        raise UsageError(f"{printable(root)} {problem}. read_images needs a folder of images.")
    groups, names = _grouped(root, classes)
    if not any(group.count for group in groups):
        where = "" if not classes else f" in the folders {checks.listed(classes)}"
        raise UsageError(
            f"{printable(root)} holds no images{where}. Images end in "
            f"{', '.join(sorted(EXTENSIONS))}, in any letter case, and are not hidden."
        )
    return Dataset(ImageFolder(root, groups, names, decoding))


class ImageFolder(FileRows):
    def __init__(
        self, root: str, groups: list[Group], classes: list[str] | None, decoding: Decoding
    ) -> None:
        super().__init__(os.path.join(root, ""), np.concatenate([group.names for group in groups]))
        self._class_ends = np.cumsum([group.count for group in groups])
        self._decoding = decoding
        self.classes = classes
        self.fields = ("image", "path") if classes is None else ("image", "path", "label")

    def read(self, rows: Rows, draws: Draws) -> Table:
        paths = self.paths(rows)
        images = Images.of([Encoded(self._decoding, path) for path in paths])
        columns: dict[str, Column] = {"image": images, "path": Objects.of(paths)}
        if self.classes is not None:
            columns["label"] = Dense(self._class_ends.searchsorted(rows, "right").astype(np.int64))
        return Table.of(columns)

    def identity(self) -> str:
        return digest(self.names.packed, self.classes)

    def fingerprint(self) -> str:
        return digest(self.identity(), self.root, self._decoding, list(map(digest, self.stamps())))


def _grouped(
    root: str, classes: Sequence[str] | Literal[False] | None
) -> tuple[list[Group], list[str] | None]:
    """The images of each class, relative to the root, and the classes' names."""
    if classes is not None and classes is not False:
        is_names = isinstance(classes, Sequence) and all(isinstance(c, str) for c in classes)
        if isinstance(classes, str) or not is_names or len(set(classes)) < len(classes):
            raise UsageError(f"classes must be distinct folder names or False, not {classes!r}.")
    found = listing(root, EXTENSIONS, looks_like_an_image)
    loose = found.pop("")
    populated = [folder for folder, group in found.items() if group.count]
    if classes is False or (classes is None and not populated):
        return [loose, *found.values()], None
    if classes is None:
        if loose.count:
            raise UsageError(
                f"{printable(root)} has images both at its top ({loose.first!r}) and in folders "
                f"({found[populated[0]].first!r}). Pass classes=False to read them all without "
                f"labels, or classes=[{checks.listed(populated, 3)}] to read those folders."
            )
        # An empty folder is a class without images. Passing over it would shift later labels.
        classes = [folder for folder, group in found.items() if group.count or not group.files]
    elif unlisted := sorted(set(populated) - set(classes)):
        message = f"{printable(root)}: left out {checks.listed(unlisted)}, which `classes` lacks."
        warnings.warn(message, stacklevel=3)
    return [found.get(name, Group()) for name in classes], list(classes)
