"""Tables to a file, a chunk at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from probrec.data.ids import BLANKS, FORMULA
from probrec.data.io.files import ARROW_SUFFIXES, CODECS, JSON_SUFFIXES, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from probrec.errors import InputError
from probrec.files import FilePath, replacing

_OTHER_FORMATS = (
    *(*WORKBOOK_SUFFIXES, *ARROW_SUFFIXES, *JSON_SUFFIXES, *CODECS),
    *(
        ".xls",
        ".xlsb",
        ".ods",
        ".zip",
        ".7z",
        ".tar",
        ".tgz",
        ".lz4",
        ".zstd",
        ".gzip",
        ".br",
        ".ipc",
        ".orc",
    ),
    *(".avro", ".h5", ".hdf5", ".pkl", ".pickle", ".npy", ".npz", ".db", ".sqlite", ".sql", ".html", ".htm"),
    *(".xml", ".yaml", ".yml", ".md", ".pdf"),
)


def write(table: pd.DataFrame | Iterable[pd.DataFrame], path: FilePath) -> None:
    """Write a frame, or chunks with equal columns, as one file: Parquet if its name says so, or else CSV.

    The file appears whole or not at all. In CSV, no text can become a spreadsheet's formula.
    """
    check_format(path)
    suffix, chunks = Path(path).suffix.lower(), [table] if isinstance(table, pd.DataFrame) else table
    with replacing(path) as stream:
        if suffix in PARQUET_SUFFIXES:
            tables = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
            first = next(tables)
            with pq.ParquetWriter(stream, first.schema) as writer:
                writer.write_table(first)
                for later in tables:
                    writer.write_table(later)
        else:
            write_csv(chunks, stream, "\t" if suffix == ".tsv" else ",")


def check_format(path: FilePath) -> None:
    if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"Cannot write a {suffix} file. Name it .csv, .tsv or .parquet.")


def write_csv(chunks: Iterable[pd.DataFrame], stream: BinaryIO, separator: str = ",") -> None:
    """No library's writer quotes just the text that would read as blank, or that holds a lone CR."""
    for number, chunk in enumerate(chunks):
        if number == 0:
            header = _as_cells(pd.Series(chunk.columns, dtype=str), separator)
            stream.write(f"{separator.join(header)}\n".encode())
        lines, *others = (_as_cells(column, separator) for _, column in chunk.reset_index(drop=True).items())
        for cells in others:
            lines = lines + separator + cells
        stream.write((lines + "\n").str.cat().encode())


def _as_cells(column: pd.Series, separator: str) -> pd.Series:
    cells = column.astype(str)
    if column.dtype.kind not in "iufbM":
        is_risky = cells.str.match(FORMULA) & ~cells.str.fullmatch(r"-\d+(\.\d+)?")
        cells = cells.mask(is_risky, "'" + cells)
        needs_quotes = cells.str.contains(f'[{separator}"\r\n]') | cells.isin(list(filter(None, BLANKS)))
        cells = cells.mask(needs_quotes, '"' + cells.str.replace('"', '""') + '"')
    return cells.fillna("")
