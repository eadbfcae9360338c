"""The structure of rows and batches: dicts and tuples hold fields, and all else is a value."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from operator import itemgetter
from typing import Any

Key = Hashable
Form = type[Any] | None  # dict, tuple or a named tuple; None for a bare value

BARE: Key = ()  # the key of a bare row's only field


class Marker(Enum):
    DROP = "leave this row out"
    ABSENT = "this row lacks a field that others have"

    def __repr__(self) -> str:
        return self.name


DROP, ABSENT = Marker.DROP, Marker.ABSENT


def form_of(kind: type[Any]) -> Form:
    if issubclass(kind, Mapping):
        return dict
    if issubclass(kind, tuple):
        return kind if hasattr(kind, "_fields") else tuple
    return None


def split(rows: Sequence[Any]) -> tuple[Form, dict[Key, Sequence[Any]]]:
    """Turn rows into the values of each field, one level deep. Unlike rows count as bare."""
    kinds = set(map(type, rows))
    if kinds == {dict} and sum(map(len, rows)) == len(rows[0]) * len(rows):
        with suppress(KeyError):  # nearly always, they all have the same keys
            return dict, {key: list(map(itemgetter(key), rows)) for key in rows[0]}
    forms = set(map(form_of, kinds))
    form = forms.pop() if len(forms) == 1 else None
    if form is dict:
        keys = dict.fromkeys(itertools.chain.from_iterable(rows))
        return dict, {key: [row.get(key, ABSENT) for row in rows] for key in keys}
    if form is not None and len(set(map(len, rows))) == 1:
        return form, {index: list(map(itemgetter(index), rows)) for index in range(len(rows[0]))}
    return None, {BARE: rows}


def build(form: Form, fields: Mapping[Key, Any]) -> Any:
    """The row or batch with these fields: the inverse of `split`."""
    if form is dict:
        return {key: value for key, value in fields.items() if value is not ABSENT}
    if form is None:
        return fields[BARE]
    return tuple(fields.values()) if form is tuple else form(*fields.values())


def extended(batch: Any, key: Key, value: Any) -> Any:
    """The batch with one more field, which a tuple or a bare batch gets as its last element."""
    if isinstance(batch, Mapping):
        return {**batch, key: value}
    return (*batch, value) if isinstance(batch, tuple) else (batch, value)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    form = dict if type(tree) is dict else form_of(type(tree))
    if form is None:
        return function(tree)
    items = tree.items() if form is dict else enumerate(tree)
    return build(form, {key: map_leaves(function, value) for key, value in items})


def leaves(tree: Any) -> Iterator[Any]:
    form = form_of(type(tree))
    if form is None:
        yield tree
    else:
        for value in tree.values() if form is dict else tree:
            yield from leaves(value)
