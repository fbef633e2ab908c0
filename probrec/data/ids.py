"""The spelling of ids: undoing what spreadsheets, data frames and saving did to them."""

from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from probrec.data import categoricals
from probrec.errors import InputError

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"
# What databases, spreadsheets and data frames write for no value. In quotes, these are text.
BLANKS = ("", "NULL", "null", "\\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan")
_PLAIN = "[0-9A-Za-z][0-9A-Za-z_-]*"
_SCIENTIFIC = r"-?\d([.,]\d+)?[Ee]\+\d+"
_GROUPED = r"[0-9]*|[1-9][0-9]{0,2}([, \xa0][0-9]{3})+"  # as a spreadsheet may show a whole number
_FRACTION = r"-?\d+\.\d*[1-9]\d*"
_WORKBOOK_DIGITS = 15
_UUID_BYTES = 16


def tidy(cells: pd.Categorical, is_saved_text: bool = True) -> pd.Categorical:
    """Without padding, our guard against formulas, or a data frame's .0; a blank becomes missing."""
    ids = cells.categories
    if ids.str.isdigit().all() or ids.str.fullmatch(_PLAIN).all():
        return cells
    if is_saved_text:
        ids = _without_marks_of_saving(ids)
    ids = composed(ids)
    if not ids.str.fullmatch(_FRACTION).any():  # Among 1.5 and 2.25, 1.0 is meant.
        ids = without_point(ids)
    is_blank = ids == ""
    if ids.equals(cells.categories) and not is_blank.any():
        return cells
    new_of_old, merged_ids = pd.factorize(ids.where(~is_blank))
    return categoricals.recoded(cells.codes, new_of_old, merged_ids)


def without_point(ids: pd.Index) -> pd.Index:
    """17.0 becomes 17."""
    if not ids.str.endswith((".0", "00")).any():  # This test is much faster than the pattern.
        return ids
    return ids.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)


def composed(ids: pd.Index) -> pd.Index:
    """An accent becomes one character with its letter, as most systems write it."""
    return ids if ids.str.isascii().all() else ids.str.normalize("NFC")


def are_rounded(column: pd.Series) -> np.ndarray:
    """By row, whether a spreadsheet or a float has cut the id's last digits."""
    if column.dtype != "category" or not column.cat.categories.str.contains("+", regex=False).any():
        return np.zeros(len(column), bool)
    is_rounded = column.cat.categories.str.fullmatch(_SCIENTIFIC)
    is_rounded = np.append(is_rounded, False)  # This one is for the missing cells, whose code is −1.
    return is_rounded[column.cat.codes]


def from_frame(column: pd.Series) -> pd.Series | pd.Categorical | pd.arrays.IntegerArray:
    """Ids from a data frame's column. Whole numbers stay numbers, and all else becomes text."""
    if column.dtype.kind == "i":
        return column
    if isinstance(column.dtype, pd.StringDtype):
        return tidy(categoricals.in_order(column), is_saved_text=False)
    try:
        codes, values = pd.factorize(column)
    except (TypeError, pa.ArrowException):
        raise InputError(f"The {column.name} column holds lists. Give each id a row of its own.") from None
    values = np.asarray(values)
    float_info = np.finfo(values.dtype) if values.dtype.kind == "f" else np.finfo(np.float64)
    exact_below = 2 ** (float_info.nmant + 1)
    ids = [_as_id(value, exact_below) for value in values.tolist()]
    if all(type(raw_id) is int for raw_id in ids):
        return pd.array(ids, "Int64").take(codes, allow_fill=True)
    return tidy(_spelled(codes, ids), is_saved_text=False)


def as_text(column: pd.Series) -> pd.Categorical:
    """Ids from cells of any type, as a workbook has them. A workbook keeps only 15 digits of a number."""
    codes, values = pd.factorize(column)
    exact_below = np.inf if column.dtype.kind == "i" else 10**_WORKBOOK_DIGITS
    ids = []
    for value in values.tolist():
        if type(value) is int and value >= exact_below:
            value = float(value)
        ids.append(_as_id(value, exact_below))
    return tidy(_spelled(codes, ids))


def _without_marks_of_saving(ids: pd.Index) -> pd.Index:
    """Without padding, separators of thousands, or the apostrophe that guards against a formula."""
    unpadded = ids.str.strip().str.strip("\0\u200b")
    # The parser knows a blank only unpadded. An unpadded one that it left was in quotes, and is text.
    is_padded_blank = (unpadded != ids) & unpadded.isin(BLANKS)
    ids = unpadded.where(~is_padded_blank, "")
    if ids.str.fullmatch(_GROUPED).all():
        ids = ids.str.replace(r"\D", "", regex=True)
    broken = ids[ids.str.contains("\n", regex=False)]
    if len(broken):
        raise InputError(f"The id {broken[0][:60]!r} runs over several lines. Look for a stray quote.")
    return ids.str.replace(f"^'({FORMULA})", r"\1", regex=True)


def _spelled(codes: np.ndarray, ids: list[int | str]) -> pd.Categorical:
    """The ids as text, in which 7 and "7" are one."""
    text = pd.Index([str(raw_id) for raw_id in ids], dtype=str)
    new_of_old, categories = pd.factorize(text)
    return categoricals.recoded(codes, new_of_old, categories)


def _as_id(value: object, exact_below: float) -> int | str:
    """A float too large to be exact is written in scientific form, by which `are_rounded` knows it."""
    if isinstance(value, bytes):
        return _bytes_as_text(value)
    if isinstance(value, float) and abs(value) >= exact_below:
        return np.format_float_scientific(value, trim="-")
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | np.integer):
        return str(value)
    whole = int(value)
    if value == whole:
        return whole if abs(whole) < 2**63 else str(whole)
    if isinstance(value, Decimal):
        return f"{value:f}".rstrip("0")
    return str(value)


def _bytes_as_text(value: bytes) -> str:
    text = value.decode(errors="replace")
    if text.isprintable() and "\ufffd" not in text:
        return text
    if len(value) == _UUID_BYTES:
        return str(UUID(bytes=value))
    return value.hex()
