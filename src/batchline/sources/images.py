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
from batchline.errors import Place, UsageError, printable
from batchline.nodes import Node
from batchline.rng import Draws, Rows
from batchline.storage.files import stamp
from batchline.storage.folders import Names, entries, walk
from batchline.table import Table
from batchline.vision.images import Images
from batchline.vision.pictures import EXTENSIONS, Decoding, Encoded, looks_like_an_image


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
    if not any(groups):
        where = "" if not classes else f" in the folders {checks.listed(classes)}"
        raise UsageError(
            f"{printable(root)} holds no images{where}. Images end in "
            f"{', '.join(sorted(EXTENSIONS))}, in any letter case, and are not hidden."
        )
    return Dataset(ImageFolder(root, groups, names, decoding))


class ImageFolder(Node):
    def __init__(
        self, root: str, groups: list[list[str]], classes: list[str] | None, decoding: Decoding
    ) -> None:
        self._root = os.path.join(root, "")
        self._names = Names([name for group in groups for name in group])
        self._class_ends = np.cumsum([len(group) for group in groups])
        self._decoding = decoding
        self.classes = classes
        self.fields = ("image", "path") if classes is None else ("image", "path", "label")

    def __len__(self) -> int:
        return len(self._names)

    def read(self, rows: Rows, draws: Draws) -> Table:
        paths = self._paths(rows)
        images = Images.of([Encoded(self._decoding, path) for path in paths])
        columns: dict[str, Column] = {"image": images, "path": Objects.of(paths)}
        if self.classes is not None:
            columns["label"] = Dense(self._class_ends.searchsorted(rows, "right").astype(np.int64))
        return Table.of(columns)

    def locate(self, row: int) -> Place:
        return Place(self._paths(np.array([row]))[0], row)

    def identity(self) -> str:
        return digest(self._names.packed, self.classes)

    def fingerprint(self) -> str:
        stamps = np.array([stamp(path) for path in self._paths(np.arange(len(self)))], np.int64)
        return digest(self.identity(), self._root, self._decoding, stamps)

    def _paths(self, rows: Rows) -> list[str]:
        return self._names.take(rows, self._root)


def _grouped(
    root: str, classes: Sequence[str] | Literal[False] | None
) -> tuple[list[list[str]], list[str] | None]:
    """The images of each class, relative to the root, and the classes' names."""
    if classes is not None and classes is not False:
        is_names = isinstance(classes, Sequence) and all(isinstance(c, str) for c in classes)
        if isinstance(classes, str) or not is_names or len(set(classes)) < len(classes):
            raise UsageError(f"classes must be distinct folder names or False, not {classes!r}.")
    files, folders = entries(root)
    loose = _images(root, files)
    contents = {folder: list(walk(root, folder)) for folder in folders}
    found = {folder: _images(root, names) for folder, names in contents.items()}
    populated = [folder for folder in folders if found[folder]]
    if classes is False or (classes is None and not populated):
        return [loose, *found.values()], None
    if classes is None:
        if loose:
            raise UsageError(
                f"{printable(root)} has images both at its top ({loose[0]!r}) and in folders "
                f"({found[populated[0]][0]!r}). Pass classes=False to read them all without "
                f"labels, or classes=[{checks.listed(populated, 3)}] to read those folders."
            )
        # An empty folder is a class without images. Passing over it would shift later labels.
        classes = [folder for folder in folders if found[folder] or not contents[folder]]
    elif unlisted := sorted(set(populated) - set(classes)):
        message = f"{printable(root)}: left out {checks.listed(unlisted)}, which `classes` lacks."
        warnings.warn(message, stacklevel=3)
    return [found.get(name, []) for name in classes], list(classes)


def _images(root: str, names: list[str]) -> list[str]:
    def is_image_without_extension(name: str) -> bool:
        return "." not in name.rpartition("/")[2] and looks_like_an_image(os.path.join(root, name))

    return [
        name
        for name in names
        if name.rpartition(".")[2].lower() in EXTENSIONS or is_image_without_extension(name)
    ]
