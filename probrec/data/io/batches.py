"""From a table to a `Batch` of a log: what each row means, and what to do with the odd ones."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probrec.data.columns import NO_COLUMN, Choice, Column, Wanted, column_of, numbered, plain
from probrec.data.feedback import FEEDBACK, LARGEST_VALUE, decide_feedback, feedback_of_name
from probrec.data.interactions import Interactions
from probrec.data.io.context_columns import context_roles, read_context
from probrec.data.io.loading import load_table
from probrec.data.io.sources import TableSource
from probrec.data.io.tables import Table
from probrec.data.io.time_columns import read_time_column, separate_date_column, with_dates_joined
from probrec.data.io.titles import commonest_titles
from probrec.data.io.values import read_values
from probrec.data.log import Log
from probrec.data.notes import tally
from probrec.data.options import ReadOptions
from probrec.data.times import Times
from probrec.data.titles import merged_titles
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, check_choice, check_number

_MIN_TIMESTAMP = 1e7  # no count or rating is so large in every row


@dataclass(frozen=True)
class Batch:
    """A log, and all else that reading it gave."""

    log: Log
    reading: ReadOptions
    titles: pd.Series | None
    notes: list[str]
    first_file: str = ""
    has_header: bool = True
    spelled_times: pd.Series | None = None  # as the source has them, which format 1's checksums cover

    @classmethod
    def of(cls, data: Interactions, keeps_values: bool = True) -> "Batch":
        """Unless it `keeps_values`, data that was made binary counts 1 a row, whatever its log says."""
        log = Log.of(data) if data.reading.is_binary and not keeps_values else data.log
        return cls(log, data.reading, data.titles, notes=[])

    def interactions(self) -> Interactions:
        """What the log comes to. It is an error if no row is left."""
        data = Interactions.from_log(self.log, self.reading)
        notes = list(self.notes)
        if self.reading.feedback == "counts":
            notes += self.log.describe_returns()
        if not len(data):
            where = f" in {self.first_file}" if self.first_file else ""
            raise InputError(f"There are no rows{where} ({', '.join(notes)}).")
        if data.feedback == "ratings" and data.timing is not None and data.timing.is_unread:
            data.merged()  # refuses at once if the latest of a pair's ratings cannot be told
        return replace(data, titles=merged_titles(data.items, self.titles), notes=tuple(notes))


def read_batch(
    source: TableSource, columns: Wanted, reading: ReadOptions, feedback: str | None, encoding: str | None
) -> Batch:
    """Read a log, which may have no rows.

    Args:
        columns: The choice of column for each of user, item, value and time.
        feedback: With None, the column of values decides.
    """
    _check_options(reading, feedback)
    wanted = {**columns, **context_roles(reading.context), **numbered("text", reading.text)}
    table = _load_log(source, wanted, encoding)
    table = _with_values(table, columns["value"], reading.decimal)
    table = _complete_rows(table, reading.missing)
    _check_magnitude(table)
    feedback = feedback or _infer_feedback(table, reading)
    table = _apply_returns_policy(table, reading.returns)
    table, timing = read_time_column(table, columns["time"], reading)

    whole_log = _to_log(table, timing, reading)
    log = whole_log.without_overlaps()
    reading = _with_columns_found(reading, columns, table)
    reading = replace(reading, feedback=feedback)
    if timing is not None and timing.spelling:
        reading = replace(reading, time_spelling=timing.spelling)
    return Batch(
        log,
        reading,
        titles=_titles_in_log(table, whole_log, feedback),
        notes=_describe_reading(table, reading, n_overlapping=len(whole_log) - len(log)),
        first_file=table.first_file or "",
        has_header=table.has_header,
        spelled_times=table.frame.get("time"),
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


def _load_log(source: TableSource, wanted: Wanted, encoding: str | None) -> Table:
    """A time column that has only the time of day is joined to a column of dates."""
    table = load_table(source, wanted, encoding, is_log=True)
    date_column = separate_date_column(table)
    if date_column is None:
        return table
    # Only the cells show that the dates are needed. A second pass here spares all other logs that column.
    table = load_table(source, {**wanted, "date": date_column}, encoding, is_log=True)
    return with_dates_joined(table)


def _with_values(table: Table, choice: Choice, decimal: str | None) -> Table:
    """The table with a value column of numbers, which are all 1 if it had none."""
    name = table.names.get("value")
    values = np.ones(len(table.frame), np.float32) if name is None else read_values(table, decimal)
    is_guess = choice is None
    if is_guess and name == 2 and np.nanmin(values, initial=np.inf) >= _MIN_TIMESTAMP:
        raise InputError(
            f"{table.place(1)}: the third column looks like times. Say so with time=2 (--time 2)."
        )
    if is_guess and _is_price(name, values):
        table = table.without_column("value")
        values = np.ones_like(values)
    column = pd.Series(values, table.frame.index, copy=False)
    return replace(table, frame=table.frame.assign(value=column))


def _is_price(name: Column | None, values: np.ndarray) -> bool:
    """A column called "rate" holds ratings or prices."""
    return plain(name) == "rate" and decide_feedback(name, values[np.isfinite(values)]) == "counts"


def _complete_rows(table: Table, missing: str | None) -> Table:
    """Drop or refuse the rows with a blank cell or a rounded id, as `missing` says."""
    advice = "To leave such rows out, pass missing='drop' (--missing drop)."
    may_drop = missing == "drop"
    if missing is None:
        table = table.without_rows(table.frame["user"].isna(), "rows with a blank user left out")
    blanks = [pd.isna(table.frame[role].array) for role in ("user", "item", "value")]
    is_incomplete = np.logical_or.reduce(blanks)
    if is_incomplete.any() and not may_drop:
        raise InputError(
            f"{table.describe_row(is_incomplete)} has a blank id, or a blank, NaN or infinite value. {advice}"
        )
    table = table.without_rows(is_incomplete, "incomplete rows dropped")
    return table.with_whole_ids(may_drop, advice)


def _check_magnitude(table: Table) -> None:
    values = table.frame["value"].to_numpy()
    if values.max(initial=0) > LARGEST_VALUE or values.min(initial=0) < -LARGEST_VALUE:
        is_huge = np.abs(values) > LARGEST_VALUE
        raise InputError(f"{table.describe_row(is_huge)} has a value past the limit of {LARGEST_VALUE:g}.")


def _infer_feedback(table: Table, reading: ReadOptions) -> str:
    """The other options or the column's name may tell. Its values are the last resort."""
    if reading.like_threshold is not None:
        return "ratings"
    name = table.names.get("value")
    by_name = feedback_of_name(name)
    if by_name is not None:
        return by_name
    if reading.returns == "net":
        return "counts"
    return decide_feedback(name, table.frame["value"].to_numpy())


def _apply_returns_policy(table: Table, returns: str | None) -> Table:
    """The returns that stay are netted later, when all of the log is at hand."""
    if returns in (None, "net"):
        return table
    is_return = table.frame["value"] < 0
    if returns == "error" and is_return.any():
        raise InputError(
            f"{table.describe_row(is_return)} has a negative value. If such rows are returns, "
            "pass returns='drop' or returns='net' (--returns drop, --returns net)."
        )
    return table.without_rows(is_return, "returns dropped")


def _to_log(table: Table, timing: Times | None, reading: ReadOptions) -> Log:
    users, user_index = _encode(table.frame["user"], "user")
    items, item_index = _encode(table.frame["item"], "item")
    # The table's starts count the rows that have been dropped since.
    batch_starts = np.searchsorted(table.frame.index, table.batch_starts, "right")
    return Log(
        users,
        items,
        user_index,
        item_index,
        values=table.frame["value"].to_numpy(),
        times=None if timing is None else timing.cells,
        utc_offsets=None if timing is None else timing.utc_offsets,
        context=read_context(table, reading.context, timing) if len(table.frame) else None,
        batch_starts=np.unique(batch_starts).tolist(),
    )


def _encode(column: pd.Series, role: str) -> tuple[Vocabulary, np.ndarray]:
    if column.dtype == "category":  # a table's categories are a vocabulary already
        return Vocabulary(column.cat.categories, role, True), column.array.codes.astype(np.int32, copy=False)
    return Vocabulary.encode(column, role)


def _titles_in_log(table: Table, log: Log, feedback: str) -> pd.Series | None:
    text = table.group("text")
    if text.empty:
        return None
    if feedback == "ratings":
        return commonest_titles(text, log.item_index, log.items)
    is_purchase = log.values >= 0  # a return's text is often a remark
    return commonest_titles(text[is_purchase], log.item_index[is_purchase], log.items)


def _with_columns_found(reading: ReadOptions, columns: Wanted, table: Table) -> ReadOptions:
    """The options with the columns to look for in the files that come later."""

    def recalled(role: str) -> Column | None:
        given = column_of(columns[role])
        if isinstance(given, int) or given == NO_COLUMN:
            return given
        found = table.names.get(role)
        is_named = isinstance(found, str) and found != NO_COLUMN  # a header may leave a column unnamed
        return found if is_named else given

    return replace(
        reading,
        is_table=True,
        user=recalled("user"),
        item=recalled("item"),
        value=recalled("value"),
        time=recalled("time"),
        has_values="value" in table.names,
    )


def _describe_reading(table: Table, reading: ReadOptions, n_overlapping: int) -> list[str]:
    notes = table.notes + tally({"rows that an earlier file also has left out": n_overlapping})
    if reading.has_values:
        notes.append(f"{reading.feedback} from column {table.names['value']!r}")
    else:
        notes.append("no value column, so each row counts 1")
    notes += table.describe_unused()
    if len(table.frame):
        notes += [f"{option}= is unused" for option in _unused_options(table, reading)]
    return notes


def _unused_options(table: Table, reading: ReadOptions) -> list[str]:
    is_unused = {
        "time_format": reading.time_format is not None and "time" not in table.names,
        "decimal": reading.decimal is not None and not reading.has_values,
        "returns": reading.returns == "net" and reading.feedback == "ratings",
    }
    return [option for option in is_unused if is_unused[option]]
