"""From a table to `Interactions`: what each row means, and what to do with the odd ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.catalogue import commonest_titles
from probrec.data.columns import Column, Columns, Either, listed, numbered, plain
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
    missing: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
) -> Interactions:
    """Read interactions from files, a pandas or polars frame, or a scipy matrix.

    Files are delimited text, Parquet or workbooks: a path, a folder, a pattern, a zip archive, or a list.

    Args:
        user, item, value, time: Columns, by name or (with no header) by position from 0. Columns with
            these very names need no argument. Without a value column each row counts 1.
        context: Columns that describe a row's situation, or parts of its time such as "time:weekend".
        items, text, features: A table of items, its columns of text, and its columns of labels such as
            genres. Its id column has the name of the log's, or is called item; `with_items` takes any other.
            With no table, `text` names columns of the log.
        users, attributes: A table of users, and its columns of labels. By default, all but the id.
        feedback: "counts" add up when a pair repeats; of "ratings" the last stands. The default is
            "ratings" if the value column is called so.
        returns: Rows with a negative value are an "error", or "drop" them, or "net" them against the
            pair's other rows.
        missing: Rows with a blank id, or a blank or infinite value, are an "error", or "drop" them. By
            default those with a blank user are dropped, and the others are an error.
        encoding: Of a text file that is not UTF-8 or UTF-16.
        decimal: The decimal mark, "." or ",", for values such as 1,250 that read two ways.
        time_format: A `strptime` pattern, for times whose spelling is ambiguous.
    """
    check_choice("returns", returns, ("error", "drop", "net"))
    check_choice("missing", missing or "error", ("error", "drop"))
    check_choice("decimal mark", decimal or ".", (".", ","))
    for option, columns, name, given in (
        ("features", features, "items", items),
        ("attributes", attributes, "users", users),
    ):
        if columns is not None and given is None:
            raise InputError(
                f"{option}= (--{option}) names a column of the table {name}= (--{name}). Give that."
            )
    own_text = text if items is None else None
    wanted = {"user": user, "item": item, "value": value, "time": time}
    if sp.issparse(source):
        data = Interactions.from_sparse(source, feedback=feedback or "counts")
    else:
        table = load_table(source, wanted | context_roles(context) | numbered("text", own_text), encoding)
        is_rating = plain(table.names.get("value")) in ("rating", "ratings")
        feedback = feedback or ("ratings" if is_rating else "counts")
        kept, notes = _usable_rows(table, returns, missing, decimal, value is not None)
        options = {
            "feedback": feedback,
            "returns": returns,
            "missing": missing,
            "encoding": encoding,
            "decimal": decimal,
        }
        reading = wanted | options | {"text": own_text and listed(own_text)}
        data = _interactions(replace(table, frame=kept), feedback, notes, len(kept) == len(table.frame))
        data = replace(
            data, context=read_context(replace(table, frame=kept), context, time_format), reading=reading
        )
    user, item = (Either(name) if isinstance(name, str) else None for name in (user, item))
    if items is not None:
        data = data.with_items(items, text=text, features=features, item=item, encoding=encoding)
    return (
        data if users is None else data.with_users(users, attributes=attributes, user=user, encoding=encoding)
    )


def _usable_rows(
    table: Table, returns: str, missing: str | None, decimal: str | None, value_chosen: bool
) -> tuple[pd.DataFrame, list[str]]:
    rows, notes = table.frame, [f"from {len(table.starts):,} files"] * (len(table.starts) > 1)
    if "value" not in rows:
        notes.append("no value column, so each row counts 1")
    rows = rows.assign(
        value=pd.Series(_numbers(table, decimal), rows.index, copy=False) if "value" in rows else 1.0
    )
    if table.names.get("value") == 2 and not value_chosen and rows["value"].min() >= _SMALLEST_TIMESTAMP:
        raise InputError(
            f"{table.place(1)}: the third column looks like times. Say so with time=2 (--time 2)."
        )

    if missing is None and (guests := rows["user"].isna()).any():
        notes.append(f"{guests.sum():,} rows with a blank user left out")
        rows = rows[~guests]
    incomplete = rows["user"].isna() | rows["item"].isna() | ~np.isfinite(rows["value"])
    if incomplete.any():
        if missing != "drop":
            raise InputError(
                f"{_name_row(table, incomplete)} has a blank id, or a blank, NaN or infinite value. "
                "To leave such rows out, pass missing='drop' (--missing drop)."
            )
        notes.append(f"{incomplete.sum():,} incomplete rows dropped")
        rows = rows[~incomplete]

    negative = rows["value"] < 0
    if negative.any():
        if returns == "error":
            raise InputError(
                f"{_name_row(table, negative)} has a negative value. If such rows are returns, "
                "pass returns='drop' or returns='net' (--returns drop, --returns net)."
            )
        notes.append(f"{negative.sum():,} returns {'dropped' if returns == 'drop' else 'netted'}")
        rows = rows[~negative] if returns == "drop" else _net(rows)

    if (huge := rows["value"] > LARGEST_VALUE).any():
        raise InputError(f"{_name_row(table, huge)} has a value past the limit of {LARGEST_VALUE:g}.")
    if rows.empty:
        where = "".join(f" in {name}" for name in list(table.starts)[:1])
        raise InputError(
            f"There are no rows{where}" + (f" left: {', '.join(notes)}." if len(table.frame) else ".")
        )
    return rows, notes


def _interactions(table: Table, feedback: str, notes: list[str], is_whole: bool) -> Interactions:
    rows, text, titles = table.frame, table.group("text"), None
    users, user_index = _encode(rows["user"], "user", is_whole)
    items, item_index = _encode(rows["item"], "item", is_whole)
    times = rows["time"].reset_index(drop=True) if "time" in rows else None
    values = rows["value"].to_numpy(np.float32, copy=True)
    if not text.empty:
        titles = commonest_titles(text, item_index, len(items)).set_axis(items.ids)
    return Interactions(users, items, user_index, item_index, values, times, feedback, titles, tuple(notes))


def _encode(column: pd.Series, role: str, is_whole: bool) -> tuple[Vocabulary, np.ndarray]:
    if is_whole and column.dtype == "category":
        return Vocabulary(column.cat.categories, role, True), column.array.codes.astype(np.int32, copy=False)
    return Vocabulary.encode(column, role)


def _numbers(table: Table, decimal: str | None) -> np.ndarray:
    column = table.frame["value"]
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    distinct = column.astype("category").array  # few distinct values, so the careful work is cheap
    codes, cells = distinct.codes, distinct.categories
    is_number = np.array(
        [isinstance(cell, int | float) for cell in cells], bool
    )  # as a workbook may mix them
    text = (
        pd.Series(cells.astype(str))
        .mask(is_number, "")
        .str.normalize("NFKC")
        .str.strip()
        .str.replace("−", "-")
    )

    def refuse(bad: pd.Series, problem: str) -> None:
        if bad.any() and (rows := column.isin(cells[bad.to_numpy()])).any():
            raise InputError(f"{_name_row(table, rows)} has a value that {problem}.")

    if decimal is None:
        problem = "may hold a decimal or a thousands mark. Name the decimal one with decimal= (--decimal)"
        refuse(_reads_two_ways(text), problem)
    else:
        grouping = " ." if decimal == "," else " ,"
        text = text.str.replace(rf"(\d)[{grouping}](?=\d{{3}}(\D|$))", r"\1", regex=True)
        refuse(text.str.contains(grouping[1], regex=False), f"does not fit the decimal mark {decimal!r}")
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    refuse(numbers.isna() & ~text.str.lower().isin(["", "nan", "na", "n/a", "null"]), "is not a number")
    numbers = numbers.astype(float)
    numbers[is_number] = cells[is_number].astype(float)
    return np.append(numbers.clip(-1e30, 1e30).where(np.isfinite(numbers)), np.nan).astype(np.float32)[codes]


def _reads_two_ways(text: pd.Series) -> pd.Series:
    """1,250 always does. So does 1.250, if it stands among numbers with no point."""
    comma, point = (text.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ",.")
    has_point = text.str.contains(".", regex=False)
    return comma | (point & (has_point.equals(point) and not has_point.all()))


def _net(rows: pd.DataFrame) -> pd.DataFrame:
    """Shrink each pair's purchases so that they add up to what was kept."""
    pair = [pd.factorize(rows[role])[0] for role in ("user", "item")]
    bought = rows["value"].clip(lower=0)
    kept = rows["value"].groupby(pair, observed=True).transform("sum")
    # Returns cancel the latest purchases first.
    before = bought.groupby(pair, observed=True).cumsum() - bought
    rows = rows.assign(value=np.minimum(bought, kept - before))
    return rows[rows["value"] > 0]


def _name_row(table: Table, bad: pd.Series) -> str:
    first = table.frame.loc[[bad.idxmax()]]
    cells = ", ".join(
        f"{role} {first[role].tolist()[0]!r}" for role in ("user", "item", "value") if role in first
    )
    others = f", the first of {bad.sum():,}," if bad.sum() > 1 else ""
    return f"{table.place(first.index[0])} ({cells}){others}"
