"""Columns of text as categoricals, found faster than pandas finds them. A missing cell's code is −1."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_MAX_DIGITS = 17  # With one digit more, a number still fits in int64.
_POWERS_OF_TEN = 10 ** np.arange(_MAX_DIGITS + 1)
_MAX_TABLE_ENTRIES_PER_ROW = 4


def from_codes(codes: np.ndarray, categories: pd.Index) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, categories, validate=False)


def recoded(codes: np.ndarray, new_of_old: np.ndarray, categories: pd.Index) -> pd.Categorical:
    """Each code replaced by its entry in `new_of_old`. A missing cell stays missing."""
    return from_codes(_translated(codes, new_of_old), categories)


def in_order(column: pd.Series) -> pd.Categorical:
    """The values that occur, as text, in order of first appearance."""
    codes, values = pd.factorize(column)
    return from_codes(codes, values.astype(str))


def distinct(cells: pa.ChunkedArray) -> pd.Categorical:
    """As `in_order`, for Arrow's text. Digits are hashed as numbers, which is much faster."""
    if cells.null_count:
        present = distinct(cells.drop_null())
        codes = np.full(len(cells), -1, present.codes.dtype)
        codes[cells.is_valid().to_numpy()] = present.codes
        return from_codes(codes, present.categories)

    if len(cells) and all(_is_all_digits(chunk) for chunk in cells.chunks):
        codes, keys = _factorize_integers([_numeric_keys(chunk) for chunk in cells.chunks])
        marked_digits = pa.array(keys).cast(pa.large_string())
        values = pc.utf8_slice_codeunits(marked_digits, 1)
    else:
        chunks = cells.dictionary_encode().chunks or [pa.array([], cells.type).dictionary_encode()]
        codes = np.concatenate([chunk.indices for chunk in chunks])
        values = chunks[-1].dictionary
    return from_codes(codes, pd.Index(values.to_pandas(), dtype=str))


def joined(columns: list[pd.Categorical]) -> pd.Categorical:
    """As `union_categoricals`, which takes many times as long for many files."""
    categories = [pa.array(column.categories, pa.large_string()) for column in columns]
    union = distinct(pa.chunked_array(categories))
    ends = np.cumsum([len(own) for own in categories])
    translations = np.split(union.codes, ends[:-1])
    codes = [_translated(column.codes, new) for column, new in zip(columns, translations, strict=True)]
    return from_codes(np.concatenate(codes), union.categories)


def _translated(codes: np.ndarray, new_of_old: np.ndarray) -> np.ndarray:
    missing = new_of_old.dtype.type(-1)
    return np.append(new_of_old, missing)[codes]


def _offsets(cells: pa.LargeStringArray) -> np.ndarray:
    """Where each cell starts in the buffer of bytes, and where the last one ends."""
    _, offsets, _ = cells.buffers()
    return np.frombuffer(offsets, np.int64, count=len(cells) + 1, offset=8 * cells.offset)


def _is_all_digits(cells: pa.LargeStringArray) -> bool:
    """It reads Arrow's buffers, which is faster than any of its tests of text."""
    if not len(cells):
        return True
    offsets = _offsets(cells)
    lengths = np.diff(offsets)
    if lengths.min() == 0 or lengths.max() > _MAX_DIGITS:
        return False
    _, _, data = cells.buffers()
    characters = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]
    return ord("0") <= characters.min() and characters.max() <= ord("9")


def _numeric_keys(digits: pa.LargeStringArray) -> np.ndarray:
    """Each cell as a number with a 1 before its digits, since 007 is not 7."""
    lengths = np.diff(_offsets(digits))
    return _POWERS_OF_TEN.take(lengths) + digits.cast(pa.int64()).to_numpy()


def _factorize_integers(chunks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """As `pd.factorize`, but by a plain lookup table where that is small."""
    n_rows = sum(len(chunk) for chunk in chunks)
    table_size = 1 + max(chunk.max(initial=0) for chunk in chunks)
    if table_size > _MAX_TABLE_ENTRIES_PER_ROW * n_rows:
        return pd.factorize(np.concatenate(chunks))

    code_of_key = np.full(table_size, -1, np.int32)
    codes = np.empty(n_rows, np.int32)
    keys = []
    n_keys = 0
    start = 0
    for chunk in chunks:
        chunk_codes = codes[start : start + len(chunk)]
        code_of_key.take(chunk, out=chunk_codes, mode="clip")  # The default mode would copy.
        unseen = np.flatnonzero(chunk_codes < 0)
        new_codes, new_keys = pd.factorize(chunk[unseen])
        chunk_codes[unseen] = n_keys + new_codes
        code_of_key[new_keys] = np.arange(n_keys, n_keys + len(new_keys))
        keys.append(new_keys)
        n_keys += len(new_keys)
        start += len(chunk)
    return codes, np.concatenate(keys)
