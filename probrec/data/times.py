"""Putting rows in time order, however their times are spelled."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probrec.errors import InputError


def instants(times: pd.Series | None, time_format: str | None = None) -> np.ndarray:
    """Numbers that sort as the times do. Text that reads two ways is an error."""
    if times is None:
        raise InputError("These rows have no times. Name the column with time= (--time).")
    if times.isna().any():
        raise InputError(f"Row {times.isna().argmax() + 1:,} has no time.")
    codes, distinct = pd.factorize(times)
    if distinct.dtype.kind in "iuf":
        return distinct.to_numpy()[codes]
    if distinct.dtype.kind == "M":
        return distinct.asi8[codes]
    text = distinct.astype(str).str.strip()
    numbers = pd.to_numeric(text, errors="coerce")
    if time_format is None and not numbers.hasnans:
        return numbers.to_numpy()[codes]
    return _parse(text, time_format).asi8[codes]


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
