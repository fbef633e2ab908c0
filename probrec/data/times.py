"""Each row's instant, however its time is spelled."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.data.dates import ADVICE, DAY_FIRST, INSTANT, MONTH_FIRST, read_text, utc_offsets
from probrec.data.ids import BLANKS
from probrec.errors import InputError

NUMBERS, EPOCH, SERIALS = "plain numbers", "counted from 1970", "a spreadsheet's day numbers"
_SERIAL_OF_1970, _SERIAL_OF_2100 = 25_569, 73_051
_EPOCH_SECONDS = 1e8, 9e9  # from 1973 to 2255
_PROBE = 100


class Times(NamedTuple):
    """Dates, plain numbers that only give an order, or text that could not be read."""

    cells: pd.Series
    utc_offsets: np.ndarray | None = None  # in minutes. With them, `cells` are in UTC
    spelling: str | None = None  # what settled a doubt, and may settle it in the next file

    @property
    def is_unread(self) -> bool:
        return self.cells.dtype.kind == "O"

    def read(self, pattern: str | None = None, spelling: str | None = None) -> "Times":
        """An error if it is text that reads in no way, or in two."""
        return read_times(self.cells, pattern, spelling) if self.is_unread else self

    def in_utc(self) -> "Times":
        """With any zone moved from the cells to the offsets."""
        if self.cells.dtype.kind != "M":
            return self
        if self.cells.dt.tz is None:
            return self._replace(cells=self.cells.astype(INSTANT))
        utc = self.cells.dt.tz_convert(None)
        minutes = (self.cells.dt.tz_localize(None) - utc).dt.total_seconds().fillna(0) // 60
        return Times(utc.astype(INSTANT), minutes.to_numpy(np.int16), self.spelling)

    def own_clock(self) -> pd.Series:
        """The date and time where each row took place."""
        if self.cells.dtype.kind != "M":
            raise InputError(f"The time {self.cells.iloc[0]} is no date. {ADVICE}")
        cells, offsets, _ = self.in_utc()
        return cells if offsets is None else cells + offsets.astype("m8[m]")

    def as_column(self) -> pd.Series:
        """For a frame. No type holds a zone for each row, so such times are text."""
        if self.utc_offsets is None:
            return self.cells
        minutes = pd.Series(self.utc_offsets)
        zones = {x: f"{'-' if x < 0 else '+'}{abs(x) // 60:02}:{abs(x) % 60:02}" for x in minutes.unique()}
        clock = self.own_clock().dt.strftime("%Y-%m-%d %H:%M:%S.%f").str.removesuffix(".000000")
        return clock + minutes.map(zones)


def joined(parts: list[Times]) -> Times:
    """Of one kind, apart from any that are all blank."""
    parts = [part.in_utc() for part in parts]
    filled = [part for part in parts if part.cells.notna().any()] or parts[:1]
    if len({part.cells.dtype.kind == "M" for part in filled}) > 1:
        first, last = (part.cells.dropna().iloc[0] for part in (filled[0], filled[-1]))
        raise InputError(f"The times {first} and {last} cannot be compared. {ADVICE}")
    like = filled[0].cells.convert_dtypes() if filled[0].cells.dtype.kind in "iu" else filled[0].cells
    cells = [part.cells if part.cells.notna().any() else like[:0].reindex(part.cells.index) for part in parts]
    offsets = None
    if any(part.utc_offsets is not None for part in parts):
        offsets = np.concatenate(
            [np.zeros(len(x.cells), np.int16) if x.utc_offsets is None else x.utc_offsets for x in parts]
        )
    spelling = next((part.spelling for part in parts if part.spelling), None)
    return Times(pd.concat(cells, ignore_index=True), offsets, spelling)


def read_times(cells: pd.Series, pattern: str | None = None, spelling: str | None = None) -> Times:
    """`pattern` is for `strptime`. `spelling` is that of earlier rows, and settles any doubt."""
    cells = cells.reset_index(drop=True)
    if isinstance(cells.dtype, pd.ArrowDtype):
        table = pa.table({"time": pa.array(cells)})
        cells = table.to_pandas(date_as_object=False)["time"]
    if cells.dtype.kind == "M":
        return Times(cells)
    if cells.dtype.kind == "m":
        return Times(cells.dt.total_seconds(), None, NUMBERS)
    if pattern is None and (times := _without_parsing(cells, spelling)) is not None:
        return times

    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct).astype(str).str.strip().str.removesuffix(".0")
    text = text.mask(text.isin([*BLANKS, "NaT", "0000-00-00", "0000-00-00 00:00:00"]))
    text = text.reindex(range(len(text) + 1))  # the last is for the blank cells, whose code is −1
    times = _from_distinct(text, pattern, spelling)
    offsets = None if times.utc_offsets is None else times.utc_offsets[codes]
    return Times(times.cells.take(codes).reset_index(drop=True), offsets, times.spelling)


def _without_parsing(cells: pd.Series, spelling: str | None) -> Times | None:
    """Numbers and strict ISO dates, which Arrow converts many times faster than anything can parse them."""
    if cells.dtype.kind in "iuf":
        return _from_numbers(cells, spelling)
    if not isinstance(cells.dtype, pd.StringDtype):
        return None
    text = pa.chunked_array(pa.array(cells, pa.large_string()))
    for kind in (pa.timestamp("us"), pa.int64(), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid), ThreadPoolExecutor(pa.cpu_count()) as pool:
            text[:_PROBE].cast(kind)
            found = pa.chunked_array(pool.map(lambda chunk, kind=kind: chunk.cast(kind), text.chunks), kind)
            if kind == pa.int64():
                return _from_numbers(found.to_pandas(), spelling)
            instants = found.cast(pa.timestamp("us")).to_pandas()
            if kind.tz is None or pc.all(pc.ends_with(text, "Z")).as_py():
                return Times(instants)
            codes, ends = pd.factorize(cells.str[-len("+00:00") :])
            return Times(instants, np.append(utc_offsets("0:00" + pd.Series(ends)), np.int16(0))[codes])
    return None


def _from_distinct(text: pd.Series, pattern: str | None, spelling: str | None) -> Times:
    instants = pd.Series(pd.NaT, text.index, INSTANT)
    if pattern is not None:
        instants = _by_pattern(text, pattern)
        spelling = {"%d": DAY_FIRST, "%m": MONTH_FIRST}.get(pattern[:2])
    is_left = instants.isna() & text.notna()
    is_number = is_left & text.str.fullmatch(r"-?\d+([.,]\d+)?([Ee]\+?\d+)?")
    if is_number.any() and pattern is None:
        numbers = _from_numbers(pd.to_numeric(text.where(is_number).str.replace(",", ".")), spelling)
        if is_number.equals(is_left):
            return numbers
        if numbers.cells.dtype.kind == "M":
            instants, is_left = numbers.cells, is_left & ~is_number
    found, order = read_text(text[is_left], spelling, is_strict=pattern is not None)
    offsets = utc_offsets(text)
    return Times(instants.fillna(found), offsets if offsets.any() else None, spelling if pattern else order)


def _by_pattern(text: pd.Series, pattern: str) -> pd.Series:
    try:
        example = datetime(2000, 12, 28, 12).strftime(pattern)
        if example.isdigit():  # as a number, 01032024 has lost its first digit
            text = text.mask(text.str.len() == len(example) - 1, "0" + text)
        instants = pd.to_datetime(text, format=pattern, errors="coerce", utc=True)
        return instants.dt.tz_convert(None).astype(INSTANT)
    except ValueError as error:
        raise InputError(f"The time format {pattern!r} is no strptime pattern: {error}") from None


def _from_numbers(numbers: pd.Series, spelling: str | None) -> Times:
    low, high = numbers.min(), numbers.max()
    if spelling == NUMBERS or pd.isna(low):
        return Times(numbers, None, spelling)
    if low >= 1e6 and spelling != EPOCH and (dates := _from_digits(numbers, spelling)) is not None:
        return dates
    if high < _SERIAL_OF_2100 and (low >= _SERIAL_OF_1970 or spelling == SERIALS):
        milliseconds = ((numbers.astype(float) - _SERIAL_OF_1970) * 86_400_000).round()
        return Times(pd.to_datetime(milliseconds, unit="ms").astype(INSTANT), None, SERIALS)
    if high >= _EPOCH_SECONDS[0] and (dates := _from_epoch(numbers)) is not None:
        return dates
    return Times(numbers, None, NUMBERS)


def _from_digits(numbers: pd.Series, spelling: str | None) -> Times | None:
    """Dates without separators, if most of the numbers are such."""
    sample = numbers[:: 1 + len(numbers) // _PROBE].dropna()
    separated = next((way for way in (_year_first, _year_last) if way(sample).notna().mean() > 0.5), None)
    if separated is None:
        return None
    codes, distinct = pd.factorize(numbers)
    text = separated(pd.Series(distinct))
    if text.hasnans:
        raise InputError(f"Cannot read the time {distinct[text.isna()][0]}. {ADVICE}")
    instants, order = read_text(text, spelling)
    return Times(pd.Series(instants.array.take(codes, allow_fill=True)), None, order)


def _year_first(numbers: pd.Series) -> pd.Series:
    """20240601, with any hours, minutes and seconds after it."""
    digits = numbers.astype(str).str.removesuffix(".0")
    digits = digits.where(digits.str.len().isin([8, 10, 12, 14])).str.ljust(14, "0")
    pattern = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)([0-2]\d)([0-5]\d)([0-5]\d)$"
    return digits.where(digits.str.match(pattern)).str.replace(pattern, r"\1-\2-\3 \4:\5:\6", regex=True)


def _year_last(numbers: pd.Series) -> pd.Series:
    """01062024, which as a number has lost its first digit."""
    digits = numbers.astype(str).str.removesuffix(".0")
    pattern = r"^([0-3]?\d)([0-3]\d)((?:19|20)\d\d)$"
    return digits.where(digits.str.match(pattern)).str.replace(pattern, r"\1/\2/\3", regex=True)


def _from_epoch(numbers: pd.Series) -> Times | None:
    """Each in seconds, or thousandths or less, by its size. A few may be smaller, as 0 for "unknown" is."""
    is_blank = numbers.isna().to_numpy()
    counts = (numbers.fillna(0) if is_blank.any() else numbers).to_numpy()
    instants, is_early = np.empty(len(counts), np.int64), counts < _EPOCH_SECONDS[0]
    is_left = ~is_early
    if np.count_nonzero(is_early & ~is_blank) > np.count_nonzero(is_left):
        return None
    np.multiply(counts, 10**6, out=instants, casting="unsafe")
    is_left &= counts >= _EPOCH_SECONDS[1]
    for per_second in (10**3, 10**6, 10**9) if is_left.any() else ():
        fits = (counts >= _EPOCH_SECONDS[0] * per_second) & (counts < _EPOCH_SECONDS[1] * per_second)
        instants[fits] = counts[fits] * (10**6 // per_second) if per_second <= 10**6 else counts[fits] // 1000
        is_left &= ~fits
    if is_left.any():
        return None
    instants = instants.view(INSTANT)
    instants[is_blank] = np.datetime64("NaT", "us")
    return Times(pd.Series(instants, copy=False), None, EPOCH)
