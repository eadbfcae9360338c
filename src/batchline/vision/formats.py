"""The formats of image files, by their extensions and by how they start."""

from __future__ import annotations

import os
import re
from contextlib import suppress

_FORMATS = {  # how each starts, and its extensions. Pillow may need a plugin for the rarer.
    "JPEG": (rb"\xff\xd8\xff", "jpg jpeg jpe jfif mpo"),
    "PNG": (rb"\x89PNG", "png apng"),
    "GIF": (rb"GIF8[79]a", "gif"),
    "WebP": (rb"RIFF....WEBP", "webp"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "tif tiff"),
    "BMP": (rb"BM....\0\0\0\0", "bmp"),
    "AVIF": (rb"....ftypavi[fs]", "avif"),
    "HEIF": (rb"....ftyphei[cx]", "heic heif"),
    "JP2": (rb"\0\0\0\x0cjP  ", "jp2"),
    "Netpbm": (rb"P[1-6]\s+[#\d]", "pbm pgm pnm ppm"),
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), row[0]) for name, row in _FORMATS.items()),
    re.DOTALL,
)
FORMAT_OF = {e: name for name, row in _FORMATS.items() for e in row[1].split()}
EXTENSIONS = frozenset({*FORMAT_OF, "jxl"})


def image_format(data: bytes | memoryview) -> str | None:
    signature = _SIGNATURE.match(data)
    return signature.lastgroup if signature else None


def looks_like_an_image(path: str) -> bool:
    """Whether a file starts as a common format does. Netpbm's start is too much like text's."""
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would block
            with open(path, "rb") as file:
                return image_format(file.read(16)) in ("JPEG", "PNG", "GIF", "WebP", "TIFF", "BMP")
    return False
