"""Tables that come after a fit, read with its columns: more rows, pairs to score, and lists of items."""

import inspect
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import NO_COLUMN, Choice, Column, Columns, Key, Recalled, is_usual_id_name, listed
from probrec.data.context import is_derived
from probrec.data.io.batches import Batch, read_batch
from probrec.data.io.context_columns import context_roles, read_context
from probrec.data.io.loading import load_table
from probrec.data.io.reading import read
from probrec.data.io.sources import LogSource, TableSource
from probrec.data.io.tables import Table
from probrec.data.io.time_columns import table_times
from probrec.data.options import ReadOptions
from probrec.errors import InputError, check_choice, note_unused

SIDE_TABLE_OPTIONS = ("items", "item_key", "features", "users", "user_key", "attributes")


def read_more(
    source: LogSource, reading: ReadOptions, options: Mapping[str, Any], needs_values: bool
) -> Batch:
    """More rows, read as the first were unless `options` of `read` differ. Each file has its own encoding."""
    known_options = inspect.getfullargspec(read).kwonlyargs
    for name in options:
        check_choice("option of read", name, known_options)
    if sp.issparse(source):
        return Batch.of(read(source, **options))

    columns = {
        "user": options.get("user", Recalled(reading.user)),
        "item": options.get("item", Recalled(reading.item)),
        "value": options.get("value", Recalled(reading.value, is_required=needs_values)),
        "time": options.get("time", Recalled(reading.time, is_required=False)),
    }
    changes = {part.name: options[part.name] for part in fields(ReadOptions) if part.name in options}
    for name in ("context", "text"):
        if name in changes:
            changes[name] = listed(changes[name]) or None
    feedback = options.get("feedback", reading.feedback)
    batch = read_batch(source, columns, replace(reading, **changes), feedback, options.get("encoding"))
    if not batch.has_header and "user" not in options:
        _check_may_lack_header(batch, reading)
    return batch


def _check_may_lack_header(batch: Batch, reading: ReadOptions) -> None:
    """If the first log's id columns had names of their own, nothing says that they come first here."""
    for name in (reading.user, reading.item):
        if isinstance(name, str) and not is_usual_id_name(name):
            raise InputError(f"{batch.first_file}: no column {name!r}, as this file has no header.")


def read_pairs(
    source: TableSource,
    reading: ReadOptions,
    columns: Mapping[str, Column | None],
    context: Columns,
    encoding: str | None,
) -> Table:
    """The columns user and item, and then one for each dimension of any context that the rows have."""
    wanted: dict[str, Choice] = {
        "user": Recalled(_name_only(reading.user)),
        "item": Recalled(_name_only(reading.item)),
        "value": Recalled(_name_only(reading.value), is_required=False),
        "time": Recalled(_name_only(reading.time), is_required=False),
    }
    wanted |= {role: column for role, column in columns.items() if column is not None}
    wanted |= context_roles(context)
    table = load_table(source, wanted, encoding).with_whole_ids()
    _warn_of_losses(table)

    needs_times = "time" in table.frame and any(map(is_derived, listed(context)))
    timing = table_times(table, reading) if needs_times else None
    conditions = read_context(table, context, timing)
    pairs = table.frame[["user", "item"]]
    if conditions is not None:
        pairs = pairs.join(conditions.set_axis(pairs.index))
    return replace(table, frame=pairs)


def read_items(source: TableSource, reading: ReadOptions, encoding: str | None = None) -> pd.DataFrame:
    """The column item, from a table or from one id a line. A table may also give the column user."""
    item_name = _name_only(reading.item)
    wanted: dict[str, Choice] = {
        "user": Recalled(_name_only(reading.user), is_required=False),
        "item": Key(item_name, has_option=False),
    }
    table = load_table(source, wanted, encoding, may_be_list=True).with_whole_ids()
    _warn_of_losses(table)
    if table.frame.empty:
        return pd.DataFrame({"item": pd.Series(dtype=str)})

    rows = table.frame[table.frame["item"].notna()]
    if not table.has_header and _look_like_rows(rows["item"]):
        first = rows["item"].iloc[0]
        raise InputError(
            f"{table.place(1)} is {first!r}. A table needs a column called {item_name or 'item'!r}."
        )
    if "user" in rows and rows["user"].hasnans:
        raise InputError(f"{table.describe_row(table.frame['user'].isna())} has a blank user.")
    return rows


def _look_like_rows(lines: pd.Series) -> bool:
    """Lines that all have a separator are a table whose header was not recognised, and no list of ids."""
    return len(lines) > 1 and lines.astype(str).str.contains("[,;\t|]").all()


def _warn_of_losses(table: Table) -> None:
    """Pairs and lists have no summary in which to say what was left out."""
    if table.losses:
        note_unused(f"{table.first_file or 'The table'}: {', '.join(table.losses)}.")


def _name_only(column: Column | None) -> str | None:
    """A position in the log says nothing of another kind of file."""
    return column if isinstance(column, str) and column != NO_COLUMN else None
