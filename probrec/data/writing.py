"""Tables to a file, a chunk at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from probrec.data.files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from probrec.data.ids import FORMULA
from probrec.errors import InputError
from probrec.files import FilePath, replacing


def write(table: pd.DataFrame | Iterable[pd.DataFrame], path: FilePath) -> None:
    """Write a frame, or chunks with equal columns, as one file: Parquet if its name says so, or else CSV.

    The file appears whole or not at all. In CSV, no text can become a spreadsheet's formula.
    """
    suffix, chunks = Path(path).suffix.lower(), [table] if isinstance(table, pd.DataFrame) else table
    if suffix in (*WORKBOOK_SUFFIXES, ".xls", ".gz", ".zip"):
        raise InputError(f"Cannot write a {suffix} file. Name it .csv, .tsv or .parquet.")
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


def write_csv(chunks: Iterable[pd.DataFrame], stream: BinaryIO, separator: str = ",") -> None:
    for number, chunk in enumerate(chunks):
        text = chunk.select_dtypes(exclude=["number", "datetime", "datetimetz"])
        guarded = chunk.assign(**{name: _guard_formulas(text[name].astype(str)) for name in text})
        header = number == 0 and _guard_formulas(pd.Series(chunk.columns, dtype=str)).tolist()
        stream.write(guarded.to_csv(index=False, header=header, sep=separator, lineterminator="\n").encode())


def _guard_formulas(cells: pd.Series) -> pd.Series:
    risky = cells.str.match(FORMULA) & ~cells.str.fullmatch(r"-\d+(\.\d+)?")
    return cells.mask(risky, "'" + cells) if risky.any() else cells
