"""From what users name to a list of files: paths, folders, globs, brace ranges and URLs."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Set
from pathlib import Path
from typing import Any

from batchline import checks
from batchline.errors import UsageError, printable
from batchline.storage import remote
from batchline.storage.folders import ListEntries, entries, subfolders

Pattern = str | os.PathLike[str]
Patterns = Pattern | Iterable[Pattern]

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_HIDDEN = re.compile(r"/(\.|__MACOSX/)")
_NOTES = re.compile(r"(readme|licen[cs]e|copying)\.txt")
_SHARD_NUMBER = re.compile(r"-\d+(-of-\d+)?$")  # as in train.tfrecord-00003-of-00010


def matching(
    patterns: Patterns,
    extensions: Collection[str] | None = None,
    list_entries: ListEntries = entries,
) -> list[str]:
    """The absolute paths or URLs of the files meant, each once.

    Patterns and brace ranges keep their order, and what a glob or a folder holds is sorted.

    Args:
        extensions: Which files a folder stands for, at any depth, as in ("tar", "tar.gz"). The
            empty one takes numbered names without any, such as train-00003-of-00010. A README or
            a licence is not taken. Files that are named or globbed all are.
    """
    found: dict[str, None] = {}
    for pattern in as_texts(patterns):
        for single in [pattern] if os.path.lexists(pattern) else _expanded(pattern):
            is_url = remote.is_url(single)
            named, in_folders = (
                _remote_files(single) if is_url else _local_files(single, list_entries)
            )
            kept = _with_extensions(in_folders, extensions)
            if not named and not kept:
                raise UsageError(_nothing_found(pattern, single, extensions if in_folders else ()))
            found.update(dict.fromkeys(sorted(named + kept)))
    return list(found)


def as_texts(patterns: Patterns) -> list[str]:
    is_many = isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes)
    given: list[Any] = list(patterns) if is_many else [patterns]  # type: ignore[arg-type]
    if not given or not all(isinstance(p, str | os.PathLike) and p != "" for p in given):
        raise UsageError(f"Expected a path or a pattern, or a list of them, not {patterns!r}.")
    texts = [os.fspath(pattern) for pattern in given]
    return sorted(texts) if isinstance(patterns, Set) else texts


def shared_start(paths: Collection[str]) -> str:
    """The letters with which all these paths or URLs start."""
    first, last = min(paths, default=""), max(paths, default="")
    unlike = (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(unlike, len(first))]


def _expanded(pattern: str) -> Iterator[str]:
    """The pattern with each choice for its braces, as a shell would give them."""
    braces = _BRACES.search(pattern)
    while braces and os.path.isdir(pattern[: pattern.find("/", braces.end()) + 1]):
        braces = _BRACES.search(pattern, braces.end())  # those were in a folder's own name
    if not braces:
        yield pattern
        return
    first, last, choices = braces.groups()
    if choices is not None:
        options: Iterable[str] = choices.split(",")
    else:
        width = max(len(end) if end[0] == "0" else 0 for end in (first, last))
        step = 1 if int(first) <= int(last) else -1
        options = (str(n).zfill(width) for n in range(int(first), int(last) + step, step))
    for option in options:
        yield from _expanded(pattern[: braces.start()] + option + pattern[braces.end() :])


def _local_files(pattern: str, list_entries: ListEntries) -> tuple[list[str], list[str]]:
    """The files that match, and those in the folders that match."""
    path = Path(os.path.abspath(os.path.expanduser(pattern)))
    # As far as the path exists it is meant literally, whatever brackets it has.
    base = next((part for part in (path, *path.parents) if os.path.exists(part)), path)
    matches = [str(path)] if base == path and os.path.exists(path) else []
    if base != path:
        found = map(os.path.normpath, _globbed(str(base), path.relative_to(base).parts))
        matches = [m for m in found if "__MACOSX" not in m[len(str(base)) :] and not _leads_up(m)]
    folders = {match for match in matches if os.path.isdir(match)}
    inside: list[str] = []
    for parent, top in map(os.path.split, folders):
        for folder, names in subfolders(parent, top, list_entries):
            inside += map(f"{os.path.join(parent, folder)}/".__add__, names)
    return [match for match in matches if match not in folders], inside


def _globbed(root: str, parts: tuple[str, ...]) -> Iterator[str]:
    """The paths that match under a folder. glob's own `**` would follow a link round and round."""
    at = parts.index("**") if "**" in parts else len(parts)
    matches = [os.path.join(root, name) for name in glob.glob("/".join(parts[:at]), root_dir=root)]
    if at == len(parts):
        yield from matches
        return
    for parent, top in map(os.path.split, filter(os.path.isdir, matches if at else [root])):
        for folder, _ in subfolders(parent, top):
            yield from _globbed(os.path.join(parent, folder), parts[at + 1 :] or ("*",))


def _leads_up(path: str) -> bool:
    """Whether this is a link to a folder that holds it."""
    holder = os.path.dirname(path)
    return os.path.islink(path) and Path(holder).resolve().is_relative_to(os.path.realpath(path))


def _remote_files(url: str) -> tuple[list[str], list[str]]:
    is_web = url.lower().startswith(("http://", "https://"))
    if is_web and "*" not in url and not url.endswith("/"):
        return [url], []  # a web server would send the whole file to say that it is no folder

    def find(filesystem: Any, path: str) -> tuple[list[str], list[str]]:
        def urls(paths: Iterable[str], literal: str) -> list[str]:
            shown = (p for p in paths if not _HIDDEN.search(p, len(literal) - 1))
            chained = "".join(url.partition("::")[1:])  # as in zip://*.tar::s3://bucket/a.zip
            return [filesystem.unstrip_protocol(p) + chained for p in shown]

        filesystem.invalidate_cache()  # or files that came since its last listing would be missed
        if not is_web and filesystem.isfile(path):
            return [url], []
        if glob.has_magic(path):
            infos = filesystem.glob(path, detail=True)
            literal = re.split(r"[*?\[]", path)[0]
            return urls((p for p in infos if infos[p]["type"] != "directory"), literal), []
        return [], urls(filesystem.find(path), path)

    return remote.request(url, find)


def _with_extensions(paths: list[str], extensions: Collection[str] | None) -> list[str]:
    if extensions is None:
        return paths
    endings = tuple("." + extension.lstrip(".").lower() for extension in extensions if extension)

    def is_taken(name: str) -> bool:
        if name.endswith(endings):
            return not _NOTES.fullmatch(name)
        plain = _SHARD_NUMBER.sub("", name)
        return plain.endswith(endings) or ("" in extensions and "." not in name and plain != name)

    return [
        path for path in paths if is_taken(path.rpartition(os.sep)[2].rpartition("/")[2].lower())
    ]


def _nothing_found(pattern: str, single: str, extensions: Collection[str] | None) -> str:
    subject = printable(single if single == pattern else f"{single}, from {pattern},")
    if extensions:
        return (
            f"{subject} holds no file that ends in {checks.listed([e for e in extensions if e])}. "
            "To read other files, name them with a pattern such as folder/*."
        )
    is_relative = not remote.is_url(single) and not os.path.isabs(os.path.expanduser(single))
    where = f" It was looked for in {printable(os.getcwd())}." if is_relative else ""
    return f"{subject} matches no file.{where}"
