"""From a table to `Interactions`: what each row means, and what to do with the odd ones."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data import times
from probrec.data.columns import (
    DATE_NAMES,
    NO_COLUMN,
    Choice,
    Column,
    Columns,
    Wanted,
    column_of,
    listed,
    numbered,
    plain,
)
from probrec.data.context import context_roles, read_context
from probrec.data.feedback import FEEDBACK, LARGEST_VALUE, decide_feedback, feedback_of_name
from probrec.data.interactions import Interactions
from probrec.data.io.catalogue import check_has_table, commonest_titles, merged_titles
from probrec.data.io.tables import Table, load_table
from probrec.data.io.values import read_values
from probrec.data.log import Log
from probrec.data.notes import tally
from probrec.data.options import ReadOptions
from probrec.data.times import Times
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, check_choice, check_number

_SMALLEST_TIMESTAMP = 1e7


@dataclass(frozen=True)
class Batch:
    """A log, and all else that reading it gave."""

    log: Log
    reading: ReadOptions
    titles: pd.Series | None
    notes: list[str]
    place: str = ""  # its first file
    spelled_times: pd.Series | None = None

    @classmethod
    def of(cls, data: Interactions, keeps_values: bool = True) -> "Batch":
        """Unless it `keeps_values`, data that was made binary counts 1 a row, whatever its log says."""
        log = Log.of(data) if data.reading.is_binary and not keeps_values else data.log
        return cls(log, data.reading, data.titles, [])

    @property
    def has_no_header(self) -> bool:
        return "no header" in self.notes

    def interactions(self) -> Interactions:
        data = Interactions.from_log(self.log, self.reading)
        notes = [*self.notes, *(self.log.describe_returns() if self.reading.feedback == "counts" else ())]
        if not len(data):
            where = f" in {self.place}" if self.place else ""
            raise InputError(f"There are no rows{where} ({', '.join(notes)}).")
        if data.feedback == "ratings" and data.timing is not None and data.timing.is_unread:
            data.merged()  # refuses now if the latest of a pair's ratings cannot be told
        return replace(data, titles=merged_titles(data.items, self.titles), notes=tuple(notes))


def read(
    source: Any,
    *,
    user: Column | None = None,
    item: Column | None = None,
    value: Column | None = None,
    time: Column | None = None,
    context: Columns = None,
    items: Any = None,
    item_key: Column | None = None,
    text: Columns = None,
    features: Columns = None,
    users: Any = None,
    user_key: Column | None = None,
    attributes: Columns = None,
    feedback: str | None = None,
    like_threshold: float | None = None,
    returns: str | None = None,
    missing: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
) -> Interactions:
    """Read interactions from files, a pandas or polars frame, or a scipy matrix.

    Files are delimited text, Parquet, Feather, JSON Lines or workbooks: a path, a folder, a pattern, a zip
    archive, or a list.

    Args:
        user, item, value, time: Columns, by name or (with no header) by position from 0. Columns with
            usual names need no argument, and "" takes none. Without a value column each row counts 1.
        context: Columns that describe a row's situation, or parts of its time such as "time:weekend".
        items, item_key, text, features: A table of items, its column of ids, its columns of text, and its
            columns of labels such as genres. With no table, `text` names columns of the log.
        users, user_key, attributes: A table of users, its column of ids, and its columns of labels. By
            default, all the others.
        feedback: "counts" add up when a pair repeats; of "ratings" the latest stands. By default the
            column's name decides, or else its values do.
        like_threshold: The lowest rating that is a liking. By default, the midpoint of the scale.
        returns: Negative counts are returns. By default "net" them against the pair's earlier purchases;
            or "drop" them, or take them for an "error".
        missing: Rows with a blank or rounded id, or a blank or infinite value, are an "error", or "drop"
            them. By default those with a blank user are dropped, and the others are an error.
        encoding: Of text that is not UTF-8, UTF-16 or cp1252.
        decimal: The decimal mark, "." or ",", for values such as 1,250 that read two ways.
        time_format: A `strptime` pattern, for times whose spelling is ambiguous.
    """
    check_has_table("items", items, item_key=item_key, features=features)
    check_has_table("users", users, user_key=user_key, attributes=attributes)
    reading = ReadOptions(
        context=listed(context) or None,
        text=listed(text) or None if items is None else None,
        like_threshold=like_threshold,
        returns=returns,
        missing=missing,
        decimal=decimal,
        time_format=time_format,
    )
    columns = {"user": user, "item": item, "value": value, "time": time}
    if sp.issparse(source):
        given = columns | vars(reading) | {"like_threshold": None}
        if unusable := [name for name, x in given.items() if x != getattr(ReadOptions, name)]:
            raise InputError(f"A matrix has no columns or cells to read, so it takes no {unusable[0]}=.")
        data = Interactions.from_sparse(source, feedback=feedback)
        data = data if like_threshold is None else data.as_ratings(like_threshold)
    else:
        data = read_batch(source, columns, reading, feedback, encoding).interactions()
    if items is not None:
        data = data.with_items(items, text=text, features=features, item=item_key, encoding=encoding)
    if users is not None:
        data = data.with_users(users, attributes=attributes, user=user_key, encoding=encoding)
    if encoding is not None and not any("read as" in note for note in data.notes):
        data = replace(data, notes=(*data.notes, "encoding= is unused"))
    return data


def read_batch(
    source: Any, columns: Wanted, reading: ReadOptions, feedback: str | None, encoding: str | None
) -> Batch:
    """It may have no rows. With no `feedback`, the column of values decides."""
    _check_options(reading, feedback)
    wanted = {**columns, **context_roles(reading.context), **numbered("text", reading.text)}
    table = _load_log(source, wanted, encoding)
    table = _with_values(table, columns["value"], reading)
    table = _complete_rows(table, reading.missing)
    values = table.frame["value"].to_numpy()
    has_values, name = "value" in table.names, table.names.get("value")
    feedback = feedback or _implied_feedback(reading, name) or decide_feedback(name, values)
    table = _with_returns(table, reading.returns)
    timing, table = _with_times(table, columns["time"], reading)

    users, user_index = _encode(table.frame["user"], "user")
    items, item_index = _encode(table.frame["item"], "item")
    values = table.frame["value"].to_numpy()
    log = Log(
        *(users, items, user_index, item_index, values, timing and timing.cells),
        utc_offsets=timing and timing.utc_offsets,
        context=read_context(table, reading.context, timing) if len(values) else None,
        batch_starts=np.unique(np.searchsorted(table.frame.index, table.batch_starts, "right")).tolist(),
    ).without_overlaps()
    titles = None
    if not (text := table.group("text")).empty:
        is_use = (values >= 0) | (feedback == "ratings")  # a return's text is often a remark
        titles = commonest_titles(text[is_use], item_index[is_use], len(items)).set_axis(items.ids)

    found: dict[str, Any] = {
        role: _column_to_recall(columns[role], table.names.get(role)) for role in columns
    }
    spelling = (timing and timing.spelling) or reading.time_spelling
    reading = replace(
        reading, **found, is_table=True, has_values=has_values, feedback=feedback, time_spelling=spelling
    )
    notes = [
        *table.notes,
        *tally({"rows that an earlier file also has left out": len(values) - len(log)}),
        f"{feedback} from column {name!r}" if has_values else "no value column, so each row counts 1",
        *table.describe_unused(),
        *_unused_options(reading, table),
    ]
    return Batch(log, reading, titles, notes, next(iter(table.starts), ""), table.frame.get("time"))


def _load_log(source: Any, wanted: Wanted, encoding: str | None) -> Table:
    """A time column that has only the time of day is joined to a column of dates."""
    table = load_table(source, wanted, encoding, is_log=True)
    dates = [name for name in table.unused if re.fullmatch(DATE_NAMES, plain(name))]
    if not dates or "time" not in table.frame:
        return table
    if not table.frame["time"][:100].dropna().astype(str).str.match(r"\s*\d\d?:\d\d").all():
        return table
    table = load_table(source, {**wanted, "date": dates[0]}, encoding, is_log=True)
    days, clocks = (table.frame[role].astype(str) for role in ("date", "time"))
    return replace(
        table, frame=table.frame.drop(columns="date").assign(time=days + " " + clocks.fillna("0:00"))
    )


def _check_options(reading: ReadOptions, feedback: str | None) -> None:
    check_choice("feedback", feedback or "counts", FEEDBACK)
    check_choice("returns", reading.returns or "net", ("error", "drop", "net"))
    check_choice("missing", reading.missing or "error", ("error", "drop"))
    check_choice("decimal mark", reading.decimal or ".", (".", ","))
    if reading.like_threshold is not None:
        check_number("like_threshold", reading.like_threshold)
        if feedback == "counts":
            raise InputError(
                "like_threshold= (--like-threshold) is for ratings, and these values are counts."
            )


def _implied_feedback(reading: ReadOptions, name: Column | None) -> str | None:
    if reading.like_threshold is not None:
        return "ratings"
    return feedback_of_name(name) or ("counts" if reading.returns == "net" else None)


def _column_to_recall(choice: Choice, found: Column | None) -> Column | None:
    given = column_of(choice)
    return given if isinstance(given, int) or given == NO_COLUMN or not isinstance(found, str) else found


def _with_values(table: Table, choice: Choice, reading: ReadOptions) -> Table:
    """With a column of numbers, which are 1 if it has none."""
    name = table.names.get("value")
    values = np.ones(len(table.frame), np.float32) if name is None else read_values(table, reading.decimal)
    if choice is None and name == 2 and np.nanmin(values, initial=np.inf) >= _SMALLEST_TIMESTAMP:
        raise InputError(
            f"{table.place(1)}: the third column looks like times. Say so with time=2 (--time 2)."
        )
    if (
        choice is None
        and plain(name) == "rate"
        and decide_feedback(name, values[np.isfinite(values)]) == "counts"
    ):
        table, values = _without_column(table, "value"), np.ones_like(values)  # it is a price
    return replace(table, frame=table.frame.assign(value=pd.Series(values, table.frame.index, copy=False)))


def _without_column(table: Table, role: str) -> Table:
    names = {other: name for other, name in table.names.items() if other != role}
    return replace(
        table, frame=table.frame.drop(columns=role), names=names, unused=[*table.unused, table.names[role]]
    )


def _complete_rows(table: Table, missing: str | None) -> Table:
    advice = "To leave such rows out, pass missing='drop' (--missing drop)."
    if missing is None:
        table = table.without(table.frame["user"].isna(), "rows with a blank user left out")
    rows = table.frame
    incomplete = np.logical_or.reduce([pd.isna(rows[role].array) for role in ("user", "item", "value")])
    if incomplete.any() and missing != "drop":
        raise InputError(
            f"{table.describe_row(incomplete)} has a blank id, or a blank, NaN or infinite value. {advice}"
        )
    table = table.without(incomplete, "incomplete rows dropped").with_whole_ids(missing == "drop", advice)
    values = table.frame["value"].to_numpy()
    if max(values.max(initial=0), -values.min(initial=0)) > LARGEST_VALUE:
        huge = np.abs(values) > LARGEST_VALUE
        raise InputError(f"{table.describe_row(huge)} has a value past the limit of {LARGEST_VALUE:g}.")
    return table


def _with_returns(table: Table, returns: str | None) -> Table:
    """Those that stay are netted later, when all of the log is at hand."""
    if returns in (None, "net") or not (negative := table.frame["value"] < 0).any():
        return table
    if returns == "error":
        raise InputError(
            f"{table.describe_row(negative)} has a negative value. If such rows are returns, "
            "pass returns='drop' or returns='net' (--returns drop, --returns net)."
        )
    return table.without(negative, "returns dropped")


def _with_times(table: Table, choice: Choice, reading: ReadOptions) -> tuple[Times | None, Table]:
    """Text that cannot be read is kept, and is an error only for work that needs the rows' order."""
    if "time" not in table.frame:
        return None, table
    try:
        timing = table_times(table, reading)
        kind = ["dates"] if timing.cells.dtype.kind == "M" else []
        note = f"({', '.join([*kind, *filter(None, [timing.spelling])])})"
    except InputError as error:
        if reading.time_format is not None:
            raise InputError(f"{next(iter(table.starts), 'The time column')}: {error}") from None
        timing, note = Times(table.frame["time"].astype(str).reset_index(drop=True)), f"not read ({error})"
        if not isinstance(choice, str | int) and not timing.cells.str.contains(r"\d").any():
            return None, _without_column(table, "time")
    return timing, replace(table, notes=[*table.notes, f"times from column {table.names['time']!r} {note}"])


def table_times(table: Table, reading: ReadOptions) -> Times:
    """Files are read together, as one may settle another's spelling, and apart if they do not agree."""
    cells, spelling = table.frame["time"], (reading.time_format, reading.time_spelling)
    try:
        return times.read_times(cells, *spelling)
    except InputError:
        if len(table.starts) < 2:
            raise
    files = pairwise([*table.starts.values(), cells.index[-1]])
    parts = [times.read_times(cells.loc[start + 1 : stop], *spelling) for start, stop in files]
    return times.joined(parts)._replace(spelling=None)


def _unused_options(reading: ReadOptions, table: Table) -> list[str]:
    is_unused = {
        "time_format": reading.time_format is not None and "time" not in table.names,
        "decimal": reading.decimal is not None and not reading.has_values,
        "returns": reading.returns == "net" and reading.feedback == "ratings",
    }
    return [f"{option}= is unused" for option in is_unused if is_unused[option] and len(table.frame)]


def _encode(column: pd.Series, role: str) -> tuple[Vocabulary, np.ndarray]:
    if column.dtype == "category":
        return Vocabulary(column.cat.categories, role, True), column.array.codes.astype(np.int32, copy=False)
    return Vocabulary.encode(column, role)
