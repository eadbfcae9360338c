"""Tar archives as rows: the members that share a name up to its first dot.

The headers are read here, because `tarfile` takes a cut or damaged header for the archive's end.
"""

from __future__ import annotations

import posixpath
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from batchline.errors import DataError
from batchline.storage import compression
from batchline.storage.format import Format, Index
from batchline.storage.names import packed

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_MOST_NOTE_BYTES = 1 << 20  # in a long name or an extended header
_MOST_EXTENSIONS = 512
_FILES, _LINKS, _NOTES, _SPARSE = b"0\x007", b"12", b"LKxX", b"S"
_IGNORED = re.compile(r"^__[^/]*__(/|$)|(^|/)(__MACOSX/|\.(?!\.?/))")  # metadata and hidden files
_PAX_RECORD = re.compile(rb"(\d{1,7}) ([^=]*)=")


class Member(NamedTuple):
    name: str
    start: int
    size: int = 0
    damage: str = ""


class Samples(Format):
    """A piece is a member's contents. The extras are the rows' keys and the pieces' extensions."""

    name = "tar-1"

    def unpacker(self, head: bytes) -> compression.Unpack | None:
        return None if _size(head) is not None else super().unpacker(head)

    def scan(self, file: IO[bytes], size: int) -> Index:
        keys, rows, damage = _grouped(_members(file, size))
        numbers: dict[str, int] = {}
        fields = [numbers.setdefault(extension, len(numbers)) for row in rows for extension in row]
        if len(numbers) > _MOST_EXTENSIONS:
            raise DataError(
                f"its members have {len(numbers):,} extensions, such as {list(numbers)[-1]!r}",
                remedy="A sample's key ends at the first dot of a name. Take dots out of the keys.",
            )
        members = [member for row in rows for member in row.values()]
        extras = {
            "keys": packed(keys),
            "extensions": np.array(list(numbers), str),
            "fields": np.array(fields, np.uint16),
        }
        starts, sizes = [m.start for m in members], [m.size for m in members]
        return Index(starts, sizes, list(map(len, rows)), damage, extras)


def _grouped(
    members: Iterator[Member],
) -> tuple[list[str], list[dict[str, Member]], dict[int, str]]:
    """Each row's key and its members by extension, and the damage. Members may be in any order."""
    keys: list[str] = []
    rows: list[dict[str, Member]] = []
    damage: dict[int, str] = {}
    row_of: dict[str, int] = {}
    row = None
    for member in members:
        folder, slash, name = member.name.rpartition("/")
        stem, _, extension = name.partition(".")
        key, extension, cause = folder + slash + stem, extension.lower(), member.damage
        if not cause and (not extension or _IGNORED.search(member.name)):
            continue
        previous, row = row, row_of.get(key)
        if row is not None and extension in rows[row] and not cause:
            if row == previous:
                cause = f"the archive holds {member.name!r} twice"
            else:  # archives that were joined may use a key again
                row = None
        if row is None:
            row = row_of[key] = len(rows)
            keys.append(key)
            rows.append({})
        rows[row].setdefault("" if cause else extension, member)
        if cause:
            damage.setdefault(row, cause)
    return keys, rows, damage


def _members(file: IO[bytes], end: int) -> Iterator[Member]:
    """The files and links, and a damaged member wherever the archive cannot be read."""
    files: dict[str, Member] = {}
    links: list[tuple[Member, str]] = []
    notes: dict[bytes, bytes] = {}  # what earlier blocks say about the next header
    position, last_name = 0, ""
    is_ended, is_lost, is_tar = end == 0, False, end == 0
    while position + _BLOCK <= end:
        file.seek(position)
        header, position = file.read(_BLOCK), position + _BLOCK
        if is_ended := header == _ZEROS:  # another archive may follow
            is_tar |= position == _BLOCK
            continue
        name = _text(notes.get(b"path") or _name(header))
        if (size := _size(header)) is None:
            if not is_lost:
                yield Member(name, position - _BLOCK, 0, "a member's header is damaged")
            is_lost, notes = True, {}
            continue
        is_lost, is_tar, kind = False, True, header[156]
        if kind in _NOTES and size <= _MOST_NOTE_BYTES:
            notes.update(_notes(kind, file.read(size)))
        else:
            if (stated := notes.get(b"size", b""))[:20].isdigit():
                size = int(stated[:20])
            size *= kind not in b"123456"  # links, devices and folders have no contents
            member = Member(name, position, size)
            if position + size > end:
                yield Member(name, position, 0, f"the archive is cut short in {name!r}")
                return
            if kind in _SPARSE or any(key.startswith(b"GNU.sparse") for key in notes):
                name = _text(notes.get(b"GNU.sparse.name", b"")) or name
                yield Member(name, position, 0, f"{name!r} is stored as a sparse file")
            elif kind in _LINKS:
                target = _text(notes.get(b"linkpath") or header[157:257])
                folder = posixpath.dirname(name) if kind == ord("2") else ""
                links.append((member, posixpath.normpath(posixpath.join(folder, target))))
            elif kind in _FILES and not name.endswith("/"):
                files[name.removeprefix("./")] = member
                yield member
            notes, last_name = {}, name
        position += size + -size % _BLOCK
    if not is_tar:
        raise DataError("it is not a tar archive", remedy="Check the pattern.")
    if not is_ended and not is_lost:
        cause = f"the archive is cut short after {last_name!r}, so this sample may lack members"
        yield Member(last_name, min(position, end), 0, cause)
    for link, target in links:
        if target in files:
            yield files[target]._replace(name=link.name)
        elif "." in posixpath.basename(link.name) and not _IGNORED.search(link.name):
            yield link._replace(damage=f"{link.name!r} links to {target!r}, outside the archive")


def _size(header: bytes) -> int | None:
    """The size that a header gives, if it matches its checksum."""
    with suppress(ValueError):
        # The low half of an Adler-32 is 1 plus the sum of up to 256 bytes, and much faster.
        total = sum(zlib.adler32(half) & 0xFFFF for half in (header[:256], header[256:])) - 2
        stored = header[148:156]
        if len(header) == _BLOCK and _number(stored) == total - sum(stored) + 8 * ord(" "):
            return size if (size := _number(header[124:136])) >= 0 else None
    return None


def _number(field: bytes) -> int:
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _name(header: bytes) -> bytes:
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return header[345:500].partition(b"\0")[0] + b"/" + header[:100] if has_prefix else header[:100]


def _text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode(errors="surrogateescape")


def _notes(kind: int, data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if kind in b"LK":
        yield b"path" if kind == ord("L") else b"linkpath", data
        return
    position = 0
    while (record := _PAX_RECORD.match(data, position)) and int(record[1]):
        position += int(record[1])
        yield record[2], data[record.end() : position - 1]
