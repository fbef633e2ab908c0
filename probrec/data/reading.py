"""From a table to `Interactions`: what each row means, and what to do with the odd ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import Column, Columns, Either, plain
from probrec.data.context import context_roles, read_context
from probrec.data.interactions import LARGEST_VALUE, Interactions
from probrec.data.tables import Table, load_table
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, check_choice

_SMALLEST_TIMESTAMP = 1e7


def read(
    source: Any,
    *,
    user: Column | None = None,
    item: Column | None = None,
    value: Column | None = None,
    time: Column | None = None,
    context: Columns = None,
    items: Any = None,
    text: Columns = None,
    features: Columns = None,
    users: Any = None,
    attributes: Columns = None,
    feedback: str | None = None,
    returns: str = "error",
    missing: str = "error",
    encoding: str | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
) -> Interactions:
    """Read interactions from delimited text, Parquet, a pandas or polars frame, or a scipy matrix.

    Args:
        user, item, value, time: Columns, by name or (with no header) by position from 0. Columns with
            these very names need no argument. Without a value column each row counts 1.
        context: Columns that describe a row's situation, or parts of its time such as "time:weekend".
        items, text, features: A table of items, its columns of text, and its columns of labels such as
            genres. Its id column has the name of the log's, or is called item; `with_items` takes any other.
        users, attributes: A table of users, and its columns of labels. By default, all but the id.
        feedback: "counts" add up when a pair repeats; of "ratings" the last stands. The default is
            "ratings" if the value column is called so.
        returns: Rows with a negative value are an "error", or "drop" them, or "net" them against the
            pair's other rows.
        missing: Rows with a blank id, or a blank or infinite value, are an "error", or "drop" them.
        encoding: Of a text file that is not UTF-8 or UTF-16.
        decimal: The decimal mark, "." or ",", for values such as 1,250 that read two ways.
        time_format: A `strptime` pattern, for times whose spelling is ambiguous.
    """
    check_choice("returns", returns, ("error", "drop", "net"))
    check_choice("missing", missing, ("error", "drop"))
    check_choice("decimal mark", decimal or ".", (".", ","))
    for option, columns, name, given in (
        ("text", text, "items", items),
        ("features", features, "items", items),
        ("attributes", attributes, "users", users),
    ):
        if columns is not None and given is None:
            raise InputError(
                f"{option}= (--{option}) names a column of the table {name}= (--{name}). Give that."
            )
    wanted = {"user": user, "item": item, "value": value, "time": time, **context_roles(context)}
    with _naming(source):
        if sp.issparse(source):
            data = Interactions.from_sparse(source, feedback=feedback or "counts")
        else:
            table = load_table(source, wanted, encoding)
            is_rating = plain(table.names.get("value")) in ("rating", "ratings")
            feedback = feedback or ("ratings" if is_rating else "counts")
            data, kept = _interactions(table, feedback, returns, missing, decimal, value is not None)
            data = replace(data, context=read_context(replace(table, frame=kept), context, time_format))
    user, item = (Either(name) if isinstance(name, str) else None for name in (user, item))
    if items is not None:
        with _naming(items):
            data = data.with_items(items, text=text, features=features, item=item, encoding=encoding)
    if users is not None:
        with _naming(users):
            data = data.with_users(users, attributes=attributes, user=user, encoding=encoding)
    return data


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}" if isinstance(source, str | PathLike) else error) from None


def _interactions(
    table: Table, feedback: str, returns: str, missing: str, decimal: str | None, value_chosen: bool
) -> tuple[Interactions, pd.DataFrame]:
    rows, notes = table.frame, []
    if "value" not in rows:
        notes.append("no value column, so each row counts 1")
    rows = rows.assign(value=_numbers(rows, decimal) if "value" in rows else 1.0)
    if table.names.get("value") == 2 and not value_chosen and rows["value"].min() >= _SMALLEST_TIMESTAMP:
        raise InputError("The third column looks like times, not counts. Say so with time=2 (--time 2).")

    incomplete = rows["user"].isna() | rows["item"].isna() | ~np.isfinite(rows["value"])
    if incomplete.any():
        if missing == "error":
            raise InputError(
                f"{_name_row(rows, incomplete)} has a blank id, or a blank, NaN or infinite value. "
                "To leave such rows out, pass missing='drop' (--missing drop)."
            )
        notes.append(f"{incomplete.sum():,} incomplete rows dropped")
        rows = rows[~incomplete]

    negative = rows["value"] < 0
    if negative.any():
        if returns == "error":
            raise InputError(
                f"{_name_row(rows, negative)} has a negative value. If such rows are returns, "
                "pass returns='drop' or returns='net' (--returns drop, --returns net)."
            )
        notes.append(f"{negative.sum():,} returns {'dropped' if returns == 'drop' else 'netted'}")
        rows = rows[~negative] if returns == "drop" else _net(rows)

    if (huge := rows["value"] > LARGEST_VALUE).any():
        raise InputError(f"{_name_row(rows, huge)} has a value past the limit of {LARGEST_VALUE:g}.")
    if rows.empty:
        raise InputError("There are no rows" + (f" left: {', '.join(notes)}." if len(table.frame) else "."))
    users, user_index = Vocabulary.encode(rows["user"], "user")
    items, item_index = Vocabulary.encode(rows["item"], "item")
    times = rows["time"].reset_index(drop=True) if "time" in rows else None
    values = rows["value"].to_numpy(np.float32, copy=True)
    return Interactions(
        users, items, user_index, item_index, values, times, feedback, notes=tuple(notes)
    ), rows


def _numbers(rows: pd.DataFrame, decimal: str | None) -> np.ndarray:
    column = rows["value"]
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, cells = pd.factorize(column)  # few distinct values, so the careful work is cheap
    text = pd.Series(cells.astype(str)).str.normalize("NFKC").str.strip().str.replace("−", "-")

    def refuse(bad: pd.Series, problem: str) -> None:
        if bad.any():
            raise InputError(
                f"{_name_row(rows, column.isin(cells[bad.to_numpy()]))} has a value that {problem}."
            )

    if decimal is None:
        problem = "may hold a decimal or a thousands mark. Name the decimal one with decimal= (--decimal)"
        refuse(_reads_two_ways(text), problem)
    else:
        grouping = " ." if decimal == "," else " ,"
        text = text.str.replace(rf"(\d)[{grouping}](?=\d{{3}}(\D|$))", r"\1", regex=True)
        refuse(text.str.contains(grouping[1], regex=False), f"does not fit the decimal mark {decimal!r}")
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    refuse(numbers.isna() & ~text.str.lower().isin(["", "nan", "na", "n/a", "null"]), "is not a number")
    return np.append(numbers.to_numpy(np.float64), np.nan)[codes]


def _reads_two_ways(text: pd.Series) -> pd.Series:
    """1,250 always does. So does 1.250, if it stands among numbers with no point."""
    comma, point = (text.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ",.")
    has_point = text.str.contains(".", regex=False)
    return comma | (point & (has_point.equals(point) and not has_point.all()))


def _net(rows: pd.DataFrame) -> pd.DataFrame:
    """Shrink each pair's purchases so that they add up to what was kept."""
    pair = [rows["user"], rows["item"]]
    bought = rows["value"].clip(lower=0)
    kept = rows["value"].groupby(pair, observed=True).transform("sum")
    # Returns cancel the latest purchases first.
    before = bought.groupby(pair, observed=True).cumsum() - bought
    rows = rows.assign(value=np.minimum(bought, kept - before))
    return rows[rows["value"] > 0]


def _name_row(rows: pd.DataFrame, bad: pd.Series) -> str:
    first = rows[bad].iloc[:1]
    cells = ", ".join(f"{role} {first[role].tolist()[0]!r}" for role in ("user", "item", "value"))
    others = f", the first of {bad.sum():,}," if bad.sum() > 1 else ""
    return f"Row {first.index[0]:,} ({cells}){others}"
