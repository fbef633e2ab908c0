"""Columns by role, from files or a data frame."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.types import union_categoricals

from probrec.data import delimited, files, ids
from probrec.data.columns import ID_ROLES, Wanted, locate, names_ids
from probrec.errors import InputError, optional
from probrec.files import FilePath

Columns = tuple[pd.DataFrame, dict[str, Any]]


@dataclass(frozen=True)
class Table:
    """Columns named by role, indexed by row number from 1, with None for a blank id.

    A categorical column of ids has them as text, all used, in order of first appearance.
    """

    frame: pd.DataFrame
    names: dict[str, Any]  # each role's header or, with none, its position
    starts: dict[str, int] = field(default_factory=dict)  # by file: the rows before it

    def group(self, option: str) -> pd.DataFrame:
        """The columns of an option that takes several, under their own names."""
        roles = [role for role in self.frame if role.split()[0] == option]
        return pd.DataFrame({self.names[role]: self.frame[role] for role in roles})

    def place(self, row: int) -> str:
        name, start = [
            ("", 0),
            *((f"{name}: ", start) for name, start in self.starts.items() if start < row),
        ][-1]
        return f"{name}Row {row - start:,}"


def load_table(source: Any, wanted: Wanted, encoding: str | None = None) -> Table:
    """From files, the bytes of a text file, or a pandas, polars or Arrow table."""
    starts: dict[str, int] = {}
    if files.names_files(source):
        parts = {
            name: part
            for path, raw in files.contents(source)
            for name, part in _tables(path, raw, wanted, encoding)
        }
        frame, names = _joined(parts)
        starts = dict(
            zip(parts, np.cumsum([0, *(len(part[0]) for part in parts.values())]).tolist(), strict=False)
        )
    else:
        frame, names = _columns(source, wanted, encoding)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    blank = {role: _is_blank(frame[role]) for role in frame}
    frame = frame.assign(**{role: frame[role].mask(rows) for role, rows in blank.items() if rows.any()})
    is_empty = np.logical_and.reduce(list(blank.values()))
    return Table(frame[~is_empty] if is_empty.any() else frame, names, starts)


def read_ids(path: FilePath, role: str, encoding: str | None = None) -> pd.Series:
    """A plain list of ids, one a line, or the column of a table that is named after the role."""
    name, raw = next(files.contents(path))
    if not _is_parquet(name, raw) and name.suffix.lower() not in files.WORKBOOK_SUFFIXES:
        text = str(delimited.as_utf8(raw, encoding), "utf-8")
        if not re.search(rf"(?im)(^|[,;|\t])\W*{role}([ _]?id)?\W*($|[,;|\t])", text[:10_000]):
            return pd.Series(ids.tidy(pd.Categorical(pd.Series(text.splitlines(), dtype=str)))).dropna()
    return load_table(path, {role: None}, encoding).frame[role]


@contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _is_parquet(path: PurePath, raw: files.Raw) -> bool:
    return raw[:4] == b"PAR1" or path.suffix.lower() in files.PARQUET_SUFFIXES


def _tables(
    path: PurePath, raw: files.Raw, wanted: Wanted, encoding: str | None
) -> list[tuple[str, Columns]]:
    with naming(path):
        try:
            if path.suffix.lower() in files.WORKBOOK_SUFFIXES:
                return [(f"{path}, sheet {name}", columns) for name, columns in _sheets(raw, wanted)]
            if path.suffix.lower() in (".xls", ".ods"):
                raise InputError("Save this workbook as .xlsx or .csv.")
            source = pq.read_table(pa.py_buffer(raw)) if _is_parquet(path, raw) else raw
            return [(str(path), _columns(source, wanted, encoding))]
        except (pa.ArrowException, BadZipFile, OSError) as error:
            raise InputError(f"The file is damaged: {error}") from None


def _sheets(raw: files.Raw, wanted: Wanted) -> list[tuple[str, Columns]]:
    """Those with a row that names the id columns."""
    optional("openpyxl", "excel")
    sheets, found = (
        pd.read_excel(io.BytesIO(raw), None, header=None, dtype=object, na_filter=False, engine="openpyxl"),
        [],
    )
    for name, cells in sheets.items():
        top = cells[: delimited.TOP_LINES].to_numpy().tolist()
        if (at := next((at for at, row in enumerate(top) if names_ids(row, wanted)), None)) is not None:
            rows = cells[at + 1 :].set_axis(top[at], axis=1)
            rows = rows[(rows.to_numpy() != np.array(top[at], object)).any(axis=1)]
            frame, names = _columns(rows.mask(rows == "").infer_objects(), wanted, None)
            found.append(
                (name, (frame.assign(**{r: ids.as_text(frame[r]) for r in ID_ROLES if r in frame}), names))
            )
    if not found:
        locate(next((cells.iloc[0].tolist() for cells in sheets.values() if len(cells)), []), wanted)
        raise InputError("A workbook's columns need a header, and must be given by name.")
    return found


def _columns(source: Any, wanted: Wanted, encoding: str | None) -> Columns:
    if isinstance(source, files.Raw):
        return delimited.parse(delimited.as_utf8(source, encoding), wanted)
    if isinstance(source, pd.DataFrame):
        positions = locate(header := list(source.columns), wanted)
        frame = pd.DataFrame({role: source.iloc[:, at].array for role, at in positions.items()})
    elif hasattr(source, "__arrow_c_stream__"):
        positions = locate(header := (arrow := pa.table(source)).column_names, wanted)
        picked = pa.table({role: arrow.column(at) for role, at in positions.items()})
        frame = picked.to_pandas(integer_object_nulls=True)  # floats would round long ids
    else:
        raise InputError(f"Expected a file's path or a data frame, not {type(source).__name__}.")
    for role in ID_ROLES:
        if role in frame and frame[role].dtype == "category":
            frame[role] = np.asarray(frame[role])
        if role in frame and isinstance(frame[role].dtype, pd.StringDtype):
            frame[role] = ids.tidy(ids.in_order(frame[role]), is_saved_text=False)
    return frame, {role: header[at] for role, at in positions.items()}


def _joined(parts: dict[str, Columns]) -> Columns:
    filled = {name: part for name, part in parts.items() if len(part[0])} or parts  # a closed day has no rows
    (first_name, (first, names)), *others = filled.items()
    for name, (frame, _) in others:
        if odd := set(frame) ^ set(first):
            raise InputError(f"Only one of {first_name} and {name} has a {odd.pop()} column.")

    def column(role: str) -> Any:
        pieces = [frame[role] for frame, _ in filled.values()]
        if all(piece.dtype == "category" for piece in pieces):
            return union_categoricals(pieces)
        if role in ID_ROLES and len({piece.dtype for piece in pieces}) > 1:
            return union_categoricals(list(map(ids.as_text, pieces)))
        return pd.concat(pieces, ignore_index=True)

    return pd.DataFrame({role: column(role) for role in first}) if others else first, names


def _is_blank(column: pd.Series) -> np.ndarray:
    if column.dtype == "category":
        return column.isna().to_numpy() | (
            column.eq("").to_numpy() if (column.cat.categories == "").any() else False
        )
    return (column.isna() | column.eq("") if column.dtype.kind in "OU" else column.isna()).to_numpy()
