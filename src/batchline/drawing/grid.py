"""Drawing tiles side by side."""

from __future__ import annotations

import colorsys
import math
import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from batchline.drawing.tiles import Tile
from batchline.errors import printable
from batchline.vision.viewing import viewable

if TYPE_CHECKING:
    from PIL.Image import Image

_WIDTH = 1280  # pixels, at about which a row of tiles ends
_LEAST_SIDE, _MOST_SIDE = 128, 320
_FONT_SIZE, _CAPTION_HEIGHT = 12, 18
_MASK_OPACITY = 0.5
# Steps of the golden ratio keep near ids far apart in hue.
_COLOURS = np.rint([colorsys.hsv_to_rgb(i * 0.618 % 1, 0.9, 255) for i in range(256)])


def drawn(tiles: Sequence[Tile]) -> Image:
    from PIL import Image, ImageDraw, ImageFont

    pictures = [_picture(tile) for tile in tiles]
    width, height = np.max([picture.size for picture in pictures], axis=0).tolist()
    below = _CAPTION_HEIGHT * any(tile.caption for tile in tiles)
    columns = min(len(tiles), 8, _WIDTH // width)
    size = columns * width, math.ceil(len(tiles) / columns) * (height + below)
    grid, font = Image.new("RGB", size, "white"), ImageFont.load_default(_FONT_SIZE)
    for index, (tile, picture) in enumerate(zip(tiles, pictures, strict=True)):
        row, column = divmod(index, columns)
        caption = Image.new("RGB", (max(width - 6, 1), below), "white")
        ImageDraw.Draw(caption).text((2, 1), _legible(tile.caption[:100]), "black", font)
        left, top = column * width, row * (height + below)
        grid.paste(picture, (left, top + (height - picture.height) * bool(below)))
        grid.paste(caption, (left, top + height))
    return grid


def _legible(text: str) -> str:
    """Pillow's own font has only ASCII. Accents are dropped, and other letters are escaped."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return printable(plain.encode("ascii", "backslashreplace").decode())


def _picture(tile: Tile) -> Image:
    from PIL import Image, ImageDraw, ImageFont

    pixels = np.array(viewable(tile.pixels))
    for ids in tile.masks:
        tint = _COLOURS[ids % len(_COLOURS)] * _MASK_OPACITY + pixels * (1 - _MASK_OPACITY)
        pixels = np.where(ids[..., None] != 0, tint.astype(np.uint8), pixels)
    longest = max(pixels.shape[:2])
    scale = min(_MOST_SIDE / longest, math.ceil(_LEAST_SIDE / longest))
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    filter = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BILINEAR
    picture = Image.fromarray(pixels).resize(size, filter)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(_FONT_SIZE)
    for corners, name in tile.boxes:
        colour = tuple(map(int, _COLOURS[zlib.crc32(ascii(name).encode()) % len(_COLOURS)]))
        left, top, right, bottom = (corners * scale).clip(-9, _MOST_SIDE + 9).tolist()
        draw.rectangle((left, top, right, bottom), outline=colour, width=2)
        draw.text((left + 3, top + 2), _legible(name), "white", font, stroke_width=1, stroke_fill=0)
    return picture
