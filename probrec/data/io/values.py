"""A table's column of values as numbers, however they are spelled."""

from decimal import Decimal

import numpy as np
import pandas as pd

from probrec.data.ids import BLANKS
from probrec.data.io.tables import Table
from probrec.errors import InputError

_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_BEYOND_ANY_LIMIT = 1e30  # and still a float32


def read_values(table: Table, decimal: str | None) -> np.ndarray:
    """NaN where a cell is blank or infinite."""
    column = table.frame["value"]
    if pd.api.types.is_numeric_dtype(column):
        return _as_float32(column.to_numpy(np.float64, na_value=np.nan))
    distinct = column.astype("category").array  # few distinct values, so the careful work is cheap
    cells = distinct.categories
    is_number = np.zeros(len(cells), bool)
    if cells.dtype != "str":  # a workbook may mix numbers and text
        is_number[:] = [isinstance(cell, int | float | Decimal) for cell in cells]
    text = _plain_spelling(pd.Series(cells.astype(str)).mask(is_number, ""))

    def refuse(bad: pd.Series, problem: str) -> None:
        if bad.any() and (rows := column.isin(cells[bad.to_numpy()])).any():
            raise InputError(f"{table.describe_row(rows)} has a value that {problem}.")

    if decimal is None:
        grouped = {mark: text.str.fullmatch(_surely_grouped(mark)) for mark in ",."}
        if grouped[","].any() == grouped["."].any():
            problem = "may hold a decimal or a thousands mark. Name the decimal one with decimal= (--decimal)"
            refuse(_reads_two_ways(text), problem)
        for mark, is_grouped in grouped.items():
            if is_grouped.any():
                is_grouped = is_grouped | text.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
                text = text.mask(is_grouped, text.str.replace(mark, "", regex=False))
    else:
        grouping = "." if decimal == "," else ","
        text = text.str.replace(rf"(\d)[{grouping}](?=\d{{3}}(\D|$))", r"\1", regex=True)
        refuse(text.str.contains(grouping, regex=False), f"does not fit the decimal mark {decimal!r}")
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    refuse(numbers.isna() & ~text.isin([blank.lower() for blank in BLANKS]), "is not a number")
    numbers[is_number] = cells[is_number].astype(float)
    return _as_float32(np.append(numbers, np.nan)).take(distinct.codes)


def _plain_spelling(text: pd.Series) -> pd.Series:
    """Without spaces or apostrophes between thousands, and with any minus in front."""
    if text.str.fullmatch(r"-?[0-9]+(\.[0-9]+)?").all():
        return text
    text = text.str.normalize("NFKC").str.strip().str.lower().str.replace("−", "-").replace(_FLAGS)
    is_spaced = text.str.fullmatch(r"[-(]?\d{1,3}([ '’]\d{3})+([.,]\d+)?[-)]?")
    text = text.mask(is_spaced, text.str.replace(r"[ '’]", "", regex=True))
    return text.str.replace(r"^\(([\d.,]+)\)$", r"-\1", regex=True).str.replace(
        r"^([\d.,]+)-$", r"-\1", regex=True
    )


def _surely_grouped(mark: str) -> str:
    """A pattern of numbers in which this mark parts thousands: it comes twice, or before the other mark."""
    other = "." if mark == "," else ","
    group, last = rf"(?:[{mark}]\d{{2,3}})", rf"[{mark}]\d{{3}}"
    return rf"-?\d{{1,3}}(?:{group}*{last}[{other}]\d+|{group}+{last})"


def _reads_two_ways(text: pd.Series) -> pd.Series:
    """1,250 always does. So does 1.250, if it stands among numbers with no point."""
    comma, point = (text.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ",.")
    has_point = text.str.contains(".", regex=False)
    return comma | (point & (has_point.equals(point) and not has_point.all()))


def _as_float32(numbers: np.ndarray) -> np.ndarray:
    bounded = numbers.clip(-_BEYOND_ANY_LIMIT, _BEYOND_ANY_LIMIT).astype(np.float32)
    bounded[np.isinf(numbers)] = np.nan
    return bounded
