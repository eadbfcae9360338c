"""A dataset in a few words, and its first rows as a notebook's table."""

from __future__ import annotations

import base64
import html
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchline import checks, tree
from batchline.collation import as_numpy, is_array
from batchline.columns import Column
from batchline.errors import printable
from batchline.nodes import Derived, Map, Node
from batchline.ops import Op
from batchline.rng import Draws, derive
from batchline.table import Table

_ROWS, _THUMBNAIL_SIDE, _WIDTH = 5, 96, 120


def ops_of(node: Node) -> Iterator[Op]:
    """The ops that every row goes through, first to last."""
    if isinstance(node, Derived):
        yield from ops_of(node.parent)
    if isinstance(node, Map):
        yield node.op


def counted(number: int, noun: str) -> str:
    """Such as "1 row" and "2,000 classes"."""
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def summary(node: Node) -> str:
    """What is known without reading a row."""
    parts = [f"Dataset of {counted(len(node), 'row')}"]
    parts += [counted(len(node.classes), "class")] if node.classes else []
    parts += [] if node.fields is None else [f"fields {checks.listed(node.fields)}"]
    steps = " > ".join(op.name for op in ops_of(node))
    return printable(", ".join(parts) + (steps and f", after {steps}"))


def table_at(node: Node, row: int) -> Table:
    """One row, still lazy, with the draws that `data[row]` has."""
    rows = np.array([row])
    return node.read(rows, Draws(derive(0, 0, "rows"), rows))


def brief(value: Any, width: int = _WIDTH) -> str:
    """A value on one short line: a small array's numbers, and a large one's dtype and shape."""
    if is_array(value):
        array = as_numpy(value)
        if array.size > 8:
            return f"{array.dtype} {list(array.shape)}"
        text = " ".join(np.array2string(array, precision=4, separator=", ").split())
    elif isinstance(value, bytes) and len(value) > width:
        return f"{len(value):,} bytes"
    elif isinstance(value, list) and len(value) <= width:
        text = f"[{', '.join(brief(item, width) for item in value)}]"
    else:
        text = value if isinstance(value, str) else reprlib.repr(value)
    text = printable(text[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def as_html(node: Node) -> str:
    rows = [_cells(node, row) for row in range(min(len(node), _ROWS))]
    fields = dict.fromkeys(key for row in rows if isinstance(row, dict) for key in row)
    names = ("" if key == tree.BARE else _escaped(str(key)) for key in fields)
    lines = ["<th></th>" + "".join(f"<th>{name}</th>" for name in names)]
    for number, row in enumerate(rows):
        if isinstance(row, dict):
            cells = "".join(f"<td>{row.get(key, '')}</td>" for key in fields)
        else:
            cells = f'<td colspan="{len(fields) or 1}"><i>{_escaped(row)}</i></td>'
        lines.append(f"<th>{number}</th>{cells}")
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    # These classes keep a notebook from setting text between dollar signs as mathematics.
    start = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{start}<p>{_escaped(summary(node))}</p><table>{body}</table></div>"


def _cells(node: Node, row: int) -> dict[Any, str] | str:
    """The HTML of each field, or why the row has none."""
    try:
        table = table_at(node, row)
        if not len(table):
            return "dropped"
        return {key: _cell(node, key, column) for key, column in table.columns.items()}
    except Exception as error:  # looking at a dataset should never raise
        return f"{type(error).__name__}: {error}"


def _cell(node: Node, key: Any, column: Column) -> str:
    if (value := column.value(0)) is tree.ABSENT:
        return ""
    text = brief(value)
    if key == "label" and node.classes and text.isdecimal() and int(text) < len(node.classes):
        text += f" ({node.classes[int(text)]})"
    if png := column.thumbnail(0, _THUMBNAIL_SIDE):
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        return f'<img src="{source}"><br>{_escaped(text)}'
    return _escaped(text)


def _escaped(text: str) -> str:
    return html.escape(printable(text))
