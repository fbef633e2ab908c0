"""Files that come after a fit, read with its columns: more rows, pairs to score, and lists of items."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import NO_COLUMN, Choice, Column, Columns, Key, Recalled, is_usual_id, listed
from probrec.data.context import context_roles, is_derived, read_context
from probrec.data.io.reading import Batch, read, read_batch, table_times
from probrec.data.io.tables import Table, load_table
from probrec.data.options import ReadOptions
from probrec.errors import InputError, check_choice, note_unused

SIDE_TABLE_OPTIONS = ("items", "item_key", "features", "users", "user_key", "attributes")
_ROLES = ("user", "item", "value", "time")


def is_table(source: object) -> bool:
    """As against ids. A file must be a `Path`, since text is an id."""
    is_frame = hasattr(source, "columns") and hasattr(source, "__arrow_c_stream__")
    return is_frame or isinstance(source, PathLike | bytes)


def read_more(source: Any, reading: ReadOptions, options: Mapping[str, Any], needs_values: bool) -> Batch:
    """More rows, read as the first were unless `options` of `read` differ. Each file has its own encoding."""
    for name in options:
        check_choice("option of read", name, inspect.getfullargspec(read).kwonlyargs)
    if sp.issparse(source):
        return Batch.of(read(source, **options))
    recalled: dict[str, Choice] = {
        "user": Recalled(reading.user),
        "item": Recalled(reading.item),
        "value": Recalled(reading.value, is_required=needs_values),
        "time": Recalled(reading.time, is_required=False),
    }
    columns = {role: options.get(role, choice) for role, choice in recalled.items()}
    own = {part.name: options[part.name] for part in fields(ReadOptions) if part.name in options}
    own |= {name: listed(own[name]) or None for name in ("context", "text") if name in own}
    feedback = options.get("feedback", reading.feedback)
    batch = read_batch(source, columns, replace(reading, **own), feedback, options.get("encoding"))
    had_names = [
        name for name in (reading.user, reading.item) if isinstance(name, str) and not is_usual_id(name)
    ]
    if had_names and batch.has_no_header and "user" not in options:
        raise InputError(f"{batch.place}: no column {had_names[0]!r}, as this file has no header.")
    return batch


def read_pairs(
    source: Any,
    reading: ReadOptions,
    columns: Mapping[str, Column | None],
    context: Columns,
    encoding: str | None,
) -> Table:
    """The columns user and item, and then one for each dimension of any context that the rows have."""
    wanted: dict[str, Choice] = {
        role: Recalled(_name(getattr(reading, role)), is_required=role in ("user", "item")) for role in _ROLES
    }
    wanted |= {role: column for role, column in columns.items() if column is not None}
    table = load_table(source, wanted | context_roles(context), encoding).with_whole_ids()
    _warn_of_lost_rows(table)
    needs_times = "time" in table.frame and any(map(is_derived, listed(context)))
    situations = read_context(table, context, table_times(table, reading) if needs_times else None)
    frame = table.frame[["user", "item"]]
    return replace(table, frame=frame if situations is None else frame.join(situations.set_axis(frame.index)))


def read_items(source: Any, reading: ReadOptions, encoding: str | None = None) -> pd.DataFrame:
    """A column item, from a table or from one id a line. A table may also have the column user."""
    wanted: dict[str, Choice] = {
        "user": Recalled(_name(reading.user), is_required=False),
        "item": Key(_name(reading.item), has_option=False),
    }
    table = load_table(source, wanted, encoding, may_be_list=True).with_whole_ids()
    _warn_of_lost_rows(table)
    if table.frame.empty:
        return pd.DataFrame({"item": pd.Series(dtype=str)})
    rows = table.frame[table.frame["item"].notna()]
    if (
        "no header" in table.notes
        and rows["item"].astype(str).str.contains("[,;\t|]").all()
        and len(rows) > 1
    ):
        name = _name(reading.item) or "item"
        raise InputError(
            f"{table.place(1)} is {rows['item'].iloc[0]!r}. A table needs a column called {name!r}."
        )
    if "user" in rows and rows["user"].hasnans:
        raise InputError(f"{table.describe_row(table.frame['user'].isna())} has a blank user.")
    return rows


def _warn_of_lost_rows(table: Table) -> None:
    """These tables have no summary to say so."""
    if notes := [note for note in table.notes if re.search("totals|taken for a header|passed over", note)]:
        note_unused(f"{next(iter(table.starts), 'The table')}: {', '.join(notes)}.")


def _name(column: Column | None) -> str | None:
    """Positions in the log say nothing of another kind of file."""
    return column if isinstance(column, str) and column != NO_COLUMN else None
