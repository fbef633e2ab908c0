"""Putting rows in time order, however their times are spelled."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probrec.errors import InputError


def instants(times: pd.Series | None, time_format: str | None = None) -> np.ndarray:
    """Numbers that sort as the times do. Text that reads two ways is an error."""
    codes, distinct = _distinct(times, time_format)
    return (distinct.asi8 if distinct.dtype.kind == "M" else distinct.to_numpy())[codes]


def dates(times: pd.Series | None, time_format: str | None = None) -> tuple[np.ndarray, pd.DatetimeIndex]:
    """Each row's place among the distinct times, and those. Numbers count from 1970, in seconds or less."""
    codes, distinct = _distinct(times, time_format)
    if distinct.dtype.kind == "M":
        return codes, distinct
    for unit, per_second in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)):
        if distinct.min() >= 1e8 * per_second and distinct.max() < 9e9 * per_second:
            return codes, pd.to_datetime(distinct, unit=unit)
    raise InputError(
        f"The time {distinct[0]} is no date. Give its spelling with time_format= (--time-format)."
    )


def _distinct(times: pd.Series | None, time_format: str | None) -> tuple[np.ndarray, pd.Index]:
    if times is None:
        raise InputError("These rows have no times. Name the column with time= (--time).")
    if times.isna().any():
        raise InputError(f"Row {times.isna().argmax() + 1:,} has no time.")
    codes, distinct = pd.factorize(times)
    if distinct.dtype.kind == "M" or (distinct.dtype.kind in "iuf" and time_format is None):
        return codes, distinct
    text = distinct.astype(str).str.strip()
    numbers = pd.to_numeric(text, errors="coerce")
    if time_format is None and not numbers.hasnans:
        return codes, numbers
    return codes, _parse(text, time_format)


def _parse(text: pd.Index, time_format: str | None) -> pd.DatetimeIndex:
    def read(spelling: str) -> pd.DatetimeIndex:
        return pd.to_datetime(text, format=spelling, errors="coerce", utc=True)

    readings = [read(time_format or "ISO8601")]
    if time_format is None and readings[0].hasnans:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            guesses = {guess_datetime_format(text[0], dayfirst=order) for order in (False, True)}
        readings += [read(guess) for guess in guesses if guess and not guess.startswith("%Y-%d")]
        if text.str.contains("[A-Za-z]{3}").all() and text.str.contains(r"\d{4}").all():
            readings.append(read("mixed"))  # with a month's name and a full year, no order is in doubt
    whole = [reading for reading in readings if not reading.hasnans]
    hint = "Give the spelling with time_format= (--time-format), such as '%d/%m/%Y %H:%M'."
    if not whole:
        best = min(readings, key=lambda reading: reading.isna().sum())
        raise InputError(f"Cannot read the time {text[best.isna()][0]!r}. {hint}")
    if not whole[0].equals(whole[-1]):
        raise InputError(
            f"The time {text[whole[0] != whole[-1]][0]!r} may be day first or month first. {hint}"
        )
    return whole[0]
