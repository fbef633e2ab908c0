"""Delimited text as people save it: any usual separator, title rows, empty rows, or no header."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from probrec.data import ids
from probrec.data.columns import ID_ROLES, REST, Either, Maybe, Wanted, locate, names_ids
from probrec.data.files import Raw
from probrec.errors import InputError

SEPARATORS = ("::", "\t", ";", ",", "|", " ")
_UNIT = "\x1f"  # stands in for "::", as parsers split on one character
_END = "\x1e"  # fills an added last row, which an unclosed quote would swallow with all the others
TOP_LINES = 50
_SMALL = 1 << 16
_NUMBER = re.compile(r"\s*-?\d+([.,]\d*)?\s*")


@dataclass(frozen=True)
class _Layout:
    separator: str
    first_line: int
    width: int
    positions: dict[str, int]
    header: list[str] | None = None


def as_utf8(raw: Raw, encoding: str | None) -> Raw:
    encoding = encoding or json.detect_encoding(raw[:4])
    try:
        is_ascii = encoding == "utf-8" and np.frombuffer(raw, np.uint8).max(initial=0) < 128
        return raw if is_ascii else str(raw, encoding).encode()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"This is not {encoding} text ({error}). Name its encoding with encoding= (--encoding), "
            "such as cp1252 or latin-1."
        ) from None


def parse(raw: Raw, wanted: Wanted) -> tuple[pd.DataFrame, dict[str, Any]]:
    """From UTF-8: the wanted columns as text, named by role, and each one's header or position."""
    lines = [line.group() for line in islice(re.finditer(rb"[^\r\n]*(\r\n|\r|\n|$)", raw), TOP_LINES)]
    top = [line.decode() for line in lines]
    if not "".join(top).strip():
        return pd.DataFrame(columns=[role for role in ID_ROLES if role in wanted]), {}
    layout = _under_header(top, wanted) or _without_header(top, wanted)
    table = _read_columns(raw, sum(map(len, lines[: layout.first_line])), layout)
    names = {role: layout.header[at] if layout.header else at for role, at in layout.positions.items()}

    def converted(role: str) -> Any:
        is_repetitive = role in (*ID_ROLES, "value")
        return ids.distinct(table[role]) if is_repetitive else table[role].to_pandas()

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        frame = pd.DataFrame(dict(zip(names, pool.map(converted, names), strict=True)), copy=False)
    roles = [role for role in ID_ROLES if role in frame]
    if layout.header and all((frame[role].cat.categories == names[role]).any() for role in roles):
        frame = frame[~frame.astype(object).eq(names).all(axis=1)]  # joined exports repeat the header
        frame = frame.assign(**{role: ids.in_order(frame[role]) for role in roles})
    return frame.assign(**{role: ids.tidy(frame[role].array) for role in roles}), names


def _split(line: str, separator: str) -> list[str]:
    line = line.rstrip("\r\n")
    if separator == "::":
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator), [])
    except csv.Error as error:
        raise InputError(f"This is not a delimited text file ({error}).") from None


def _under_header(top: list[str], wanted: Wanted) -> _Layout | None:
    """The layout below the first line that names the id columns."""
    for separator in SEPARATORS:
        for number, line in enumerate(top):
            cells = _split(line, separator)
            if names_ids(cells, wanted):
                return _Layout(separator, number + 1, len(cells), locate(cells, wanted), cells)
    return None


def _without_header(top: list[str], wanted: Wanted) -> _Layout:
    """Columns in the order of `wanted`, or at the positions given."""
    # A separator is on every line of the table, and a title may hold others.
    lines = [line for line in top if line.strip()]
    usable = [s for s in SEPARATORS if 2 * sum(s in line for line in lines) > len(lines)]
    separator = usable[0] if usable else ","
    rows = [_split(line, separator) for line in top]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    first_line = next(
        (n for n, count in enumerate(filled) if count >= len(ID_ROLES) or count == max(filled)), 0
    )
    cells = rows[first_line]

    wanted = {role: choice for role, choice in wanted.items() if not isinstance(choice, Maybe)}
    by_position = any(isinstance(choice, int) for choice in wanted.values())
    if by_position:
        wanted = {role: None if isinstance(choice, Either) else choice for role, choice in wanted.items()}
    by_name = any(isinstance(choice, str) for choice in wanted.values())
    looks_like_data = any(_NUMBER.fullmatch(cell) for cell in cells) and (
        len(cells) <= len(wanted) or REST in wanted
    )
    if by_name or not (by_position or looks_like_data):
        locate(cells, {role: None if isinstance(c, int) else c for role, c in wanted.items()})
        raise InputError("Give the columns all by name or all by position.")
    usual = {
        role: at
        for at, role in enumerate(wanted)
        if at < len(cells) and (role in ID_ROLES or not by_position) and role != REST
    }
    chosen = {role: usual.get(role) if choice is None else choice for role, choice in wanted.items()}
    return _Layout(separator, first_line, len(cells), locate(range(len(cells)), chosen))


def _read_columns(raw: Raw, start: int, layout: _Layout) -> pa.Table:
    separator = layout.separator
    if separator == "::":
        raw, start, separator = raw[start:].replace(b"::", _UNIT.encode()), 0, _UNIT
    is_quoted = separator != _UNIT and raw.find(b'"') >= 0
    if has_end := is_quoted or len(raw) - start < _SMALL:  # Arrow also refuses an empty text
        raw = raw[:] + f"\n{separator.join([_END] * layout.width)}\n".encode()
    ragged = []

    def on_ragged_row(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(" \t\x1a" + separator):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(at) for at in range(layout.width)]
    kept = [names[at] for at in layout.positions.values()]
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(raw)[start:],
            pa.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pa.csv.ParseOptions(
                delimiter=separator,
                quote_char=is_quoted and '"',
                newlines_in_values=is_quoted,
                invalid_row_handler=on_ragged_row,
            ),
            pa.csv.ConvertOptions(
                include_columns=list(dict.fromkeys(kept)),
                column_types=dict.fromkeys(kept, pa.large_string()),
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"This is not a delimited text file ({error}).") from None
        row = ragged[0]
        raise InputError(
            f"The line {row.text.replace(_UNIT, '::')[:100]!r} has {row.actual_columns} fields, "
            f"where the table has {row.expected_columns}."
        ) from None
    if has_end and table[0][-1].as_py() != _END:
        raise InputError(f"A quote opens in row {len(table):,} and never closes.")
    return table[: len(table) - has_end].select(kept).rename_columns(list(layout.positions))
