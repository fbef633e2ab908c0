"""Times that are numbers: dates without separators, a spreadsheet's days, Unix times, or a mere order."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from probrec.data.dates import ADVICE, INSTANT, Parsed, read_text
from probrec.errors import InputError

# A model file records these spellings.
NUMBERS = "plain numbers"
EPOCH = "counted from 1970"
SERIALS = "a spreadsheet's day numbers"

_SERIAL_OF_1970 = 25_569
_SERIAL_OF_2100 = 73_051
_MILLISECONDS_PER_DAY = 86_400_000
_MIN_EPOCH_SECONDS = 1e8  # in 1973
_MAX_EPOCH_SECONDS = 9e9  # in 2255
_MIN_DIGITS_DATE = 1e6  # 01062024 has seven digits as a number
_MAX_SAMPLE = 100


def read_numbers(numbers: pd.Series, spelling: str | None) -> Parsed:
    """As dates, if their range fits some spelling of dates. `spelling` is that of earlier rows."""
    low = numbers.min()
    high = numbers.max()
    if spelling == NUMBERS or pd.isna(low):
        return Parsed(numbers, spelling)
    if low >= _MIN_DIGITS_DATE and spelling != EPOCH:
        dates = _from_digits(numbers, spelling)
        if dates is not None:
            return dates
    if high < _SERIAL_OF_2100 and (low >= _SERIAL_OF_1970 or spelling == SERIALS):
        return Parsed(_from_serials(numbers), SERIALS)
    if high >= _MIN_EPOCH_SECONDS:
        instants = _from_epoch(numbers)
        if instants is not None:
            return Parsed(instants, EPOCH)
    return Parsed(numbers, NUMBERS)


def _from_digits(numbers: pd.Series, spelling: str | None) -> Parsed | None:
    """Dates without separators, if most of the numbers are such."""
    add_separators = _find_digits_layout(numbers)
    if add_separators is None:
        return None
    codes, distinct = pd.factorize(numbers)
    text = add_separators(pd.Series(distinct))
    if text.hasnans:
        raise InputError(f"Cannot read the time {distinct[text.isna()][0]}. {ADVICE}")
    dates = read_text(text, spelling)
    instants = dates.cells.array.take(codes, allow_fill=True)
    return Parsed(pd.Series(instants), dates.spelling)


def _find_digits_layout(numbers: pd.Series) -> Callable[[pd.Series], pd.Series] | None:
    stride = 1 + len(numbers) // _MAX_SAMPLE
    sample = numbers[::stride].dropna()
    for add_separators in (_year_first, _year_last):
        if add_separators(sample).notna().mean() > 0.5:
            return add_separators
    return None


def _year_first(numbers: pd.Series) -> pd.Series:
    """20240601, with any hours, minutes and seconds after it."""
    digits = _digits_of(numbers)
    has_whole_fields = digits.str.len().isin([8, 10, 12, 14])
    digits = digits.where(has_whole_fields).str.ljust(14, "0")
    pattern = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)([0-2]\d)([0-5]\d)([0-5]\d)$"
    return _rewritten(digits, pattern, r"\1-\2-\3 \4:\5:\6")


def _year_last(numbers: pd.Series) -> pd.Series:
    """01062024, which as a number has lost its first digit."""
    pattern = r"^([0-3]?\d)([0-3]\d)((?:19|20)\d\d)$"
    return _rewritten(_digits_of(numbers), pattern, r"\1/\2/\3")


def _digits_of(numbers: pd.Series) -> pd.Series:
    return numbers.astype(str).str.removesuffix(".0")


def _rewritten(text: pd.Series, pattern: str, replacement: str) -> pd.Series:
    """A cell that does not match becomes missing."""
    matching = text.where(text.str.match(pattern))
    return matching.str.replace(pattern, replacement, regex=True)


def _from_serials(numbers: pd.Series) -> pd.Series:
    days = numbers.astype(float) - _SERIAL_OF_1970
    milliseconds = (days * _MILLISECONDS_PER_DAY).round()
    return pd.to_datetime(milliseconds, unit="ms").astype(INSTANT)


def _from_epoch(numbers: pd.Series) -> pd.Series | None:
    """Each number's size tells its unit, from seconds to nanoseconds. None if some number fits no unit.

    A minority may be too small for any unit, as 0 for "unknown" is. Those are taken for seconds.
    """
    is_blank = numbers.isna().to_numpy()
    if is_blank.any():
        numbers = numbers.fillna(0)
    ticks = numbers.to_numpy()
    is_small = ticks < _MIN_EPOCH_SECONDS
    if np.count_nonzero(is_small & ~is_blank) > np.count_nonzero(~is_small):
        return None

    # All are first taken for seconds, which most logs have throughout.
    microseconds = np.empty(len(ticks), np.int64)
    np.multiply(ticks, 10**6, out=microseconds, casting="unsafe")
    is_unread = ticks >= _MAX_EPOCH_SECONDS
    if is_unread.any():
        for per_second in (10**3, 10**6, 10**9):
            fits = (ticks >= _MIN_EPOCH_SECONDS * per_second) & (ticks < _MAX_EPOCH_SECONDS * per_second)
            microseconds[fits] = _in_microseconds(ticks[fits], per_second)
            is_unread &= ~fits
    if is_unread.any():
        return None
    instants = microseconds.view(INSTANT)
    instants[is_blank] = np.datetime64("NaT", "us")
    return pd.Series(instants, copy=False)


def _in_microseconds(ticks: np.ndarray, per_second: int) -> np.ndarray:
    """Integers stay integers, since a float would round them."""
    if per_second <= 10**6:
        return ticks * (10**6 // per_second)
    return ticks // (per_second // 10**6)
