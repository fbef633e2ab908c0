"""Dates and clock times in text, read where only one reading fits."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.errors import InputError

INSTANT = "datetime64[us]"
DAY_FIRST = "day first"
MONTH_FIRST = "month first"
_YEAR_FIRST = "year first"
ADVICE = "Give the spelling with time_format= (--time-format), such as '%d/%m/%Y %H:%M'."

# A clock time, if there is one, and the text round it, which is the date.
_CLOCK = (
    r"(?i)^(?P<before>.*?)"
    r"(?:"
    r"(?:[T\s:_,@]|\bat )+"
    r"(?P<hours>\d{1,2})[:.](?P<minutes>[0-5]\d)(?:[:.](?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:[+-]\d\d(?::?\d\d)?)?"  # the zone, which `_OFFSET` reads
    r"(?P<after>\s.*)?"
    r")?$"
)
_OFFSET = r"(?:\d[:.]\d\d|T\d\d)[^+-]*?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?(?:\s|$)"
# These substitutions, in this order, turn "Friday, March 1st 2024" into "Mar 1 2024".
_SIMPLIFICATIONS = {
    r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b": "",
    r"(\d)(st|nd|rd|th)\b": r"\1",
    r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*": r" \1 ",
    r"[\s,./-]+": " ",
}
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%Y %b %d", "%b %Y")
_FORMATS_BY_ORDER = {DAY_FIRST: ("%d %m %Y", "%d %m %y"), MONTH_FIRST: ("%m %d %Y", "%m %d %y")}


class Parsed(NamedTuple):
    cells: pd.Series
    spelling: str | None  # how they turned out to be written, such as `DAY_FIRST`, if the cells settle it


def read_text(text: pd.Series, order: str | None, is_strict: bool = False) -> Parsed:
    """The instants in UTC, and whether day or month came first.

    `order` settles dates that read both ways. If it `is_strict`, the other order is never tried.
    """
    instants = to_instants(text, "ISO8601")
    found_order = None
    if instants.hasnans:
        others = _read_free_form(text[instants.isna()], order, is_strict)
        instants = instants.fillna(others.cells).astype(INSTANT)
        found_order = others.spelling
    if instants.hasnans:
        unread = text[instants.isna()]
        raise InputError(f"Cannot read the time {unread.iloc[0]!r}. {ADVICE}")
    return Parsed(instants, found_order)


def to_instants(text: pd.Series, time_format: str) -> pd.Series:
    """In UTC with no zone, and NaT where the format does not fit."""
    instants = pd.to_datetime(text, format=time_format, errors="coerce", utc=True)
    return instants.dt.tz_convert(None).astype(INSTANT)


def utc_offsets(text: pd.Series) -> np.ndarray:
    """In minutes, and 0 where a time has no zone."""
    parts = _extract(text, _OFFSET)
    minutes = 60 * _numbers(parts["hours"]) + _numbers(parts["minutes"])
    return np.where(parts["sign"] == "-", -minutes, minutes).astype(np.int16)


def _read_free_form(text: pd.Series, order: str | None, is_strict: bool) -> Parsed:
    """The clock is cut out of the text, so that each distinct date is parsed only once."""
    with_plain_spaces = text.str.replace("[\u00a0\u202f]", " ", regex=True)
    parts = _extract(with_plain_spaces, _CLOCK)
    codes, dates = pd.factorize(parts["before"] + parts["after"])
    days = _read_days(pd.Series(dates), order, is_strict)
    local = days.cells.array.take(codes, allow_fill=True) + _time_of_day(parts)
    return Parsed(local - utc_offsets(text).astype("m8[m]"), days.spelling)


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """A column for each named group, as from `str.extract`, which would loop in Python."""
    matches = pc.extract_regex(pa.array(text, pa.large_string()), pattern)
    groups = pa.table({"match": matches}).flatten().to_pandas()
    return groups.rename(columns=lambda name: name.removeprefix("match.")).set_axis(text.index)


def _numbers(digits: pd.Series) -> np.ndarray:
    """A blank is 0."""
    return pa.array("0" + digits.fillna("")).cast(pa.float64()).to_numpy()


def _time_of_day(clock: pd.DataFrame) -> pd.Series:
    """The time since midnight, from the groups of `_CLOCK`."""
    hours = _numbers(clock["hours"])
    half = clock["half"].str.lower()
    is_twelve_hour = half.isin(["a", "p"]) & (hours <= 12)
    half_starts = np.where(half == "p", 12, 0)
    hours = np.where(is_twelve_hour, half_starts + hours % 12, hours)
    seconds = 3600 * hours + 60 * _numbers(clock["minutes"]) + _numbers(clock["seconds"])
    durations = pd.to_timedelta((1e6 * seconds).round(), unit="us")
    return pd.Series(durations, clock.index).where(hours <= 24)


def _read_days(dates: pd.Series, order: str | None, is_strict: bool) -> Parsed:
    simplified = dates
    for pattern, replacement in _SIMPLIFICATIONS.items():
        simplified = simplified.str.replace(pattern, replacement, regex=True)
    simplified = simplified.str.strip()
    days = _first_fit(simplified, _UNAMBIGUOUS_FORMATS)

    # Dates with another separator may come from another system, so each separator has its own order.
    is_numeric = simplified.str.fullmatch(r"\d\d? \d\d? \d\d(\d\d)?")
    separators = dates[is_numeric].str.replace(r"^\D*\d+(.).*", r"\1", regex=True)
    orders = set()
    for _, group in simplified[is_numeric].groupby(separators):
        parsed = _read_in_one_order(group, dates, order, is_strict)
        days[group.index] = parsed.cells
        if parsed.spelling is not None:
            orders.add(parsed.spelling)
    return Parsed(days, orders.pop() if len(orders) == 1 else None)


def _read_in_one_order(simplified: pd.Series, dates: pd.Series, order: str | None, is_strict: bool) -> Parsed:
    """Dates of three numbers. `dates` holds them as they were written, for the message."""
    readings = {name: _first_fit(simplified, formats) for name, formats in _FORMATS_BY_ORDER.items()}
    if order in readings and (is_strict or not readings[order].hasnans):
        return Parsed(readings[order], order)

    complete = {name: days for name, days in readings.items() if not days.hasnans}
    # Nearly all dates with a short year also read as year first, but then lie years apart.
    year_first = _first_fit(simplified, ["%y %m %d"])
    if not year_first.hasnans and all(np.ptp(year_first) < np.ptp(days) for days in complete.values()):
        complete[_YEAR_FIRST] = year_first
    if not complete:
        # The caller names a date that even the best reading fails on.
        best = min(readings.values(), key=lambda days: days.isna().sum())
        return Parsed(best, None)

    first, *rivals = complete
    days = complete[first]
    for rival in rivals:
        if not days.equals(complete[rival]):
            example = dates[(days != complete[rival]).idxmax()]
            raise InputError(f"The time {example!r} may be {first} or {rival}. {ADVICE}")
    return Parsed(days, None if rivals else first)


def _first_fit(dates: pd.Series, formats: Iterable[str]) -> pd.Series:
    """Each date by the first format that fits it, or NaT."""
    days = pd.Series(pd.NaT, dates.index, INSTANT)
    for date_format in formats:
        parsed = pd.to_datetime(dates, format=date_format, errors="coerce")
        days = days.fillna(parsed.astype(INSTANT))
    return days
