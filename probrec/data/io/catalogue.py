"""The tables of items and of users, beside a log that may not mention all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import REST, Choice, Column, Columns, Key, Wanted, numbered
from probrec.data.io.tables import Table, load_table
from probrec.data.notes import tally
from probrec.data.options import ReadOptions
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

_MOST_REPEATS = 100_000


@dataclass(frozen=True)
class SideTables:
    """What tables of items and of users say, apart from any log. Each part is indexed by id."""

    items: pd.Index | None = None
    titles: pd.Series | None = None
    features: pd.DataFrame | None = None
    attributes: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        reading: ReadOptions,
        *,
        items: Any = None,
        item_key: Column | None = None,
        text: Columns = None,
        features: Columns = None,
        users: Any = None,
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
                text, features = reading.item_text, reading.features
            found = item_table(
                items, key_of(item_key, reading.item_key, reading.item), text, features, encoding
            )
            titles, notes = read_titles(found)
            has_text = not found.group("text").empty
            cells = None if features is None else _label_cells(found, "features", "item")
            tables = cls(titles.index, titles if has_text else None, cells, notes=notes)
        if users is not None:
            key, attributes = (
                key_of(user_key, reading.user_key, reading.user),
                attributes or reading.attributes,
            )
            found = _user_table(users, key, attributes, encoding)
            cells = _label_cells(found, "attributes", "user")
            tables = replace(tables, attributes=cells, notes=[*tables.notes, *found.notes])
        return tables


def check_has_table(name: str, table: Any, **columns: Columns) -> None:
    for option, given in columns.items():
        if given is not None and table is None:
            flag = option.replace("_", "-")
            raise InputError(
                f"{option}= (--{flag}) names a column of the table {name}= (--{name}). Give that."
            )


def key_of(given: Column | None, before: Column | None, in_log: Column | None) -> Choice:
    """A table's column of ids."""
    if given is not None:
        return given
    return Key(before if before is not None or not isinstance(in_log, str) else in_log)


def item_table(
    source: Any, key: Choice, text: Columns, features: Columns = None, encoding: str | None = None
) -> Table:
    if isinstance(source, dict | pd.Series):
        source, key, text = pd.Series(source).rename_axis("item").reset_index(name="text"), None, None
    texts: Wanted = {"text": None} if text is None else numbered("text", text)
    table = load_table(source, {"item": key, **texts, **numbered("features", features)}, encoding)
    if len(table.names) <= 1:
        raise InputError("Name the item table's column of text with text= (--text), by name or position.")
    return _with_ids(table, "item")


def _user_table(source: Any, key: Choice, attributes: Columns, encoding: str | None) -> Table:
    """With no `attributes`, all its other columns are those."""
    roles: Wanted = numbered("attributes", attributes) or {REST: None}
    table = _with_ids(load_table(source, {"user": key, **roles}, encoding), "user")
    names = {role: role.replace(REST, "attributes") for role in table.frame}
    frame = table.frame.rename(columns=names)
    return replace(table, frame=frame, names={names[role]: name for role, name in table.names.items()})


def _with_ids(table: Table, role: str) -> Table:
    notes = [f"{role} table {note}" for note in table.notes] + table.describe_unused(f" of the {role} table")
    table = replace(table, notes=notes).with_whole_ids()
    return table.without(table.frame[role].isna(), f"{role} rows with no id left out")


def _label_cells(table: Table, option: str, role: str) -> pd.DataFrame:
    owners, codes = Vocabulary.encode(table.frame[role], role)
    return table.group(option).astype(str).rename(columns=str).set_axis(owners.ids.astype(str)[codes])


def read_titles(table: Table) -> tuple[pd.Series, list[str]]:
    """Text by item id, and notes on what was merged or left out. An item's distinct texts are joined."""
    items, codes = Vocabulary.encode(table.frame["item"], "item")
    columns = [cells.set_axis(codes).astype(object) for _, cells in table.group("text").items()]
    cells = pd.concat(columns or [pd.Series(dtype=object)]).fillna("").astype(str).str.strip()
    distinct = pd.DataFrame({"code": cells.index, "text": cells.array}).query("text != ''").drop_duplicates()
    titles = distinct.set_index("code")["text"]
    if titles.index.has_duplicates:
        titles = titles.groupby("code").agg(" ".join)
    notes = [*tally({"duplicate item rows merged": len(codes) - len(items)}), *table.notes]
    return titles.reindex(range(len(items)), fill_value="").set_axis(items.ids), notes


def merged_titles(items: Vocabulary, *sources: pd.Series | None) -> pd.Series | None:
    """For each item, the first title that one of the sources has."""
    given = [source for source in sources if source is not None]
    titles = np.full(len(items), "", object)
    for source in reversed(given):
        places = items.match(source.index)
        is_used = (places >= 0) & (source != "").to_numpy()
        titles[places[is_used]] = source[is_used]
    return pd.Series(titles, items.ids, str) if given else None


def commonest_titles(columns: pd.DataFrame, items: np.ndarray, n_items: int) -> pd.Series:
    """From a log, where an item's text may vary by row, or be a remark such as "damaged"."""
    titles = pd.Series("", range(n_items), str)
    for _, cells in columns.items():
        rows = pd.DataFrame({"item": items, "text": cells.astype(str).str.strip().array}).query("text != ''")
        best = rows.value_counts().reset_index().drop_duplicates("item").set_index("item")["text"]
        titles = titles + " " + best.reindex(titles.index, fill_value="")
    return titles.str.strip()


def bags_as_text(counts: Any, words: Sequence[str] | None) -> list[str]:
    """Each row of items × words as a text that holds each word so many times."""
    matrix = sp.csr_array(counts)
    names = np.array([f"w{n}" for n in range(matrix.shape[1])] if words is None else list(words), object)
    if len(names) != matrix.shape[1]:
        raise InputError(f"{len(names):,} words do not fit {matrix.shape[1]:,} columns of counts.")
    if not ((matrix.data % 1 == 0) & (matrix.data >= 0) & (matrix.data <= _MOST_REPEATS)).all():
        raise InputError(
            f"Word counts are whole numbers from 0 to {_MOST_REPEATS:,}. Give other features as encoder=."
        )
    rows = zip(
        *(np.split(x, matrix.indptr[1:-1]) for x in (matrix.indices, matrix.data.astype(int))), strict=True
    )
    return [" ".join(names[np.repeat(used, times)]) for used, times in rows]
