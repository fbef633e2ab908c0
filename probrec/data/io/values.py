"""A table's column of values as numbers, however they are spelled."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from probrec.data.ids import BLANKS
from probrec.data.io.tables import Table
from probrec.errors import InputError

_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_OTHER_MARK = {",": ".", ".": ","}
_MAX_MAGNITUDE = 1e30  # beyond any limit on values, and still a float32


class _DistinctCells(NamedTuple):
    """A column has few distinct cells, so careful work on those is cheap."""

    table: Table
    cells: pd.Index

    def refuse(self, is_bad: pd.Series, problem: str) -> None:
        """Raise an error that names the first row with one of these cells, if there is such a row."""
        if not is_bad.any():
            return
        rows = self.table.frame["value"].isin(self.cells[is_bad.to_numpy()])
        if rows.any():
            raise InputError(f"{self.table.describe_row(rows)} has a value that {problem}.")


def read_values(table: Table, decimal: str | None) -> np.ndarray:
    """Each row's value as a float32, which is NaN where the cell is blank or infinite."""
    column = table.frame["value"]
    if pd.api.types.is_numeric_dtype(column):
        return _as_float32(column.to_numpy(np.float64, na_value=np.nan))
    categorical = column.astype("category").array
    numbers = _parse(_DistinctCells(table, categorical.categories), decimal)
    numbers = np.append(numbers, np.nan)  # a blank has the code -1
    return _as_float32(numbers).take(categorical.codes)


def _parse(distinct: _DistinctCells, decimal: str | None) -> pd.Series:
    cells = distinct.cells
    is_number = np.zeros(len(cells), bool)
    if cells.dtype != "str":  # a workbook may mix numbers and text
        is_number[:] = [isinstance(cell, int | float | Decimal) for cell in cells]
    text = pd.Series(cells.astype(str)).mask(is_number, "")
    text = _plain_spelling(text)
    if decimal is None:
        text = _drop_evident_thousands_marks(text, distinct)
    else:
        text = _drop_thousands_marks(text, decimal, distinct)

    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    is_blank = text.isin([blank.lower() for blank in BLANKS])
    distinct.refuse(numbers.isna() & ~is_blank, "is not a number")
    numbers[is_number] = cells[is_number].astype(float)
    return numbers


def _plain_spelling(text: pd.Series) -> pd.Series:
    """The text with flags as digits, no spaces or apostrophes between thousands, and any minus in front."""
    if text.str.fullmatch(r"-?[0-9]+(\.[0-9]+)?").all():
        return text
    text = text.str.normalize("NFKC").str.strip().str.lower()
    text = text.str.replace("−", "-").replace(_FLAGS)
    is_spaced = text.str.fullmatch(r"[-(]?\d{1,3}([ '’]\d{3})+([.,]\d+)?[-)]?")
    text = text.mask(is_spaced, text.str.replace(r"[ '’]", "", regex=True))
    # Accounts write -5 as (5) or as 5-.
    text = text.str.replace(r"^\(([\d.,]+)\)$", r"-\1", regex=True)
    return text.str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)


def _drop_thousands_marks(text: pd.Series, decimal: str, distinct: _DistinctCells) -> pd.Series:
    """The user named the decimal mark, so the other mark may only part thousands."""
    mark = _OTHER_MARK[decimal]
    text = text.str.replace(rf"(\d)[{mark}](?=\d{{3}}(\D|$))", r"\1", regex=True)
    distinct.refuse(text.str.contains(mark, regex=False), f"does not fit the decimal mark {decimal!r}")
    return text


def _drop_evident_thousands_marks(text: pd.Series, distinct: _DistinctCells) -> pd.Series:
    """One number such as 1,234.50 shows what the comma means in all the others, such as 1,250."""
    is_grouped = {mark: _are_surely_grouped(text, mark) for mark in ",."}
    evident_marks = [mark for mark in ",." if is_grouped[mark].any()]
    if len(evident_marks) != 1:
        problem = "may hold a decimal or a thousands mark. Name the decimal one with decimal= (--decimal)"
        distinct.refuse(_are_ambiguous(text), problem)
    for mark in evident_marks:
        has_mark = is_grouped[mark] | _may_be_grouped(text, mark)
        text = text.mask(has_mark, text.str.replace(mark, "", regex=False))
    return text


def _are_surely_grouped(text: pd.Series, mark: str) -> pd.Series:
    """A mark surely parts thousands where it comes twice, or before the other mark."""
    group = rf"(?:[{mark}]\d{{2,3}})"  # India has groups of two
    last_group = rf"[{mark}]\d{{3}}"
    before_other_mark = rf"{group}*{last_group}[{_OTHER_MARK[mark]}]\d+"
    twice = rf"{group}+{last_group}"
    return text.str.fullmatch(rf"-?\d{{1,3}}(?:{before_other_mark}|{twice})")


def _may_be_grouped(text: pd.Series, mark: str) -> pd.Series:
    """Such a number has the mark once, before three digits, as 1,250 has."""
    return text.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}")


def _are_ambiguous(text: pd.Series) -> pd.Series:
    """1,250 always reads two ways. So does 1.250, if it stands among numbers with no point."""
    with_comma = _may_be_grouped(text, ",")
    with_point = _may_be_grouped(text, ".")
    has_point = text.str.contains(".", regex=False)
    if has_point.equals(with_point) and not has_point.all():
        return with_comma | with_point
    return with_comma


def _as_float32(numbers: np.ndarray) -> np.ndarray:
    """A huge number stays finite, so that its error can say that it is past the limit."""
    bounded = numbers.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).astype(np.float32)
    bounded[np.isinf(numbers)] = np.nan
    return bounded
