"""Several views of one image, from one decode."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from batchline import checks
from batchline.columns import Column
from batchline.errors import UsageError
from batchline.ops import Fields
from batchline.rng import Draws
from batchline.table import Table, merge
from batchline.tree import Key
from batchline.vision.base import ImageOp
from batchline.vision.choice import Series, Steps
from batchline.vision.erasing import Erased
from batchline.vision.followers import BoxesOf, followers
from batchline.vision.images import Images

_DECODED_PIXELS = 8 << 20  # held at a time: a whole batch of large photos would fill the memory


@dataclass(frozen=True, init=False)
class Views(ImageOp):
    """Replace an image by a field for each keyword, made by its ops and with its own draws.

    The ops of a view act on `field`, as they would outside it. Boxes and masks that follow the
    image, and the fields aligned with them, are replaced too: `boxes` by `first_boxes` and so on.
    """

    views: dict[str, Series]

    def __init__(self, *, field: Key = "image", **views: Steps) -> None:
        object.__setattr__(self, "field", field)
        object.__setattr__(self, "views", {name: Series.of(ops) for name, ops in views.items()})
        if len(self.fields) > 1 or not views:
            raise UsageError("Views takes one field, and views by name: Views(a=[...], b=[...]).")

    @property
    def is_random(self) -> bool:
        return any(view.is_random for view in self.views.values())

    def fields_after(self, fields: Fields) -> Fields:
        checks.field(self.fields[0], fields)
        for view in self.views.values():
            checks.field(self.fields[0], view.fields_after(fields))
        return None  # which fields follow the image shows only in a table

    def edit(self, table: Table, images: dict[Key, Images], draws: Draws) -> Table:
        [(field, column)] = images.items()
        areas = column.sizes.prod(axis=1)
        groups = (areas.cumsum() - areas) // _DECODED_PIXELS
        parts = []
        for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(groups)) + 1):
            decoded = _with_levels_made(column.take(rows))
            parts.append(self._viewed(table.take(rows), field, decoded, draws.take(rows)))
        return merge(parts)

    def _viewed(self, table: Table, field: Key, decoded: Images, draws: Draws) -> Table:
        table, replaced = table.with_columns({field: decoded}), _with_followers(table, field)
        shared, kept, made = set(map(id, decoded.pictures)), table.slots, []
        for place, (name, view) in enumerate(self.views.items()):
            result = view.apply(table, draws.fork(place))
            if not len(result):
                return result
            result = result.with_columns({field: _apart(result[field], shared)})
            sources: dict[Key, Key] = {
                name if key == field else f"{name}_{key}": key for key in replaced
            }
            made.append(result.chosen(sources, dict))
            kept = np.intersect1d(kept, result.slots)  # a function in a view may drop rows

        rest = table.chosen({key: key for key in table.columns if key not in replaced}, dict)
        parts = [part.take(part.slots.searchsorted(kept)) for part in (*made, rest)]
        columns = {key: column for part in parts for key, column in part.columns.items()}
        if len(columns) < sum(len(part.columns) for part in parts):
            raise UsageError(
                f"The views {checks.listed(self.views)} would overwrite one of the fields "
                f"{checks.listed(rest.columns)}. Give them other names."
            )
        declared = {key: fact for part in parts for key, fact in part.declared.items()}
        viewed = Table(columns, kept, dict, declared)
        return viewed if table.form is dict else viewed.chosen(dict(enumerate(columns)), tuple)


def _with_followers(table: Table, field: Key) -> list[Key]:
    following = followers(table, [field])
    aligned = [key for by in following.values() if isinstance(by, BoxesOf) for key in by.aligned]
    return [key for key in dict.fromkeys([field, *following, *aligned]) if key in table.columns]


def _with_levels_made(images: Images, where: list[bool] | None = None) -> Images:
    """Carry out some or all plans, and leave any normalising for the batch."""
    levels = replace(images.format, mean=None, std=None, dtype=images.format.stored)
    made = replace(images, format=levels).rendered(None if where is None else np.array(where))
    return replace(made, format=images.format)


def _apart(view: Column, shared: set[int]) -> Column:
    """The view with pixels of its own, so that the whole pictures with these ids can be freed."""
    if isinstance(view, Erased):
        return replace(view, images=_apart(view.images, shared))  # type: ignore[arg-type]
    if isinstance(view, Images):
        return _with_levels_made(view, [id(picture) in shared for picture in view.pictures])
    return view
