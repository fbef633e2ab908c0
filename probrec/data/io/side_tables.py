"""Reading the tables of items and of users, which a log need not agree with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from probrec.data.columns import REST, Choice, Column, Columns, Key, Recalled, Wanted, numbered
from probrec.data.io.loading import load_table
from probrec.data.io.sources import ItemSource, TableSource
from probrec.data.io.tables import Table
from probrec.data.io.titles import read_titles
from probrec.data.options import ReadOptions
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError


@dataclass(frozen=True)
class SideTables:
    """What tables of items and of users say, apart from any log. Each part is indexed by id."""

    items: pd.Index | None = None
    titles: pd.Series | None = None
    features: pd.DataFrame | None = None  # of the items
    attributes: pd.DataFrame | None = None  # of the users
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        reading: ReadOptions,
        *,
        items: ItemSource | None = None,
        item_key: Column | None = None,
        text: Columns = None,
        features: Columns = None,
        users: TableSource | None = None,
        user_key: Column | None = None,
        attributes: Columns = None,
        encoding: str | None = None,
    ) -> "SideTables":
        """Columns that are not given are those of the tables that `reading` recalls."""
        check_has_table("items", items, item_key=item_key, features=features)
        check_has_table("users", users, user_key=user_key, attributes=attributes)
        tables = cls()
        if items is not None:
            if text is None and features is None:
                text = reading.item_text
                features = reading.features
            key = key_of(item_key, reading.item_key, reading.item)
            tables = _read_items(items, key, text, features, encoding)
        if users is not None:
            key = key_of(user_key, reading.user_key, reading.user)
            table = _user_table(users, key, attributes or reading.attributes, encoding)
            cells = _label_cells(table, "attributes", "user")
            tables = replace(tables, attributes=cells, notes=tables.notes + table.notes)
        return tables


def check_has_table(name: str, table: object, **columns: Columns) -> None:
    """Refuse the options that name columns of a table that was not given."""
    if table is not None:
        return
    for option, given in columns.items():
        if given is not None:
            flag = option.replace("_", "-")
            raise InputError(
                f"{option}= (--{flag}) names a column of the table {name}= (--{name}). Give that."
            )


def key_of(given: Column | None, before: Column | None, in_log: Column | None) -> Choice:
    """A table's column of ids: the one given, or an earlier table's, or one named as in the log."""
    if given is not None:
        return given
    if before is None and isinstance(in_log, str):
        return Key(in_log)
    return Key(before)


def item_table(
    source: ItemSource,
    key: Choice,
    text: Column | Sequence[Column | Recalled] | None,
    features: Columns = None,
    encoding: str | None = None,
) -> Table:
    """The rows that have an id, under the roles item, text and features."""
    if isinstance(source, dict | pd.Series):
        source = pd.Series(source).rename_axis("item").reset_index(name="text")
        key = None
        text = None
    text_roles: Wanted = {"text": None} if text is None else numbered("text", text)
    table = load_table(source, {"item": key, **text_roles, **numbered("features", features)}, encoding)
    if len(table.names) <= 1:
        raise InputError("Name the item table's column of text with text= (--text), by name or position.")
    return _rows_with_ids(table, "item")


def _read_items(
    source: ItemSource, key: Choice, text: Columns, features: Columns, encoding: str | None
) -> SideTables:
    table = item_table(source, key, text, features, encoding)
    titles, notes = read_titles(table)
    return SideTables(
        items=titles.index,
        titles=None if table.group("text").empty else titles,
        features=None if features is None else _label_cells(table, "features", "item"),
        notes=notes,
    )


def _user_table(source: TableSource, key: Choice, attributes: Columns, encoding: str | None) -> Table:
    """With no `attributes`, every column but the id is one."""
    attribute_roles: Wanted = numbered("attributes", attributes) or {REST: None}
    table = load_table(source, {"user": key, **attribute_roles}, encoding)
    table = _rows_with_ids(table, "user")
    new_roles = {role: role.replace(REST, "attributes") for role in table.frame}
    names = {new_roles[role]: name for role, name in table.names.items()}
    return replace(table, frame=table.frame.rename(columns=new_roles), names=names)


def _rows_with_ids(table: Table, role: str) -> Table:
    """The notes come to stand beside the log's, so they say which table they are of."""
    notes = [f"{role} table {note}" for note in table.notes]
    notes += table.describe_unused(f" of the {role} table")
    table = replace(table, notes=notes).with_whole_ids()
    return table.without_rows(table.frame[role].isna(), f"{role} rows with no id left out")


def _label_cells(table: Table, option: str, role: str) -> pd.DataFrame:
    """The columns of an option, with their cells, their names and their ids all as text."""
    owners, owner_index = Vocabulary.encode(table.frame[role], role)
    cells = table.group(option).astype(str).rename(columns=str)
    return cells.set_axis(owners.ids.astype(str)[owner_index])
