"""From a table to `Interactions`: what each row means, and what to do with the odd ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.catalogue import TextColumns
from probrec.data.columns import Column, Either, locate, plain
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
    items: Any = None,
    text: TextColumns = None,
    feedback: str | None = None,
    returns: str = "error",
    missing: str = "error",
    encoding: str | None = None,
    decimal: str | None = None,
) -> Interactions:
    """Read interactions from delimited text, Parquet, a pandas or polars frame, or a scipy matrix.

    Args:
        user, item, value, time: Columns, by name or (with no header) by position from 0. Columns with
            these very names need no argument. Without a value column each row counts 1.
        items, text: A table of items, and its column or columns of text. Its id column has the name of
            the log's, or is called item; `Interactions.with_items` takes any other.
        feedback: "counts" add up when a pair repeats; of "ratings" the last stands. The default is
            "ratings" if the value column is called so.
        returns: Rows with a negative value are an "error", or "drop" them, or "net" them against the
            pair's other rows.
        missing: Rows with a blank id, or a blank or infinite value, are an "error", or "drop" them.
        encoding: Of a text file that is not UTF-8 or UTF-16.
        decimal: The decimal mark, "." or ",", for values such as 1,250 that read two ways.
    """
    check_choice("returns", returns, ("error", "drop", "net"))
    check_choice("missing", missing, ("error", "drop"))
    check_choice("decimal mark", decimal or ".", (".", ","))
    if text is not None and items is None:
        raise InputError(
            "text= (--text) names a column of the item table. Give that table as items= (--items)."
        )
    wanted = {"user": user, "item": item, "value": value, "time": time}
    with _naming(source):
        if sp.issparse(source):
            data = Interactions.from_sparse(source, feedback=feedback or "counts")
        else:
            table = load_table(source, wanted, encoding)
            if table.header and "value" in table.frame and feedback is None:
                name = plain(table.header[locate(table.header, wanted)["value"]])
                feedback = "ratings" if name in ("rating", "ratings") else None
            data = _interactions(table, feedback or "counts", returns, missing, decimal, value is not None)
    if items is None:
        return data
    with _naming(items):
        return data.with_items(
            items, text=text, item=Either(item) if isinstance(item, str) else None, encoding=encoding
        )


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}" if isinstance(source, str | PathLike) else error) from None


def _interactions(
    table: Table, feedback: str, returns: str, missing: str, decimal: str | None, value_chosen: bool
) -> Interactions:
    rows, notes = table.frame, []
    if "value" not in rows:
        notes.append("no value column, so each row counts 1")
    rows = rows.assign(value=_numbers(rows, decimal) if "value" in rows else 1.0)
    if table.header is None and not value_chosen and rows["value"].min() >= _SMALLEST_TIMESTAMP:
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
    return Interactions(users, items, user_index, item_index, values, times, feedback, notes=tuple(notes))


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
