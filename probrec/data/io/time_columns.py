"""A log's column of times: finding it, joining it to any column of dates, and reading it."""

import re
from dataclasses import replace
from itertools import pairwise

import pandas as pd

from probrec.data import times
from probrec.data.columns import DATE_NAMES, Choice, Column, plain
from probrec.data.io.tables import Table
from probrec.data.options import ReadOptions
from probrec.data.times import Times
from probrec.errors import InputError

_ROWS_PROBED = 100


def separate_date_column(table: Table) -> Column | None:
    """The unused column of dates, if there is one and the time column has only the time of day."""
    date_columns = [name for name in table.unused if re.fullmatch(DATE_NAMES, plain(name))]
    if not date_columns or "time" not in table.frame:
        return None
    probe = table.frame["time"][:_ROWS_PROBED].dropna().astype(str)
    return date_columns[0] if probe.str.match(r"\s*\d\d?:\d\d").all() else None


def with_dates_joined(table: Table) -> Table:
    """The columns of the roles date and time become one, of the role time."""
    dates = table.frame["date"].astype(str)
    clock_times = table.frame["time"].astype(str).fillna("0:00")
    frame = table.frame.drop(columns="date").assign(time=dates + " " + clock_times)
    return replace(table, frame=frame)


def read_time_column(table: Table, choice: Choice, reading: ReadOptions) -> tuple[Table, Times | None]:
    """The table with a note on its times, and those times.

    Text that cannot be read is kept, and is an error only for work that needs the rows' order.
    """
    if "time" not in table.frame:
        return table, None
    try:
        timing = table_times(table, reading)
        outcome = _describe_times(timing)
    except InputError as error:
        if reading.time_format is not None:
            raise InputError(f"{table.first_file or 'The time column'}: {error}") from None
        timing = Times(table.frame["time"].astype(str).reset_index(drop=True))
        outcome = f"not read ({error})"
        is_guess = not isinstance(choice, str | int)
        if is_guess and not timing.cells.str.contains(r"\d").any():  # such as "morning" and "evening"
            return table.without_column("time"), None
    return table.with_note(f"times from column {table.names['time']!r} {outcome}"), timing


def table_times(table: Table, reading: ReadOptions) -> Times:
    """Files are read together, as one may settle another's spelling, and apart if they do not agree."""

    def read(cells: pd.Series) -> Times:
        return times.read_times(cells, reading.time_format, reading.time_spelling)

    column = table.frame["time"]
    try:
        return read(column)
    except InputError:
        if len(table.file_starts) < 2:
            raise
    bounds = [*table.file_starts.values(), column.index[-1]]
    by_file = [read(column.loc[start + 1 : stop]) for start, stop in pairwise(bounds)]
    return times.joined(by_file)._replace(spelling=None)


def _describe_times(timing: Times) -> str:
    words = []
    if timing.cells.dtype.kind == "M":
        words.append("dates")
    if timing.spelling:
        words.append(timing.spelling)
    return f"({', '.join(words)})"
