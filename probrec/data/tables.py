"""Columns by role from a file or a data frame, and tables back to a file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from probrec.data import delimited
from probrec.data.columns import ID_ROLES, Wanted, locate
from probrec.errors import InputError
from probrec.files import FilePath, replacing

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@\t\r]"
_PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class Table:
    """Columns named by role, indexed by row number from 1, with None for a blank id."""

    frame: pd.DataFrame
    names: dict[str, Any]  # each role's header or, with none, its position

    def group(self, option: str) -> pd.DataFrame:
        """The columns of an option that takes several, under their own names."""
        roles = [role for role in self.frame if role.split()[0] == option]
        return pd.DataFrame({self.names[role]: self.frame[role] for role in roles})


def load_table(source: Any, wanted: Wanted, encoding: str | None = None) -> Table:
    """From a path, the bytes of a text file, or a pandas, polars or Arrow table."""
    if isinstance(source, str | PathLike):
        source = _open(Path(source))
    if isinstance(source, bytes):
        frame, names = delimited.parse(delimited.decode(source, encoding), wanted)
        frame = frame.assign(**{role: _tidy_ids(frame[role]) for role in ID_ROLES if role in frame})
    elif isinstance(source, pd.DataFrame):
        positions = locate(list(source.columns), wanted)
        names = {role: source.columns[at] for role, at in positions.items()}
        frame = pd.DataFrame({role: source.iloc[:, at].array for role, at in positions.items()})
    elif hasattr(source, "__arrow_c_stream__"):
        arrow = pa.table(source)
        positions = locate(arrow.column_names, wanted)
        names = {role: arrow.column_names[at] for role, at in positions.items()}
        picked = pa.table({role: arrow.column(at) for role, at in positions.items()})
        frame = picked.to_pandas(integer_object_nulls=True)  # floats would round long ids
    else:
        raise InputError(f"Expected a file's path or a data frame, not {type(source).__name__}.")
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    blank = pd.DataFrame({role: _is_blank(frame[role]) for role in frame})
    frame = frame.mask(blank) if blank.any(axis=None) else frame
    return Table(frame[~blank.all(axis=1)], names)


def read_ids(path: FilePath, role: str, encoding: str | None = None) -> pd.Series:
    """A plain list of ids, one a line, or the column of a table that is named after the role."""
    source = _open(Path(path))
    if isinstance(source, bytes):
        text = delimited.decode(source, encoding)
        if not re.search(rf"(?im)(^|[,;|\t])\W*{role}([ _]?id)?\W*($|[,;|\t])", text[:10_000]):
            return _tidy_ids(pd.Series([line for line in text.splitlines() if line.strip()], dtype=str))
    return load_table(source, {role: None}, encoding).frame[role]


def _open(path: Path) -> bytes | pa.Table:
    raw = path.read_bytes()
    try:
        if raw.startswith(b"PAR1") or path.suffix.lower() in _PARQUET_SUFFIXES:
            return pq.read_table(pa.py_buffer(raw))
        return pa.input_stream(path).read() if path.suffix in (".gz", ".bz2", ".zst") else raw
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _is_blank(column: pd.Series) -> pd.Series:
    return column.isna() | column.eq("") if column.dtype.kind in "OU" else column.isna()


def _tidy_ids(column: pd.Series) -> pd.Series:
    """Undo what saving did to ids: padding, our guard against formulas, and a data frame's 17850.0."""
    codes, ids = pd.factorize(column)
    if (broken := ids.str.strip().str.contains("\n")).any():
        raise InputError(f"The id {ids[broken][0][:60]!r} runs over several lines. Look for a stray quote.")
    ids = ids.str.strip().str.replace(f"^'({_FORMULA})", r"\1", regex=True)
    if ids.str.fullmatch(r"(-?\d+\.0)?").all():
        ids = ids.str.removesuffix(".0")
    return pd.Series(pd.Categorical(ids).take(codes), index=column.index)


def write_table(chunks: Iterable[pd.DataFrame], path: FilePath) -> None:
    """Write chunks with equal columns as one file: Parquet if its name says so, or else CSV."""
    suffix = Path(path).suffix.lower()
    with replacing(path) as stream:
        if suffix in _PARQUET_SUFFIXES:
            tables = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
            first = next(tables)
            with pq.ParquetWriter(stream, first.schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
        else:
            write_csv(chunks, stream, "\t" if suffix == ".tsv" else ",")


def write_csv(chunks: Iterable[pd.DataFrame], stream: BinaryIO, separator: str = ",") -> None:
    for number, chunk in enumerate(chunks):
        text = chunk.select_dtypes(exclude=["number", "datetime", "datetimetz"])
        guarded = chunk.assign(**{name: _guard_formulas(text[name].astype(str)) for name in text})
        stream.write(
            guarded.to_csv(index=False, header=number == 0, sep=separator, lineterminator="\n").encode()
        )


def _guard_formulas(cells: pd.Series) -> pd.Series:
    risky = cells.str.match(_FORMULA) & ~cells.str.fullmatch(r"-\d+(\.\d+)?")
    return cells.mask(risky, "'" + cells)
