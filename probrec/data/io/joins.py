"""Joining a table of items or of users to a log's ids, and counting how well the two agree."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probrec.data.columns import Column, Columns, listed
from probrec.data.io.side_tables import SideTables
from probrec.data.io.sources import ItemSource, TableSource
from probrec.data.labels import Labels
from probrec.data.notes import tally
from probrec.data.options import ReadOptions
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError


class JoinedItems(NamedTuple):
    items: Vocabulary  # the log's, and then those that only the table has
    titles: pd.Series | None  # by the table's own ids
    features: Labels | None
    notes: list[str]
    reading: ReadOptions  # with the table's columns, for the tables that come later


class JoinedUsers(NamedTuple):
    attributes: Labels
    notes: list[str]
    reading: ReadOptions


def join_items(
    log_items: Vocabulary,
    reading: ReadOptions,
    table: ItemSource,
    *,
    key: Column | None,
    text: Columns,
    features: Columns,
    encoding: str | None,
) -> JoinedItems:
    """Read a table of items, whatever columns an earlier one had."""
    afresh = replace(reading, item_key=None, item_text=None, features=None)
    found = SideTables.read(
        afresh, items=table, item_key=key, text=text, features=features, encoding=encoding
    )
    assert found.items is not None
    items = log_items.extended(found.items)
    is_in_log = items.match(found.items) < len(log_items)
    if not is_in_log.any():
        raise InputError(
            f"The item table has none of the log's items, such as {log_items.ids[:3].tolist()}. "
            f"Its ids begin {found.items[:3].tolist()}."
        )

    counts = {
        "items only in the item table": len(items) - len(log_items),
        "items missing from the item table": len(items) - len(found.items),
    }
    reading = replace(reading, has_item_table=True, item_key=key)
    if found.titles is not None:
        counts["empty titles"] = (found.titles == "").sum()
        reading = replace(reading, item_text=listed(text) or None)
    labels = None
    if found.features is not None:
        labels = Labels.of(found.features, "item")
        labels.check_shared()
        counts["item features"] = len(labels.names)
        reading = replace(reading, features=listed(features))
    return JoinedItems(items, found.titles, labels, found.notes + tally(counts), reading)


def join_users(
    log_users: Vocabulary,
    reading: ReadOptions,
    table: TableSource,
    *,
    key: Column | None,
    attributes: Columns,
    encoding: str | None,
) -> JoinedUsers:
    """Read a table of users, whatever columns an earlier one had."""
    afresh = replace(reading, user_key=None, attributes=None)
    found = SideTables.read(afresh, users=table, user_key=key, attributes=attributes, encoding=encoding)
    assert found.attributes is not None
    labels = Labels.of(found.attributes, "user")
    labels.check_shared()
    n_missing = np.count_nonzero(labels.owners.match(log_users.ids) < 0)
    if n_missing == len(log_users):
        raise InputError(f"The user table has none of the log's users, such as {log_users.ids[:3].tolist()}.")

    notes = tally({"user attributes": len(labels.names), "users missing from the user table": n_missing})
    reading = replace(reading, user_key=key, attributes=listed(attributes) or None)
    return JoinedUsers(labels, found.notes + notes, reading)
