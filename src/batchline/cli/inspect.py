"""`batchline inspect`: what is in a dataset, and the line of Python that loads it."""

from __future__ import annotations

import argparse
import os
from collections import Counter, defaultdict
from typing import Any

import numpy as np

import batchline as bl
from batchline.cli import formats, output
from batchline.cli.source import Source, add_source, open_source
from batchline.digest import sampled_rows
from batchline.drawing.fields import Flat, flattened
from batchline.drawing.tiles import decoded
from batchline.preview import brief, counted
from batchline.progress import tracked
from batchline.storage.access import stamp_of
from batchline.storage.remote import is_url

_SAMPLED_ROWS, _SHOWN_ROWS, _DRAWN_ROWS, _SHOWN_CLASSES = 32, 3, 16, 20
_COUNTED_ROWS = 2000  # outside an image folder, counting a row's class means reading it
_LABELS = ("label", "cls", "class", "category", "target", "image/class/label")


def add_to(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="show a dataset's fields, classes and first rows")
    add_source(parser)
    parser.add_argument("--grid", metavar="OUT.png", help="draw a batch, with boxes and masks")
    output.add_json(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    source = open_source(options.source)
    data = source.data
    first = range(min(len(data), _SHOWN_ROWS))
    rows, errors = _read(data, sorted({*first, *sampled_rows(len(data), _SAMPLED_ROWS)}))
    facts = {
        "format": source.format,
        "files": len(source.files),
        "bytes": _size(source.files),
        "other_files": len(source.others),
        "rows": len(data),
        "python": source.code,
        "fields": _fields(list(rows.values())),
        **_classes(source, rows),
        "examples": [
            {"row": index, "values": {name: _shown(name, value) for name, value in row.items()}}
            for index, row in list(rows.items())[:_SHOWN_ROWS]
        ],
        "errors": errors,
    }
    (output.print_json if options.json else _print)(facts)
    if options.grid and (rows or not errors):
        good = data[np.random.default_rng(0).permutation(list(rows))[:_DRAWN_ROWS]]
        output.save(bl.show(good if source.loader is None else source.loader), options.grid)
        if not options.json:
            output.say()
            output.say(f"Saved a picture to {options.grid}")
    return 1 if errors else 0


def _read(
    data: bl.Dataset, indexes: list[int], only: str | None = None
) -> tuple[dict[int, Flat], list[str]]:
    """The good rows by index, with `only` one field if it is given, and the others' errors."""
    rows, errors = {}, []
    for index in tracked(indexes, "Reading"):
        try:
            if (row := data[index]) is not None:
                rows[index] = {k: v for k, v in flattened(row).items() if only in (None, k)}
        except bl.DataError as error:
            errors.append(str(error).partition("\n")[0])
    return rows, errors


def _size(files: list[str]) -> int:
    there = (path for path in tracked(files, "Measuring") if is_url(path) or os.path.exists(path))
    return sum(stamp_of(path).size for path in there)


def _fields(rows: list[Flat]) -> dict[str, dict[str, Any]]:
    """Each field's dtype and shape. A size that varies among the rows is its least and most."""
    kinds = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            kinds[name].append(_kind(value))
    fields = {}
    for name, found in kinds.items():
        rank = max(len(shape) for _, shape in found)
        axes = zip(*(shape for _, shape in found if len(shape) == rank), strict=True)
        fields[name] = {
            "dtype": " or ".join(sorted({dtype for dtype, _ in found} - {""})) or "list",
            "shape": [min(a) if min(a) == max(a) else [min(a), max(a)] for a in axes],
            "always": len(found) == len(rows),
        }
    return fields


def _kind(value: Any) -> tuple[str, tuple[int, ...]]:
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape
    if isinstance(value, list):
        dtype, shape = _kind(value[0]) if value else ("", ())
        return dtype, (len(value), *shape)
    if isinstance(value, dict):
        return f"{{{', '.join(map(str, value))}}}"[:60], ()
    if isinstance(value, bytes) and decoded(value) is not None:
        return "image bytes", ()
    return "None" if value is None else type(value).__name__, ()


def _classes(source: Source, rows: dict[int, Flat]) -> dict[str, Any]:
    """The rows of each class, and how many rows were counted."""
    data, names, labels = source.data, source.data.classes or [], []
    fields = (name for name in next(iter(rows.values()), {}) if name.lower() in _LABELS)
    field = next(
        (f for f in fields if all(_label(r.get(f, 0)) is not None for r in rows.values())), None
    )
    if source.format == formats.IMAGES and names:
        labels = data.select("label").gather(slice(None))["label"].tolist()
    elif field:
        chosen = np.random.default_rng(0).choice(len(data), min(len(data), _COUNTED_ROWS), False)
        is_alone = field in (data.node.fields or ()) and not data.batch_functions
        found = _read(data.select(field) if is_alone else data, sorted(chosen), field)[0]
        labels = [_label(row.get(field)) for row in found.values()]
    counts = Counter(dict.fromkeys(range(len(names)), 0))
    counts.update(labels)
    named = {names[k] if k in range(len(names)) else str(k): n for k, n in counts.most_common()}
    return {"classes": named, "classes_counted": len(labels)}


def _label(value: Any) -> int | str | None:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value if isinstance(value, int | str) else None


def _shown(name: str, value: Any) -> str:
    return brief(value, 4096 if name == "path" else 100)


def _print(facts: dict[str, Any]) -> None:
    files = f" in {counted(facts['files'], 'file')}, {output.size(facts['bytes'])}"
    where = files if facts["files"] else ""
    output.say(f"{facts['format']}: {counted(facts['rows'], 'row')}{where}", "bold")
    if others := facts["other_files"]:
        output.say(f"{counted(others, 'other file')}, not read as {facts['format']}")
    output.say(f"data = {facts['python']}")
    output.say()
    output.table(
        [(name, field["dtype"], _shape(field)) for name, field in facts["fields"].items()],
        ("field", "dtype", "shape"),
    )
    if classes := list(facts["classes"].items()):
        seen, half = facts["classes_counted"], _SHOWN_CLASSES // 2
        among = f", among {counted(seen, 'row')}" if seen < facts["rows"] else ""
        output.say()
        output.say(counted(len(classes), "class") + among, "bold")
        lines = [(name, f"{count:,}") for name, count in classes]
        is_long = len(lines) > _SHOWN_CLASSES
        output.table([*lines[:half], ("…", ""), *lines[-half:]] if is_long else lines)
    for example in facts["examples"]:
        output.say()
        output.say(f"row {example['row']}", "bold")
        output.table(example["values"].items())
    if facts["errors"]:
        output.say()
        for error in facts["errors"]:
            output.say(error, "red")
        output.say("Some of the sampled rows are bad. `batchline check` lists them all.")


def _shape(field: dict[str, Any]) -> str:
    sizes = (f"{s[0]}..{s[1]}" if isinstance(s, list) else str(s) for s in field["shape"])
    parts = [f"[{', '.join(sizes)}]"] if field["shape"] else []
    return " ".join(parts + ["(in some rows)"] * (not field["always"]))
