"""The context of a row: one condition in each dimension, which together make a situation."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probrec.data.columns import Column, Columns, Maybe, listed, numbered
from probrec.data.ids import BLANKS, composed
from probrec.data.times import Times
from probrec.errors import InputError, check_choice

if TYPE_CHECKING:
    from probrec.data.io.tables import Table

UNKNOWN = "unknown"
MOST_SITUATIONS = 10_000
_BLANKS = [blank.casefold() for blank in BLANKS]
_FROM_TIME: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    "time:daytime": lambda t: np.array(["night", "morning", "afternoon", "evening"])[t.hour // 6],
    "time:weekend": lambda t: np.where(t.day_of_week >= 5, "weekend", "weekday"),
    "time:day": lambda t: t.day_name(),
    "time:month": lambda t: t.month_name(),
    "time:quarter": lambda t: t.quarter,
}


def conditions(cells: Any) -> pd.Categorical:
    """In lower case, with a blank as "unknown", and 1.0 as 1."""
    codes, distinct = pd.factorize(pd.Series(cells))
    text = pd.Series(composed(pd.Index([*map(str, distinct), ""]))).str.strip().str.casefold()
    text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return pd.Categorical(text.mask(text.isin(_BLANKS), UNKNOWN)).take(codes % len(text))


def context_roles(columns: Columns) -> dict[str, Column]:
    for name in filter(is_derived, listed(columns)):
        check_choice("part of the time", name, _FROM_TIME)
    return numbered("context", [Maybe(name) if is_derived(name) else name for name in listed(columns)])


def from_times(times: Times | None, names: Sequence[str]) -> dict[str, Any]:
    """By each row's own clock."""
    for name in names:
        check_choice("part of the time", name, _FROM_TIME)
    codes, hours = pd.factorize(every_time(times).own_clock().dt.floor("h"))
    return {name: conditions(_FROM_TIME[name](hours)).take(codes) for name in names}


def every_time(times: Times | None) -> Times:
    """For work that needs each row's time."""
    if times is None:
        raise InputError("These rows have no times. Name the column with time= (--time).")
    times = times.read()
    if times.cells.hasnans:
        raise InputError(f"Row {times.cells.isna().argmax() + 1:,} has no time.")
    return times


def read_context(table: "Table", columns: Columns, times: Times | None) -> pd.DataFrame | None:
    """From a table that was loaded with `context_roles`. None if all were `Maybe`, and none is there."""
    rows, found, absent = table.frame, {}, []
    for role, column in context_roles(columns).items():
        if role in rows:
            found[str(column if isinstance(column, Maybe) else table.names[role])] = conditions(rows[role])
        elif is_derived(column) and (times is not None or not isinstance(listed(columns)[0], Maybe)):
            found |= from_times(times, [str(column)])
        else:
            absent.append(column)
    if found and absent:
        raise InputError(
            f"The context column {absent[0]!r} is missing, though {next(iter(found))!r} is there."
        )
    return checked(pd.DataFrame(found)) if found else None


def checked(context: pd.DataFrame) -> pd.DataFrame:
    if taken := {"user", "item", "value"} & set(context):
        raise InputError(f"A context column cannot be called {taken.pop()!r}.")
    if (count := len(situations(context)[1])) > MOST_SITUATIONS:
        raise InputError(
            f"The context has {count:,} situations, and the limit is {MOST_SITUATIONS:,}. Its column "
            f"{context.nunique().idxmax()!r} has the most values: group them, or leave it out."
        )
    return context


def situations(context: pd.DataFrame) -> tuple[np.ndarray, list[list[str]]]:
    """Each row's situation, and each situation's conditions."""
    codes = context.groupby(list(context), observed=True, sort=False).ngroup().to_numpy(np.int32)
    return codes, context[~pd.Index(codes).duplicated()].to_numpy().tolist()


def rows_by_situation(context: pd.DataFrame) -> list[tuple[dict[str, str], np.ndarray]]:
    codes, distinct = situations(context)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return [(dict(zip(context, one, strict=True)), rows) for one, rows in zip(distinct, groups, strict=False)]


def is_derived(column: Column) -> bool:
    return isinstance(column, str) and column.startswith("time:")
