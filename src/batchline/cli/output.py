"""What the commands put out: tables in which users' text stays text, JSON, and pictures."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from batchline.errors import printable


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")


def print_json(value: Any) -> None:
    """As ASCII, so that control characters and undecodable file names are escaped."""
    print(json.dumps(value, indent=2).replace("\x7f", "\\u007f"))


def say(text: str = "", style: str = "") -> None:
    """One line, which is left whole for copying. `style` is rich's, such as "bold red"."""
    _console().print(printable(text), style=style, soft_wrap=True)


def paragraph(text: str, style: str = "") -> None:
    """Prose, wrapped at the terminal's width."""
    _console().print(printable(text), style=style)


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    """Aligned columns, without borders. A cell that is too wide goes on below, and is never cut."""
    from rich.table import Column, Table

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    names = header or [""] * len(cells[0] if cells else ())
    columns = [Column(printable(name), overflow="fold") for name in names]
    grid = Table(*columns, box=None, show_header=bool(header), pad_edge=False)
    for row in cells:
        grid.add_row(*row)
    _console().print(grid)


def save(picture: Any, path: str) -> None:
    """In the format that the extension names, or else as a PNG."""
    from PIL import Image

    is_named = Image.registered_extensions().get(Path(path).suffix.lower()) in Image.SAVE
    picture.save(path, None if is_named else "PNG")


def size(count: float) -> str:
    """Bytes as people read them, such as "1.5 MB"."""
    from rich.filesize import decimal

    return decimal(int(count))


def _console() -> Any:
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False, force_jupyter=False)
    if not console.is_terminal:
        console.width = 10_000  # in a pipe, a row stays on one line
    return console
