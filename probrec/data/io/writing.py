"""Writing a table to a file, a chunk at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from probrec.data.ids import BLANKS, FORMULA
from probrec.data.io import suffixes
from probrec.errors import InputError
from probrec.files import FilePath, replacing

_WORDS_FOR_BLANK = [blank for blank in BLANKS if blank]


def write(table: pd.DataFrame | Iterable[pd.DataFrame], path: FilePath) -> None:
    """Write a frame, or chunks with equal columns, as one file: Parquet if its name says so, or else CSV.

    The file appears whole or not at all. In CSV, no text can become a spreadsheet's formula.
    """
    check_format(path)
    suffix = Path(path).suffix.lower()
    chunks = [table] if isinstance(table, pd.DataFrame) else table
    with replacing(path) as stream:
        if suffix in suffixes.PARQUET:
            _write_parquet(chunks, stream)
        else:
            write_csv(chunks, stream, "\t" if suffix == ".tsv" else ",")


def check_format(path: FilePath) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in suffixes.UNWRITABLE:
        raise InputError(f"Cannot write a {suffix} file. Name it .csv, .tsv or .parquet.")


def _write_parquet(chunks: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    tables = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
    first = next(tables)
    with pq.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        for later in tables:
            writer.write_table(later)


def write_csv(chunks: Iterable[pd.DataFrame], stream: BinaryIO, separator: str = ",") -> None:
    """No library's writer quotes just the text that would read as blank, or that holds a lone CR."""
    for number, chunk in enumerate(chunks):
        if number == 0:
            header = _as_cells(pd.Series(chunk.columns, dtype=str), separator)
            stream.write(f"{separator.join(header)}\n".encode())
        stream.write(_as_lines(chunk, separator).encode())


def _as_lines(chunk: pd.DataFrame, separator: str) -> str:
    columns = [_as_cells(column, separator) for _, column in chunk.reset_index(drop=True).items()]
    lines = columns[0]
    for cells in columns[1:]:
        lines = lines + separator + cells
    return (lines + "\n").str.cat()


def _as_cells(column: pd.Series, separator: str) -> pd.Series:
    cells = column.astype(str)
    is_text = column.dtype.kind not in "iufbM"  # numbers, flags and dates need no care
    if is_text:
        cells = _defuse_formulas(cells)
        cells = _quote_where_needed(cells, separator)
    return cells.fillna("")


def _defuse_formulas(cells: pd.Series) -> pd.Series:
    """A spreadsheet takes a cell that begins with an apostrophe for text. A negative number needs none."""
    is_formula = cells.str.match(FORMULA) & ~cells.str.fullmatch(r"-\d+(\.\d+)?")
    return cells.mask(is_formula, "'" + cells)


def _quote_where_needed(cells: pd.Series, separator: str) -> pd.Series:
    needs_quotes = cells.str.contains(f'[{separator}"\r\n]') | cells.isin(_WORDS_FOR_BLANK)
    return cells.mask(needs_quotes, '"' + cells.str.replace('"', '""') + '"')
