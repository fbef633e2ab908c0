"""Columns of ids from text: finding the distinct ones fast, and undoing what saving did to them."""

from decimal import Decimal
from itertools import takewhile
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.errors import InputError

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"
# What databases, spreadsheets and data frames write for no value. In quotes, these are text.
BLANKS = ("", "NULL", "null", "\\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan")
_ROUNDED = r"-?\d([.,]\d+)?[Ee]\+\d+"
_GROUPED = r"[0-9]*|[1-9][0-9]{0,2}([, \xa0][0-9]{3})+"  # as a spreadsheet may show a whole number
_POWERS = 10 ** np.arange(18)


def distinct(cells: pa.ChunkedArray) -> pd.Categorical:
    """Categories in order of first appearance. Digits are hashed as numbers, which is much faster."""
    if cells.null_count:
        present = distinct(cells.drop_null())
        codes = np.full(len(cells), -1, present.codes.dtype)
        codes[cells.is_valid().to_numpy()] = present.codes
        return _categorical(codes, present.categories)
    keys = list(takewhile(lambda key: key is not None, map(_as_numbers, cells.chunks)))
    if len(keys) == cells.num_chunks and len(cells):
        codes, numbers = _factorize(keys)
        found = pc.utf8_slice_codeunits(pa.array(numbers).cast(pa.large_string()), 1)
    else:
        chunks = cells.dictionary_encode().chunks or [pa.array([], cells.type).dictionary_encode()]
        codes, found = np.concatenate([chunk.indices for chunk in chunks]), chunks[-1].dictionary
    return _categorical(codes, pd.Index(found.to_pandas(), dtype=str))


def _factorize(chunks: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """As pandas does, but by a plain table where that is small."""
    size, rows = 1 + max(chunk.max(initial=0) for chunk in chunks), sum(map(len, chunks))
    if size > 4 * rows:
        return pd.factorize(np.concatenate(chunks))
    table, codes, found, start, count = np.full(size, -1, np.int32), np.empty(rows, np.int32), [], 0, 0
    for chunk in chunks:
        part = table.take(chunk, out=codes[start : (start := start + len(chunk))], mode="clip")
        is_new = np.flatnonzero(part < 0)
        order, new = pd.factorize(chunk[is_new])
        table[new], part[is_new] = np.arange(count, count + len(new)), count + order
        found.append(new)
        count += len(new)
    return codes, np.concatenate(found)


def _as_numbers(cells: pa.LargeStringArray) -> np.ndarray | None:
    """Each behind a 1, as 007 is not 7. None unless all are digits."""
    ends = np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)
    letters, lengths = np.frombuffer(cells.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]], np.diff(ends)
    if len(cells) and not (
        0 < lengths.min() <= lengths.max() < len(_POWERS)
        and ord("0") <= letters.min() <= letters.max() <= ord("9")
    ):
        return None
    return _POWERS.take(lengths) + cells.cast(pa.int64()).to_numpy()


def tidy(cells: pd.Categorical, is_saved_text: bool = True) -> pd.Categorical:
    """Without padding, our guard against formulas, or a data frame's .0; a blank becomes missing."""
    ids = cells.categories
    if ids.str.isdigit().all() or ids.str.fullmatch("[0-9A-Za-z][0-9A-Za-z_-]*").all():
        return cells
    if is_saved_text:
        bare = ids.str.strip().str.strip("\0\u200b")
        ids = bare.where((bare == ids) | ~bare.isin(BLANKS), "")  # the parser knows a blank only unpadded
        if ids.str.fullmatch(_GROUPED).all():
            ids = ids.str.replace(r"\D", "", regex=True)
        if (broken := ids.str.contains("\n", regex=False)).any():
            raise InputError(
                f"The id {ids[broken][0][:60]!r} runs over several lines. Look for a stray quote."
            )
        ids = ids.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    ids = composed(ids)
    if not ids.str.fullmatch(r"-?\d+\.\d*[1-9]\d*").any():
        ids = without_point(ids)  # but among 1.5 and 2.25, 1.0 is meant
    if ids.equals(cells.categories) and not (ids == "").any():
        return cells
    merged, ids = pd.factorize(ids.where(ids != ""))
    return _categorical(np.append(merged, -1)[cells.codes], ids)


def without_point(ids: pd.Index) -> pd.Index:
    return (
        ids.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True) if ids.str.endswith((".0", "00")).any() else ids
    )


def composed(ids: pd.Index) -> pd.Index:
    """An accent is one character with its letter, as most systems write it."""
    return ids if ids.str.isascii().all() else ids.str.normalize("NFC")


def are_rounded(column: pd.Series) -> np.ndarray:
    """By row, whether a spreadsheet or a float has cut the id's last digits."""
    if column.dtype == "category" and (ids := column.cat.categories).str.contains("+", regex=False).any():
        return np.append(ids.str.fullmatch(_ROUNDED), False)[column.cat.codes]
    return np.zeros(len(column), bool)


def _categorical(codes: np.ndarray, ids: pd.Index) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, ids, validate=False)


def joined(columns: list[pd.Categorical]) -> pd.Categorical:
    """As `union_categoricals`, which takes many times as long for many files."""
    found = distinct(pa.chunked_array([pa.array(column.categories, pa.large_string()) for column in columns]))
    places = np.split(found.codes, np.cumsum([len(column.categories) for column in columns[:-1]]))
    codes = [
        np.append(own, own.dtype.type(-1))[column.codes] for own, column in zip(places, columns, strict=True)
    ]
    return _categorical(np.concatenate(codes), found.categories)


def in_order(column: pd.Series) -> pd.Categorical:
    codes, found = pd.factorize(column)
    return _categorical(codes, found.astype(str))


def from_frame(column: pd.Series) -> pd.Series | pd.Categorical | pd.arrays.IntegerArray:
    """Whole numbers stay numbers, and all else becomes text."""
    if column.dtype.kind == "i":
        return column
    if isinstance(column.dtype, pd.StringDtype):
        return tidy(in_order(column), is_saved_text=False)
    try:
        codes, found = pd.factorize(column)
    except (TypeError, pa.ArrowException):
        raise InputError(f"The {column.name} column holds lists. Give each id a row of its own.") from None
    values = np.asarray(found)
    exact_below = 2 ** (np.finfo(values.dtype).nmant + 1) if values.dtype.kind == "f" else 2**53
    plain = [_plain(value, exact_below) for value in values.tolist()]
    if all(type(value) is int for value in plain):
        return pd.array(plain, "Int64").take(codes, allow_fill=True)
    return _as_text(codes, plain, is_saved_text=False)


def as_text(column: pd.Series) -> pd.Categorical:
    """From cells of any type, as a workbook has them. It keeps 15 digits of a number."""
    codes, found = pd.factorize(column)
    exact_below = np.inf if column.dtype.kind == "i" else 10**15
    plain = [
        _plain(float(x) if type(x) is int and x >= exact_below else x, exact_below) for x in found.tolist()
    ]
    return _as_text(codes, plain, is_saved_text=True)


def _as_text(codes: np.ndarray, values: list[int | str], is_saved_text: bool) -> pd.Categorical:
    merged, text = pd.factorize(pd.Index(list(map(str, values)), dtype=str))
    return tidy(_categorical(np.append(merged, -1)[codes], text), is_saved_text)


def _plain(value: object, exact_below: float) -> int | str:
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        if text.isprintable() and "\ufffd" not in text:
            return text
        return str(UUID(bytes=value)) if len(value) == 16 else value.hex()
    if isinstance(value, float) and abs(value) >= exact_below:
        return np.format_float_scientific(value, trim="-")
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | np.integer):
        return str(value)
    if value == (whole := int(value)):
        return whole if abs(whole) < 2**63 else str(whole)
    return f"{value:f}".rstrip("0") if isinstance(value, Decimal) else str(value)
