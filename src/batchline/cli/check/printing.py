"""The findings of `check`, as text or as JSON."""

from __future__ import annotations

import itertools
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from batchline.cli import formats, output
from batchline.cli.check.findings import Finding, Findings
from batchline.cli.check.notes import MISNAMED, ROTATED
from batchline.errors import printable
from batchline.preview import counted
from batchline.storage.patterns import shared_start

_SHOWN = 10  # of each kind of note; bad rows are all shown
_MEANINGS = {
    MISNAMED: ("misleading extension", ""),
    ROTATED: ("EXIF rotation", " (applied unless exif=False)"),
}


def as_json(found: Findings) -> dict[str, Any]:
    def entry(finding: Finding, detail: str | None = None) -> dict[str, Any]:
        place = {name: getattr(finding, name) for name in ("file", "row", "byte", "index")}
        return {**place, detail: finding.detail} if detail else place

    return {
        "format": found.source.format,
        "rows": found.rows,
        "checked": found.checked,
        "seconds": round(found.seconds, 3),
        "bad_files": [{"file": bad.file, "cause": bad.detail} for bad in found.bad_files],
        "bad_rows": [entry(bad, "cause") for bad in found.bad_rows],
        "duplicates": [[entry(found.at(index)) for index in group] for group in found.duplicates],
        **{kind: [entry(note, "detail") for note in found.notes[kind]] for kind in found.notes},
        "other_files": found.source.others,
    }


def show(found: Findings) -> None:
    """The notes come first, so that the bad rows and the verdict stay on the screen."""
    source, places = found.source, _Places(found)
    if places.root:
        output.say(f"In {places.root}")
    if others := source.others:
        title = f"{counted(len(others), 'other file')}, not read as {source.format}"
        _notes(title, map(places.short, others), len(others))
    if groups := found.duplicates:
        title = counted(sum(len(group) - 1 for group in groups), "exact duplicate")
        _notes(title, (_same(found, group, places) for group in groups), len(groups))
    for kind, (name, remark) in _MEANINGS.items():
        if notes := found.notes[kind]:
            lines = (f"{places(note)}: {note.detail}" for note in notes)
            _notes(counted(len(notes), name) + remark, lines, len(notes))
    if files := found.bad_files:
        lines = (f"{places(bad)}: {bad.detail}. {bad.remedy}".rstrip() for bad in files)
        _section(f"{counted(len(files), 'file')} that cannot be opened", lines, "bold red")
    if rows := found.bad_rows:
        lines = (f"{places(first, last)}: {first.detail}" for first, last in _runs(rows))
        _section(counted(len(rows), "bad row"), lines, "bold red")
    output.say()
    _verdict(found)


def _verdict(found: Findings) -> None:
    rows, bad = counted(found.rows, "row"), len(found.bad_rows)
    done = f"Interrupted after {found.checked:,} of" if found.checked < found.rows else "Checked"
    problems = [counted(len(found.bad_files), "bad file")] if found.bad_files else []
    problems += [counted(bad, "bad row")] if bad else []
    verdict = " and ".join(problems) or "no bad rows"
    style = "bold red" if problems else "bold green"
    output.paragraph(f"{done} {rows} in {found.seconds:.1f} s: {verdict}.", style)
    if bad:
        output.paragraph(f"To train past bad rows, pass max_errors={bad} to the Loader.")


def _notes(title: str, lines: Iterable[str], count: int) -> None:
    rest = [f"and {count - _SHOWN:,} more, which --json lists"] if count > _SHOWN else []
    _section(title, [*itertools.islice(lines, _SHOWN), *rest], "bold")


def _section(title: str, lines: Iterable[str], style: str) -> None:
    """On a terminal, long lines wrap under themselves. A path is never broken, to be copied."""
    output.say()
    output.say(title, style)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, "  ", "      ")
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    for line in lines:
        print(wrapper.fill(printable(line)))


def _same(found: Findings, group: list[int], places: _Places) -> str:
    more = [f"{len(group) - 3:,} more"] if len(group) > 3 else []
    return " = ".join([*(places(found.at(index)) for index in group[:3]), *more])


def _runs(bad: list[Finding]) -> Iterator[tuple[Finding, Finding]]:
    """The first and the last of neighbours that fail alike, as those of a row group do."""
    first = bad[0]
    for last, following in zip(bad, [*bad[1:], None], strict=True):
        is_alike = following and (following.file, following.detail) == (last.file, last.detail)
        if not (following and is_alike and following.row == (last.row or 0) + 1):
            yield first, last
            first = following or first


class _Places:
    """Names places briefly: relative to the source's folder, and a file that is a row by itself."""

    def __init__(self, found: Findings) -> None:
        source = found.source
        files = [*source.files, *source.others, *(bad.file for bad in found.bad_files if bad.file)]
        self.root = os.path.dirname(shared_start(files))
        self._source = source
        self._is_file_a_row = source.format in (formats.IMAGES, formats.NPY)

    def short(self, path: str) -> str:
        is_inside = self.root and os.path.dirname(path + "/").startswith(self.root)
        return (path[len(self.root) :].lstrip("/\\") or ".") if is_inside else path

    def __call__(self, first: Finding, last: Finding | None = None) -> str:
        parts = [] if first.file is None else [self.short(first.file)]
        if first.row is not None and not (self._is_file_a_row and parts):
            end = (last or first).row
            parts.append(f"row {end}" if end == first.row else f"rows {first.row} to {end}")
        return ", ".join(parts) or "the script"
