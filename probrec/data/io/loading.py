"""The one reader of tables: the wanted columns of files or of a data frame, as a `Table`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.json
import pyarrow.parquet as pq

from probrec.data.columns import Wanted
from probrec.data.io import input_files, suffixes
from probrec.data.io.charsets import as_utf8
from probrec.data.io.delimited import MAX_ROW_BYTES, read_delimited
from probrec.data.io.frames import read_frame
from probrec.data.io.input_files import InputFile
from probrec.data.io.parts import Part, join_parts
from probrec.data.io.sources import Paths, TableSource, is_paths
from probrec.data.io.summary_lines import are_totals
from probrec.data.io.tables import Table
from probrec.data.io.unpacking import PARQUET_MAGIC, Raw, unpack
from probrec.data.io.workbooks import Sheets, open_workbook, read_sheets
from probrec.data.notes import name_some
from probrec.errors import InputError

_Content: TypeAlias = Raw | Sheets | pa.Table | pd.DataFrame  # delimited text stays as bytes

_ARROW_MAGIC = b"ARROW1"
_OWN_HEADER = re.compile(r"\W*(user\W+item\W+(rank\W+score|(\w+\W+)*?prediction)|item\W+similar\W+rank)\b")
_BLANK_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = r"0|[1-9][0-9]{0,17}"  # one that fits 64 bits, and has no leading zero to lose


def load_table(
    source: TableSource,
    wanted: Wanted,
    encoding: str | None = None,
    *,
    is_log: bool = False,
    may_be_list: bool = False,
) -> Table:
    """Read files, the bytes of a text file, or a pandas, polars or Arrow table.

    Args:
        is_log: Among several files, pass over the lists and predictions that probrec wrote.
        may_be_list: Text with no header is a plain list of items.
    """
    if is_paths(source):
        table = _load_files(source, wanted, encoding, is_log, may_be_list)
    elif isinstance(source, Raw):
        table = join_parts({"": read_delimited(source, wanted, encoding, may_be_list)})
    else:
        table = join_parts({"": read_frame(source, wanted, may_be_list)})
    table = replace(table, frame=_without_empty_rows(table.frame))
    return table.without_rows(are_totals(table), "rows of totals left out", is_loss=True)


def _load_files(paths: Paths, wanted: Wanted, encoding: str | None, is_log: bool, may_be_list: bool) -> Table:
    found = input_files.find(paths)
    is_named_alone = len(found) == 1 and found[0].inner is None
    skips_own_output = is_log and not is_named_alone

    parts: dict[str, Part] = {}
    partitions = set()
    passed_over = []
    for file, raw in unpack(found):
        name = str(file.path)
        with _errors_naming(name):
            content = _decode(file, raw, encoding) if file.is_table else None
            if content is None or (skips_own_output and _is_own_output(content)):
                passed_over.append(str(file.inner or file.path))
            elif isinstance(content, dict):
                sheets = read_sheets(content, wanted, may_be_list)
                parts |= {f"{name}, sheet {sheet}": part for sheet, part in sheets.items()}
                passed_over += [f"sheet {sheet}" for sheet in content if sheet not in sheets]
            elif isinstance(content, Raw):
                part = read_delimited(content, wanted, encoding, may_be_list)
                parts[name] = replace(part, unused=[*part.unused, *file.partition])
            else:
                parts[name] = read_frame(_with_partition_columns(content, file), wanted, may_be_list)
        if file.partition:
            partitions.add(name)
    return _join_files(parts, partitions, passed_over)


def _join_files(parts: dict[str, Part], partitions: set[str], passed_over: list[str]) -> Table:
    if not parts:
        raise InputError(f"There is no table to read. Passed over: {name_some(passed_over)}.")
    table = join_parts(parts)
    if passed_over:
        table = table.with_note(f"passed over: {name_some(passed_over)}", is_loss=True)
    if len(parts) > 1:
        table = table.with_note(f"from {len(parts):,} files")

    file_starts = {}
    n_rows = 0
    for name, part in parts.items():
        file_starts[name] = n_rows
        n_rows += len(part.frame)
    batch_starts = {0} | {start for name, start in file_starts.items() if name not in partitions}
    return replace(table, file_starts=file_starts, batch_starts=sorted(batch_starts))


@contextmanager
def _errors_naming(name: str) -> Iterator[None]:
    """Whatever is wrong with a file becomes an `InputError` that begins with its name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (pa.ArrowException, BadZipFile, OSError, json.JSONDecodeError) as error:
        raise InputError(f"{name}: The file is damaged: {error}") from None


def _decode(file: InputFile, raw: Raw, encoding: str | None) -> _Content:
    """The file's suffix or its first bytes tell its format."""
    suffix = file.format_suffix
    start = raw[:100]
    if suffix in suffixes.UNREADABLE_WORKBOOK:
        raise InputError("Save this workbook as .xlsx or .csv.")
    if suffix in suffixes.WORKBOOK:
        return open_workbook(raw)
    if suffix in suffixes.PARQUET or start.startswith(PARQUET_MAGIC):
        return pq.read_table(pa.py_buffer(raw))
    if suffix in suffixes.ARROW or start.startswith(_ARROW_MAGIC):
        return pa.feather.read_table(pa.py_buffer(raw))
    if start.strip() and (suffix in suffixes.JSON or start.startswith(b'{"')):
        return _decode_json(as_utf8(raw, encoding).raw)
    return raw


def _decode_json(raw: Raw) -> pa.Table | pd.DataFrame:
    """The text is one array of records, or has a record on each line."""
    if raw[:100].lstrip().startswith(b"["):
        return pd.DataFrame(json.loads(raw[:]), dtype=object)
    options = pa.json.ReadOptions(block_size=MAX_ROW_BYTES)
    schema = pa.json.open_json(pa.py_buffer(raw), options).schema
    # Arrow would turn times into UTC and lose their zones, so they are asked for as text.
    time_columns = [column.name for column in schema if pa.types.is_timestamp(column.type)]
    as_text = pa.schema([(name, pa.string()) for name in time_columns])
    return pa.json.read_json(pa.py_buffer(raw), options, pa.json.ParseOptions(as_text))


def _is_own_output(content: _Content) -> bool:
    """Whether the header is that of lists, predictions or similar items as probrec writes them."""
    if isinstance(content, Raw):
        start = content[:1000].decode("utf-8-sig", "replace")
        header = re.split(r"[\r\n]", start)[0]
    elif isinstance(content, pa.Table):
        header = ",".join(content.column_names)
    else:
        return False
    return _OWN_HEADER.match(header) is not None


def _with_partition_columns(table: pa.Table | pd.DataFrame, file: InputFile) -> pa.Table | pd.DataFrame:
    if not isinstance(table, pa.Table):
        return table
    for name, text in file.partition.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(_partition_value(text), len(table)))
    return table


def _partition_value(text: str) -> str | int | None:
    if text == _BLANK_PARTITION:
        return None
    return int(text) if re.fullmatch(_WHOLE_NUMBER, text) else text


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    is_empty = np.ones(len(frame), bool)
    for role in frame:
        is_empty &= _are_blank(frame[role])
        if not is_empty.any():  # the first column usually settles it
            return frame
    return frame[~is_empty]


def _are_blank(column: pd.Series) -> np.ndarray:
    is_blank = column.isna().to_numpy()
    if isinstance(column.dtype, pd.StringDtype):
        return is_blank | column.isin([""]).to_numpy()
    return is_blank
