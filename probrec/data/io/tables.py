"""The one reader: columns by role, from files or a data frame."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.json
import pyarrow.parquet as pq

from probrec.data import ids
from probrec.data.columns import ID_ROLES, Wanted, locate, names_ids
from probrec.data.feedback import feedback_of_name
from probrec.data.io import delimited, files
from probrec.data.io.delimited import Part
from probrec.data.io.layout import TOP_ROWS
from probrec.errors import InputError, optional

_OWN_OUTPUT = re.compile(r"\W*(user\W+item\W+(rank\W+score|(\w+\W+)*?prediction)|item\W+similar\W+rank)\b")
_TOTAL = r"(?i)(grand ?|sub-?)?totals?:?"
_BLANK_CELLS = ["", "NULL", "\\N", "#N/A", "NaN"]  # a workbook has no quotes to tell text by
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Table:
    """Columns named by role, indexed by row number from 1, with None for a blank.

    A categorical column of ids has them as text, all used, in order of first appearance.
    """

    frame: pd.DataFrame
    names: dict[str, Any]  # each role's header or, with none, its position
    starts: dict[str, int] = field(default_factory=dict)  # by file: the rows before it
    unused: list[str | int] = field(default_factory=list)  # columns
    notes: list[str] = field(default_factory=list)
    batch_starts: list[int] = field(default_factory=lambda: [0])  # as `starts`, but partitions are one

    def group(self, option: str) -> pd.DataFrame:
        """The columns of an option that takes several, under their own names."""
        roles = [role for role in self.frame if role.split()[0] == option]
        return pd.DataFrame({self.names[role]: self.frame[role] for role in roles}, self.frame.index)

    def place(self, row: int) -> str:
        name, start = [
            ("", 0),
            *((f"{name}: ", start) for name, start in self.starts.items() if start < row),
        ][-1]
        return f"{name}Row {row - start:,}"

    def describe_row(self, bad: Any) -> str:
        """The first row of a mask, with its cells."""
        rows = self.frame.index[np.asarray(bad)]
        first = self.frame.loc[rows[:1]]
        roles = [role for role in (*ID_ROLES, "value") if role in first]
        cells = ", ".join(f"{role} {first[role].tolist()[0]!r}" for role in roles)
        others = f", the first of {len(rows):,}," if len(rows) > 1 else ""
        return f"{self.place(rows[0])} ({cells}){others}"

    def without(self, rows: Any, what: str) -> "Table":
        """Less the rows of a mask, with a note that says how many and `what`."""
        rows = np.asarray(rows)
        if not rows.any():
            return self
        kept = self.frame[~rows]
        roles = [role for role in ID_ROLES if role in kept and kept[role].dtype == "category"]
        kept = kept.assign(**{role: ids.in_order(kept[role]) for role in roles})
        return replace(self, frame=kept, notes=[*self.notes, f"{rows.sum():,} {what}"])

    def with_whole_ids(self, may_drop: bool = False, advice: str = "") -> "Table":
        rounded = np.logical_or.reduce([ids.are_rounded(self.frame[x]) for x in ID_ROLES if x in self.frame])
        if rounded.any() and not may_drop:
            raise InputError(
                f"{self.describe_row(rounded)} has an id that a spreadsheet has rounded, or a float. "
                f"Export its column as text. {advice}".strip()
            )
        return self.without(rounded, "rows with a rounded id dropped")

    def describe_unused(self, where: str = "") -> list[str]:
        return [f"columns{where} left unused: {name_some(self.unused)}"] if self.unused else []


def name_some(names: list[Any]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return " ".join(map(repr, names[:_NAMES_SHOWN])) + more


def load_table(
    source: Any,
    wanted: Wanted,
    encoding: str | None = None,
    *,
    is_log: bool = False,
    may_be_list: bool = False,
) -> Table:
    """From files, the bytes of a text file, or a pandas, polars or Arrow table.

    Args:
        is_log: Among several files, pass over the lists and predictions that probrec wrote.
        may_be_list: Text with no header is a plain list of items.
    """
    if files.names_files(source):
        table = _from_files(source, wanted, encoding, is_log, may_be_list)
    else:
        if isinstance(source, files.Raw):
            part = delimited.parse(source, wanted, encoding, may_be_list)
        else:
            part = _from_frame(source, wanted, may_be_list)
        table = _joined({"": part})
    is_empty = np.ones(len(table.frame), bool)
    for role in table.frame:
        if is_empty.any():
            is_empty &= _is_blank(table.frame[role])
    table = replace(table, frame=table.frame[~is_empty]) if is_empty.any() else table
    return table.without(_are_totals(table), "rows of totals left out")


@contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _from_files(source: Any, wanted: Wanted, encoding: str | None, is_log: bool, may_be_list: bool) -> Table:
    found = files.find(source)
    is_one_file = [file.inner for file in found] == [None]
    parts: dict[str, Part] = {}
    partitions, passed_over = set(), []
    for file, raw in files.contents(found):
        with naming(file.path), _refusing_damage():
            content = _decoded(file, raw, encoding) if file.is_table else None
            if content is None or (is_log and not is_one_file and _is_own_output(content)):
                passed_over.append(str(file.inner or file.path))
            elif isinstance(content, dict):
                sheets = _from_sheets(content, wanted, may_be_list)
                parts |= {f"{file.path}, sheet {name}": part for name, part in sheets.items()}
                passed_over += [f"sheet {name}" for name in content if name not in sheets]
            elif isinstance(content, files.Raw):
                part = delimited.parse(content, wanted, encoding, may_be_list)
                parts[str(file.path)] = replace(part, unused=[*part.unused, *file.partition])
            else:
                parts[str(file.path)] = _from_frame(_partitioned(content, file), wanted, may_be_list)
        if file.partition:
            partitions.add(str(file.path))
    if not parts:
        raise InputError(f"There is no table to read. Passed over: {name_some(passed_over)}.")
    table = _joined(parts)
    notes = list(table.notes)
    if passed_over:
        notes.append(f"passed over: {name_some(passed_over)}")
    if len(parts) > 1:
        notes.append(f"from {len(parts):,} files")
    starts = dict(
        zip(parts, accumulate((len(part.frame) for part in parts.values()), initial=0), strict=False)
    )
    batch_starts = sorted({0} | {start for name, start in starts.items() if name not in partitions})
    return replace(table, starts=starts, notes=notes, batch_starts=batch_starts)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, BadZipFile, OSError, json.JSONDecodeError) as error:
        raise InputError(f"The file is damaged: {error}") from None


def _decoded(file: files.File, raw: files.Raw, encoding: str | None) -> Any:
    """An Arrow table, a frame, a workbook's sheets by name, or else the bytes of delimited text."""
    if file.suffix in (".xls", ".ods"):
        raise InputError("Save this workbook as .xlsx or .csv.")
    if file.suffix in files.WORKBOOK_SUFFIXES:
        optional("openpyxl", "excel")
        return pd.read_excel(io.BytesIO(raw), None, header=None, dtype=object, na_filter=False)
    if raw[:4] == b"PAR1" or file.suffix in files.PARQUET_SUFFIXES:
        return pq.read_table(pa.py_buffer(raw))
    if raw[:6] == b"ARROW1" or file.suffix in files.ARROW_SUFFIXES:
        return pa.feather.read_table(pa.py_buffer(raw))
    if raw[:100].strip() and (file.suffix in files.JSON_SUFFIXES or raw[:2] == b'{"'):
        return _from_json(delimited.as_utf8(raw, encoding)[0])
    return raw


def _from_json(raw: files.Raw) -> pa.Table | pd.DataFrame:
    """Arrow would turn times into UTC, so they are asked for as text."""
    if raw[:100].lstrip().startswith(b"["):
        return pd.DataFrame(json.loads(raw[:]), dtype=object)
    size = pa.json.ReadOptions(block_size=delimited.LONGEST_ROW)
    schema = pa.json.open_json(pa.py_buffer(raw), size).schema
    times = pa.schema([(one.name, pa.string()) for one in schema if pa.types.is_timestamp(one.type)])
    return pa.json.read_json(pa.py_buffer(raw), size, pa.json.ParseOptions(times))


def _is_own_output(content: Any) -> bool:
    if isinstance(content, files.Raw):
        header = re.split(r"[\r\n]", content[:1000].decode("utf-8-sig", "replace"))[0]
    else:
        header = ",".join(getattr(content, "column_names", ()))
    return bool(_OWN_OUTPUT.match(header))


def _partitioned(table: Any, file: files.File) -> Any:
    for name, text in file.partition.items():
        if isinstance(table, pa.Table) and name not in table.column_names:
            value = int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text
            table = table.append_column(name, pa.repeat(None if text == _NO_PARTITION else value, len(table)))
    return table


def _from_sheets(sheets: dict[str, pd.DataFrame], wanted: Wanted, may_be_list: bool) -> dict[str, Part]:
    """Those with a row that names the id columns."""
    parts = {}
    for name, cells in sheets.items():
        top = cells[:TOP_ROWS].to_numpy().tolist()
        at = next((at for at, row in enumerate(top) if names_ids(row, wanted)), None)
        if at is not None:
            header, rows, positions = top[at], cells[at + 1 :], locate(top[at], wanted)
        elif may_be_list and cells.shape[1] == len(sheets) == 1:
            header, rows, positions = [0], cells, {"item": 0}
        else:
            continue
        frame = pd.DataFrame({role: rows.iloc[:, column] for role, column in positions.items()})
        frame = frame.mask(frame.isin(_BLANK_CELLS))
        frame = frame.assign(**{role: ids.as_text(frame[role]) for role in ID_ROLES if role in frame})
        frame = delimited.without_headers(frame, header, positions).infer_objects()
        parts[name] = delimited.describe_part(frame, header, positions, [])
    if not parts:
        locate(next((cells.iloc[0].tolist() for cells in sheets.values() if len(cells)), []), wanted)
        raise InputError("A workbook's columns need a header, and must be given by name.")
    return parts


def _from_frame(source: Any, wanted: Wanted, may_be_list: bool) -> Part:
    if may_be_list and len(getattr(source, "columns", ())) == 1:
        wanted = {"item": 0}
    if isinstance(source, pd.DataFrame) and source.shape == (0, 0):
        return Part.empty(wanted)
    if isinstance(source, pd.DataFrame):
        header = list(source.columns)
        positions = locate(header, wanted)
        frame = pd.DataFrame({role: source.iloc[:, at].array for role, at in positions.items()})
    elif hasattr(source, "__arrow_c_stream__"):
        arrow = pa.table(source)
        header = arrow.column_names
        positions = locate(header, wanted)
        picked = pa.table({role: arrow.column(at) for role, at in positions.items()})
        # Floats would round long ids.
        frame = picked.to_pandas(types_mapper=_nullable_integers, date_as_object=False)
    else:
        raise InputError(f"Expected a file's path or a data frame, not {type(source).__name__}.")
    for role in frame:
        if role in ID_ROLES:
            frame[role] = ids.from_frame(frame[role])
        elif frame[role].dtype.kind == "O" and frame[role].dropna()[:1].map(pd.api.types.is_list_like).any():
            frame[role] = frame[role].astype(object).map(_as_one_cell, na_action="ignore")
    return delimited.describe_part(frame, header, positions, [])


def _nullable_integers(kind: pa.DataType) -> pd.api.extensions.ExtensionDtype | None:
    return {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get(kind)


def _as_one_cell(labels: object) -> str:
    return "|".join(map(str, labels)) if pd.api.types.is_list_like(labels) else str(labels)  # type: ignore[call-overload]


def _joined(parts: dict[str, Part]) -> Table:
    filled = {
        name: part for name, part in parts.items() if len(part.frame)
    } or parts  # a closed day has no rows
    (first_name, first), *others = filled.items()
    for name, part in others if len(first.frame) else ():
        if odd := set(part.frame) ^ set(first.frame):
            raise InputError(f"Only one of {first_name} and {name} has a {odd.pop()} column.")
        values = [one.names.get("value") for one in (first, part)]
        if set(map(feedback_of_name, values)) == {"counts", "ratings"}:
            raise InputError(f"{first_name} has the column {values[0]!r}, but {name} has {values[1]!r}.")

    def column(role: str) -> Any:
        pieces = [part.frame[role] for part in filled.values()]
        if all(piece.dtype == "category" and piece.cat.categories.dtype == "str" for piece in pieces):
            return ids.joined([piece.array for piece in pieces])
        if role in ID_ROLES and not all(piece.dtype.kind == "i" for piece in pieces):
            return ids.joined(list(map(ids.as_text, pieces)))
        return pd.concat(pieces, ignore_index=True)

    frame = first.frame
    if others and len(frame):
        frame = pd.DataFrame({role: column(role) for role in frame})
    unused = dict.fromkeys(name for part in parts.values() for name in part.unused)
    notes = dict.fromkeys(note for part in parts.values() for note in part.notes)
    return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), first.names, {}, list(unused), list(notes))


def _is_blank(column: pd.Series) -> np.ndarray:
    is_blank = column.isna().to_numpy()
    return is_blank | column.isin([""]).to_numpy() if isinstance(column.dtype, pd.StringDtype) else is_blank


def _are_totals(table: Table) -> np.ndarray:
    """A row whose id is "Total", if it lacks its other id, or if that is its first id and it ends a file."""
    frame, found = table.frame, np.zeros(len(table.frame), bool)
    roles = [role for role in ID_ROLES if role in frame]
    for role in roles if len(frame.columns) > 1 else ():
        if frame[role].dtype != "category":
            continue
        known = frame[role].cat.categories
        short = known[known.str.startswith(("T", "t", "G", "g", "S", "s"))]
        totals = short[short.str.fullmatch(_TOTAL)]
        if totals.empty:
            continue
        stops = np.searchsorted(frame.index, [*table.starts.values(), frame.index[-1]], "right")
        is_last = np.isin(np.arange(1, len(frame) + 1), stops)
        lacks_id = frame[roles].isna().any(axis=1).to_numpy()
        is_total = frame[role].isin(totals).to_numpy()
        is_a_customer = (is_total & ~is_last & ~lacks_id).any()  # there is a company of that name
        found |= is_total & (lacks_id | (is_last & (role == roles[0] and not is_a_customer)))
    return found
