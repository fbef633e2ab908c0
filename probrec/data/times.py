"""Each row's instant, however its time is spelled."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.data.dates import ADVICE, DAY_FIRST, INSTANT, MONTH_FIRST, read_text, to_instants, utc_offsets
from probrec.data.ids import BLANKS
from probrec.data.timestamps import NUMBERS, read_numbers
from probrec.errors import InputError

_BLANK_TIMES = [*BLANKS, "NaT", "0000-00-00", "0000-00-00 00:00:00"]
_NUMBER = r"-?\d+([.,]\d+)?([Ee]\+?\d+)?"
_ORDER_BY_FIRST_FIELD = {"%d": DAY_FIRST, "%m": MONTH_FIRST}
_PROBE_ROWS = 100


class Times(NamedTuple):
    """Dates, plain numbers that only give an order, or text that could not be read."""

    cells: pd.Series
    utc_offsets: np.ndarray | None = None  # in minutes. With them, `cells` are in UTC
    spelling: str | None = None  # what settled a doubt, and may settle it in the next file

    @property
    def is_unread(self) -> bool:
        return self.cells.dtype.kind == "O"

    @property
    def are_dates(self) -> bool:
        return self.cells.dtype.kind == "M"

    @property
    def is_blank(self) -> bool:
        return bool(self.cells.isna().all())

    def read(self, pattern: str | None = None, spelling: str | None = None) -> "Times":
        """With any text parsed. It is an error if the text reads in no way, or in two."""
        return read_times(self.cells, pattern, spelling) if self.is_unread else self

    def in_utc(self) -> "Times":
        """With any zone moved from the cells to the offsets."""
        if not self.are_dates:
            return self
        if self.cells.dt.tz is None:
            return self._replace(cells=self.cells.astype(INSTANT))
        utc = self.cells.dt.tz_convert(None)
        local = self.cells.dt.tz_localize(None)
        minutes = (local - utc).dt.total_seconds().fillna(0) // 60
        return Times(utc.astype(INSTANT), minutes.to_numpy(np.int16), self.spelling)

    def own_clock(self) -> pd.Series:
        """The date and time where each row took place."""
        if not self.are_dates:
            raise InputError(f"The time {self.cells.iloc[0]} is no date. {ADVICE}")
        utc = self.in_utc()
        if utc.utc_offsets is None:
            return utc.cells
        return utc.cells + utc.utc_offsets.astype("m8[m]")

    def as_column(self) -> pd.Series:
        """The times for a frame. No type holds a zone for each row, so times with offsets become text."""
        if self.utc_offsets is None:
            return self.cells
        offsets = pd.Series(self.utc_offsets)
        zones = {offset: _format_offset(offset) for offset in offsets.unique()}
        clock = self.own_clock().dt.strftime("%Y-%m-%d %H:%M:%S.%f").str.removesuffix(".000000")
        return clock + offsets.map(zones)


def joined(parts: list[Times]) -> Times:
    """The parts end to end. They must all be dates or all be something else, apart from blank ones."""
    parts = [part.in_utc() for part in parts]
    filled = [part for part in parts if not part.is_blank] or parts[:1]
    if any(part.are_dates != filled[0].are_dates for part in filled):
        first = filled[0].cells.dropna().iloc[0]
        last = filled[-1].cells.dropna().iloc[0]
        raise InputError(f"The times {first} and {last} cannot be compared. {ADVICE}")
    like = filled[0].cells
    cells = [_blanks_like(like, part.cells.index) if part.is_blank else part.cells for part in parts]

    offsets = None
    if any(part.utc_offsets is not None for part in parts):
        offsets = np.concatenate([_offsets_or_zeros(part) for part in parts])
    spellings = [part.spelling for part in parts if part.spelling]
    return Times(pd.concat(cells, ignore_index=True), offsets, spellings[0] if spellings else None)


def read_times(cells: pd.Series, pattern: str | None = None, spelling: str | None = None) -> Times:
    """`pattern` is for `strptime`. `spelling` is that of earlier rows, and settles any doubt."""
    cells = cells.reset_index(drop=True)
    if isinstance(cells.dtype, pd.ArrowDtype):
        table = pa.table({"time": pa.array(cells)})
        cells = table.to_pandas(date_as_object=False)["time"]
    if cells.dtype.kind == "M":
        return Times(cells)
    if cells.dtype.kind == "m":
        return Times(cells.dt.total_seconds(), spelling=NUMBERS)
    if pattern is None and cells.dtype.kind in "iuf":
        return _from_numbers(cells, spelling)
    if pattern is None and isinstance(cells.dtype, pd.StringDtype):
        times = _by_casting(cells, spelling)
        if times is not None:
            return times
    return _by_parsing(cells, pattern, spelling)


def _format_offset(offset: int) -> str:
    sign = "-" if offset < 0 else "+"
    hours, minutes = divmod(abs(offset), 60)
    return f"{sign}{hours:02}:{minutes:02}"


def _blanks_like(cells: pd.Series, index: pd.Index) -> pd.Series:
    """Missing values of the cells' own type, so that joining them changes no type."""
    if cells.dtype.kind in "iu":
        cells = cells.convert_dtypes()  # NumPy's integers cannot be missing, and floats would round them.
    return cells[:0].reindex(index)


def _offsets_or_zeros(times: Times) -> np.ndarray:
    if times.utc_offsets is None:
        return np.zeros(len(times.cells), np.int16)
    return times.utc_offsets


def _from_numbers(numbers: pd.Series, spelling: str | None) -> Times:
    parsed = read_numbers(numbers, spelling)
    return Times(parsed.cells, spelling=parsed.spelling)


def _by_casting(cells: pd.Series, spelling: str | None) -> Times | None:
    """Integers and strict ISO dates, which Arrow converts many times faster than anything can parse them."""
    text = pa.chunked_array(pa.array(cells, pa.large_string()))
    without_zones = _try_cast(text, pa.timestamp("us"))
    if without_zones is not None:
        return Times(without_zones.to_pandas())
    integers = _try_cast(text, pa.int64())
    if integers is not None:
        return _from_numbers(integers.to_pandas(), spelling)
    with_zones = _try_cast(text, pa.timestamp("us", "UTC"))
    if with_zones is None:
        return None

    instants = with_zones.cast(pa.timestamp("us")).to_pandas()
    if pc.all(pc.ends_with(text, "Z")).as_py():
        return Times(instants)
    codes, endings = pd.factorize(cells.str[-len("+00:00") :])
    offsets = utc_offsets("0:00" + pd.Series(endings))  # A zone is recognised only after a clock time.
    offsets = np.append(offsets, np.int16(0))  # This one is for the blank cells, whose code is −1.
    return Times(instants, offsets[codes])


def _try_cast(text: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray | None:
    try:
        text[:_PROBE_ROWS].cast(target)  # The wrong type mostly fails here, at no cost.
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            chunks = pool.map(lambda chunk: chunk.cast(target), text.chunks)
            return pa.chunked_array(chunks, target)
    except pa.ArrowInvalid:
        return None


def _by_parsing(cells: pd.Series, pattern: str | None, spelling: str | None) -> Times:
    """Each distinct cell is parsed once."""
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct).astype(str).str.strip().str.removesuffix(".0")
    text = text.mask(text.isin(_BLANK_TIMES))
    text = text.reindex(range(len(text) + 1))  # The last is for the blank cells, whose code is −1.
    times = _parse_any(text, spelling) if pattern is None else _parse_with_pattern(text, pattern)
    offsets = None if times.utc_offsets is None else times.utc_offsets[codes]
    return Times(times.cells.take(codes).reset_index(drop=True), offsets, times.spelling)


def _parse_any(text: pd.Series, spelling: str | None) -> Times:
    """Numbers and written dates may be mixed, if the numbers are dates too."""
    instants = pd.Series(pd.NaT, text.index, INSTANT)
    is_unread = text.notna()
    is_number = is_unread & text.str.fullmatch(_NUMBER)
    if is_number.any():
        numbers = pd.to_numeric(text.where(is_number).str.replace(",", "."))
        from_numbers = _from_numbers(numbers, spelling)
        if is_number.equals(is_unread):
            return from_numbers
        if from_numbers.are_dates:
            instants = from_numbers.cells
            is_unread &= ~is_number
    written = read_text(text[is_unread], spelling)
    return Times(instants.fillna(written.cells), _offsets_if_any(text), written.spelling)


def _parse_with_pattern(text: pd.Series, pattern: str) -> Times:
    """A cell that the pattern does not fit is still read, with day and month in the pattern's order."""
    order = _ORDER_BY_FIRST_FIELD.get(pattern[:2])
    try:
        instants = to_instants(_with_leading_zero(text, pattern), pattern)
    except ValueError as error:
        raise InputError(f"The time format {pattern!r} is no strptime pattern: {error}") from None
    is_unread = instants.isna() & text.notna()
    others = read_text(text[is_unread], order, is_strict=True)
    return Times(instants.fillna(others.cells), _offsets_if_any(text), order)


def _with_leading_zero(text: pd.Series, pattern: str) -> pd.Series:
    """As a number, 01032024 has lost its first digit."""
    example = datetime(2000, 12, 28, 12).strftime(pattern)
    if not example.isdigit():
        return text
    return text.mask(text.str.len() == len(example) - 1, "0" + text)


def _offsets_if_any(text: pd.Series) -> np.ndarray | None:
    offsets = utc_offsets(text)
    return offsets if offsets.any() else None
