"""Dates and clock times in text, read where only one reading fits."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.errors import InputError

INSTANT = "datetime64[us]"
DAY_FIRST, MONTH_FIRST = "day first", "month first"
ADVICE = "Give the spelling with time_format= (--time-format), such as '%d/%m/%Y %H:%M'."
_CLOCK = (
    r"(?i)^(?P<before>.*?)(?:(?:[T\s:_,@]|\bat )+(?P<hours>\d{1,2})[:.](?P<minutes>[0-5]\d)"
    r"(?:[:.](?P<seconds>[0-5]\d(?:\.\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:[+-]\d\d(?::?\d\d)?)?(?P<after>\s.*)?)?$"
)
_OFFSET = r"(?:\d[:.]\d\d|T\d\d)[^+-]*?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?(?:\s|$)"
_WEEKDAY = r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b"
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%Y %b %d", "%b %Y")
_ORDERS = {DAY_FIRST: "%d %m", MONTH_FIRST: "%m %d"}


def read_text(text: pd.Series, order: str | None, is_strict: bool = False) -> tuple[pd.Series, str | None]:
    """The instants in UTC, and whether day or month came first.

    `order` settles dates that read both ways. If it `is_strict`, the other order is never tried.
    """
    instants = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    instants = instants.dt.tz_convert(None).astype(INSTANT)
    rest, found_order = text[instants.isna()], None
    if len(rest):
        parts = _extract(rest.str.replace("[\u00a0\u202f]", " ", regex=True), _CLOCK)
        codes, distinct = pd.factorize(parts["before"] + parts["after"])
        days, found_order = _days(pd.Series(distinct), order, is_strict)
        local = days.array.take(codes, allow_fill=True) + _time_of_day(parts)
        instants = instants.fillna(local - utc_offsets(rest).astype("m8[m]")).astype(INSTANT)
    if instants.hasnans:
        raise InputError(f"Cannot read the time {text[instants.isna()].iloc[0]!r}. {ADVICE}")
    return instants, found_order


def utc_offsets(text: pd.Series) -> np.ndarray:
    """In minutes, and 0 where a time has no zone."""
    parts = _extract(text, _OFFSET)
    minutes = 60 * _numbers(parts["hours"]) + _numbers(parts["minutes"])
    return np.where(parts["sign"] == "-", -minutes, minutes).astype(np.int16)


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """As `str.extract`, which would loop in Python."""
    groups = pa.table({"": pc.extract_regex(pa.array(text, pa.large_string()), pattern)}).flatten()
    return groups.to_pandas().rename(columns=lambda name: name[1:]).set_axis(text.index)


def _numbers(digits: pd.Series) -> np.ndarray:
    return pa.array("0" + digits.fillna("")).cast(pa.float64()).to_numpy()


def _time_of_day(parts: pd.DataFrame) -> pd.Series:
    hours, half = _numbers(parts["hours"]), parts["half"].str.lower()
    hours = np.where(half.isin(["a", "p"]) & (hours <= 12), hours % 12 + 12 * (half == "p"), hours)
    seconds = 3600 * hours + 60 * _numbers(parts["minutes"]) + _numbers(parts["seconds"])
    return pd.Series(pd.to_timedelta((1e6 * seconds).round(), unit="us"), parts.index).where(hours <= 24)


def _days(dates: pd.Series, order: str | None, is_strict: bool) -> tuple[pd.Series, str | None]:
    words = dates.str.replace(_WEEKDAY, "", regex=True).str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
    words = words.str.replace(
        r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", r" \1 ", regex=True
    )
    words = words.str.replace(r"[\s,./-]+", " ", regex=True).str.strip()
    days, orders = _first_fit(words, _PLAIN_DATES), set()
    # Dates with another separator may come from another system, so each kind has its own order.
    is_numeric = words.str.fullmatch(r"\d\d? \d\d? \d\d(\d\d)?")
    separators = dates[is_numeric].str.replace(r"^\D*\d+(.).*", r"\1", regex=True)
    for _, kind in words[is_numeric].groupby(separators):
        days[kind.index], its_order = _in_one_order(kind, dates, order, is_strict)
        orders |= {its_order} - {None}
    return days, orders.pop() if len(orders) == 1 else None


def _in_one_order(
    words: pd.Series, dates: pd.Series, order: str | None, is_strict: bool
) -> tuple[pd.Series, str | None]:
    readings = {name: _first_fit(words, (f"{start} %Y", f"{start} %y")) for name, start in _ORDERS.items()}
    if order in readings and (is_strict or not readings[order].hasnans):
        return readings[order], order
    whole = {name: days for name, days in readings.items() if not days.hasnans}
    # Nearly all dates with a short year also read as year first, but then lie years apart.
    year_first = _first_fit(words, ("%y %m %d",))
    if not year_first.hasnans and all(np.ptp(year_first) < np.ptp(days) for days in whole.values()):
        whole["year first"] = year_first
    if not whole:
        return min(readings.values(), key=lambda days: days.isna().sum()), None
    (name, days), *others = whole.items()
    for other, other_days in others:
        if not days.equals(other_days):
            example = dates[(days != other_days).idxmax()]
            raise InputError(f"The time {example!r} may be {name} or {other}. {ADVICE}")
    return days, None if others else name


def _first_fit(words: pd.Series, patterns: tuple[str, ...]) -> pd.Series:
    days = pd.Series(pd.NaT, words.index, INSTANT)
    for pattern in patterns:
        days = days.fillna(pd.to_datetime(words, format=pattern, errors="coerce").astype(INSTANT))
    return days
