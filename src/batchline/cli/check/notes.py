"""What is worth knowing about files that batchline reads well, because other tools may not."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass

from batchline.cli import formats
from batchline.cli.check.opening import Opened
from batchline.tree import Key
from batchline.vision import pillow
from batchline.vision.formats import EXTENSIONS, FORMAT_OF, image_format
from batchline.vision.jpeg import ORIENTATION_TAG
from batchline.vision.pictures import Encoded

MISNAMED, ROTATED = "misleading_extensions", "exif_rotation"

_TURNS = {  # what each EXIF orientation does to the stored pixels
    2: "mirrored",
    3: "turned by 180 degrees",
    4: "flipped upside down",
    5: "mirrored and turned left",
    6: "turned right",
    7: "mirrored and turned right",
    8: "turned left",
}


@dataclass(frozen=True)
class Note:
    kind: str
    detail: str
    file: str | None  # None for an image inside another file


def about(picture: Encoded, field: Key) -> list[Note]:
    """Notes on a picture that has been decoded. In a tar, a field's name is its extension."""
    notes, format = [], image_format(picture.data)
    where = "" if picture.path else f"field {field!r}: "
    extension = (picture.path or str(field)).rpartition(".")[2].lower()
    if format and extension in EXTENSIONS and FORMAT_OF.get(extension) != format:
        notes.append(Note(MISNAMED, f"{where}it is {format}", picture.path))
    if (orientation := _orientation(picture, format)) in _TURNS:
        detail = f"{where}orientation {orientation}, {_TURNS[orientation]}"
        notes.append(Note(ROTATED, detail, picture.path))
    return notes


def _orientation(picture: Encoded, format: str | None) -> int:
    if header := picture.facts.jpeg:
        return header.orientation
    if format == "TIFF":  # Pillow turns these itself, so the facts do not say
        from PIL import Image

        with Image.open(io.BytesIO(picture.data), formats=["TIFF"]) as image:
            return image.getexif().get(ORIENTATION_TAG, 1)
    is_upright = picture.facts.turn is None and picture.decoding.exif is not False
    return 1 if is_upright else pillow.header(bytes(picture.data), picture.path)[2]


def about_files(source: Opened) -> Iterator[Note]:
    """Data that is left out because of its name, and names that are wrong about gzip."""
    for path in source.others:
        image = image_format(formats.head(path)) if source.format == formats.IMAGES else None
        if image or formats.by_content(path) == source.format:
            yield Note(MISNAMED, f"it is {image or source.format}, but is left out", path)
    if source.format not in (formats.IMAGES, formats.NPY):
        for path in source.files:
            is_gzip = formats.head(path).startswith(b"\x1f\x8b\x08")
            suffix = os.path.splitext(path)[1].lower().partition("-")[0]
            if suffix and is_gzip != (suffix in (".gz", ".tgz")):
                yield Note(MISNAMED, f"it is {'' if is_gzip else 'not '}compressed with gzip", path)
