"""Attaching a table of items or of users to interactions, and counting how well the two agree."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from probrec.data.columns import Column, Columns, listed
from probrec.data.io.catalogue import SideTables, merged_titles, tally
from probrec.data.labels import Labels
from probrec.errors import InputError

if TYPE_CHECKING:
    from probrec.data.interactions import Interactions


def attach_items(
    data: "Interactions",
    table: Any,
    item: Column | None,
    text: Columns,
    features: Columns,
    encoding: str | None,
) -> "Interactions":
    fresh = replace(data.reading, item_key=None, item_text=None, features=None)
    found = SideTables.read(
        fresh, items=table, item_key=item, text=text, features=features, encoding=encoding
    )
    assert found.items is not None
    items = data.items.extended(found.items)
    if not (items.match(found.items) < data.n_items).any():
        raise InputError(
            f"The item table has none of the log's items, such as {data.items.ids[:3].tolist()}. "
            f"Its ids begin {found.items[:3].tolist()}."
        )
    counts = {
        "items only in the item table": len(items) - data.n_items,
        "items missing from the item table": len(items) - len(found.items),
        "empty titles": 0 if found.titles is None else (found.titles == "").sum(),
    }
    labels, reading = data.features, replace(data.reading, has_item_table=True, item_key=item)
    if found.titles is not None:
        reading = replace(reading, item_text=listed(text) or None)
    if found.features is not None:
        labels = Labels.of(found.features, "item")
        labels.check_shared()
        counts["item features"] = len(labels.names)
        reading = replace(reading, features=listed(features))
    return replace(
        data,
        items=items,
        titles=merged_titles(items, data.titles if found.titles is None else found.titles),
        text=None,
        features=labels,
        notes=(*data.notes, *found.notes, *tally(counts)),
        reading=reading,
    )


def attach_users(
    data: "Interactions", table: Any, user: Column | None, attributes: Columns, encoding: str | None
) -> "Interactions":
    fresh = replace(data.reading, user_key=None, attributes=None)
    found = SideTables.read(fresh, users=table, user_key=user, attributes=attributes, encoding=encoding)
    assert found.attributes is not None
    labels = Labels.of(found.attributes, "user")
    labels.check_shared()
    absent = np.count_nonzero(labels.owners.match(data.users.ids) < 0)
    if absent == data.n_users:
        raise InputError(
            f"The user table has none of the log's users, such as {data.users.ids[:3].tolist()}."
        )
    counts = {"user attributes": len(labels.names), "users missing from the user table": int(absent)}
    reading = replace(data.reading, user_key=user, attributes=listed(attributes) or None)
    notes = (*data.notes, *found.notes, *tally(counts))
    return replace(data, attributes=labels, notes=notes, reading=reading)
