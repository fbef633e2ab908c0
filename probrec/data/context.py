"""The context of a row: one condition in each dimension, which together make a situation."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd

from probrec.data.columns import Column
from probrec.data.ids import BLANKS, composed
from probrec.data.times import Times
from probrec.errors import InputError, check_choice

UNKNOWN = "unknown"
MAX_SITUATIONS = 10_000
_BLANKS = [blank.casefold() for blank in BLANKS]
_RESERVED_NAMES = {"user", "item", "value"}
_DAYTIMES = np.array(["night", "morning", "afternoon", "evening"])  # six hours each
_SATURDAY = 5
_PARTS_OF_TIME: dict[str, Callable[[pd.DatetimeIndex], npt.ArrayLike]] = {
    "time:daytime": lambda times: _DAYTIMES[times.hour // 6],
    "time:weekend": lambda times: np.where(times.day_of_week >= _SATURDAY, "weekend", "weekday"),
    "time:day": lambda times: times.day_name(),
    "time:month": lambda times: times.month_name(),
    "time:quarter": lambda times: times.quarter,
}


class Situations(NamedTuple):
    of_row: np.ndarray  # each row's situation, numbered in order of first appearance
    conditions: list[list[str]]  # situations × dimensions


def conditions(cells: Iterable[object] | npt.ArrayLike) -> pd.Categorical:
    """Cells as conditions: in lower case, with a blank as "unknown", and 1.0 as 1."""
    codes, distinct = pd.factorize(pd.Series(cells))
    spellings = pd.Index([*map(str, distinct), ""])  # The last is for the missing cells, whose code is −1.
    text = pd.Series(composed(spellings)).str.strip().str.casefold()
    text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    text = text.mask(text.isin(_BLANKS), UNKNOWN)
    return pd.Categorical(text).take(codes % len(text))


def is_derived(column: Column) -> bool:
    """Whether this names a part of the time, such as "time:weekend"."""
    return isinstance(column, str) and column.startswith("time:")


def check_part_of_time(name: Column) -> None:
    check_choice("part of the time", name, _PARTS_OF_TIME)


def from_times(times: Times | None, names: Sequence[str]) -> dict[str, pd.Categorical]:
    """Each row's condition in these parts of the time, by the row's own clock."""
    for name in names:
        check_part_of_time(name)
    clock = every_time(times).own_clock()
    codes, hours = pd.factorize(clock.dt.floor("h"))  # No part changes within an hour.
    derived = {}
    for name in names:
        by_hour = _PARTS_OF_TIME[name](hours)
        derived[name] = conditions(by_hour).take(codes)
    return derived


def every_time(times: Times | None) -> Times:
    """The times, parsed. It is an error if any row lacks one."""
    if times is None:
        raise InputError("These rows have no times. Name the column with time= (--time).")
    times = times.read()
    if times.cells.hasnans:
        raise InputError(f"Row {times.cells.isna().argmax() + 1:,} has no time.")
    return times


def check_context(context: pd.DataFrame) -> None:
    reserved = _RESERVED_NAMES & set(context)
    if reserved:
        raise InputError(f"A context column cannot be called {reserved.pop()!r}.")
    n_situations = len(situations(context).conditions)
    if n_situations > MAX_SITUATIONS:
        raise InputError(
            f"The context has {n_situations:,} situations, and the limit is {MAX_SITUATIONS:,}. Its column "
            f"{context.nunique().idxmax()!r} has the most values: group them, or leave it out."
        )


def situations(context: pd.DataFrame) -> Situations:
    groups = context.groupby(list(context), observed=True, sort=False)
    of_row = groups.ngroup().to_numpy(np.int32)
    is_first = ~pd.Index(of_row).duplicated()
    return Situations(of_row, context[is_first].to_numpy().tolist())


def rows_by_situation(context: pd.DataFrame) -> list[tuple[dict[str, str], np.ndarray]]:
    """For each situation, its condition by dimension, and its rows."""
    found = situations(context)
    sorted_rows = np.argsort(found.of_row, kind="stable")
    ends = np.cumsum(np.bincount(found.of_row))
    groups = np.split(sorted_rows, ends)[:-1]
    named = [dict(zip(context.columns, situation, strict=True)) for situation in found.conditions]
    return list(zip(named, groups, strict=True))
