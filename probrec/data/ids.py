"""Columns of ids from text: finding the distinct ones fast, and undoing what saving did to them."""

from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.errors import InputError

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"
_POWERS = 10 ** np.arange(18)


def distinct(cells: pa.ChunkedArray) -> pd.Categorical:
    """Categories in order of first appearance. Digits are hashed as numbers, which is much faster."""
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
    if ids.str.isdigit().all():
        return cells
    if is_saved_text:
        ids = ids.str.strip()
        if (broken := ids.str.contains("\n", regex=False)).any():
            raise InputError(
                f"The id {ids[broken][0][:60]!r} runs over several lines. Look for a stray quote."
            )
        if (rounded := ids.str.fullmatch(r"\d[.,]\d+[Ee]\+\d\d")).any():
            raise InputError(
                f"A spreadsheet has rounded the id {ids[rounded][0]!r}. Export its column as text."
            )
        ids = ids.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    if not ids.str.fullmatch(r"-?\d+\.([1-9]|\d\d+)").any():  # among 1.5 and 2.25, 1.0 is meant
        ids = without_point(ids)
    if ids.equals(cells.categories) and not (ids == "").any():
        return cells
    merged, ids = pd.factorize(ids.where(ids != ""))
    return _categorical(np.append(merged, -1)[cells.codes], ids)


def without_point(ids: pd.Index) -> pd.Index:
    return ids.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True) if ids.str.endswith(".0").any() else ids


def _categorical(codes: np.ndarray, ids: pd.Index) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, ids, validate=False)


def in_order(column: pd.Series) -> pd.Categorical:
    codes, found = pd.factorize(column)
    return _categorical(codes, found.astype(str))


def as_text(column: pd.Series) -> pd.Categorical:
    codes, found = pd.factorize(column)
    merged, text = pd.factorize(pd.Index([str(one) for one in found], dtype=str))
    return tidy(_categorical(np.append(merged, -1)[codes], text))
