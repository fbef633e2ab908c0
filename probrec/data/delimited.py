"""Delimited text as people save it: any usual separator, title rows, empty rows, or no header."""

import csv
import json
import re
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from probrec.data.columns import ID_ROLES, REST, Either, Maybe, Wanted, locate, matches
from probrec.errors import InputError

SEPARATORS = ("::", "\t", ";", ",", "|", " ")
_UNIT = "\x1f"  # stands in for "::", as parsers split on one character
_END = "\x1e"  # fills an added last row, which an unclosed quote would swallow with all the others
_TOP_LINES = 50
_NUMBER = re.compile(r"\s*-?\d+([.,]\d*)?\s*")


@dataclass(frozen=True)
class _Layout:
    separator: str
    first_line: int
    width: int
    positions: dict[str, int]
    header: list[str] | None = None


def decode(raw: bytes, encoding: str | None) -> str:
    encoding = encoding or json.detect_encoding(raw)
    try:
        return raw.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"This is not {encoding} text ({error}). Name its encoding with encoding= (--encoding), "
            "such as cp1252 or latin-1."
        ) from None


def parse(text: str, wanted: Wanted) -> tuple[pd.DataFrame, dict[str, object]]:
    """The wanted columns as text, named by role, and each one's header or position."""
    top = [
        line.group()
        for line, _ in zip(re.finditer(r".*?(\r\n|\r|\n|$)", text), range(_TOP_LINES), strict=False)
    ]
    if not "".join(top).strip():
        raise InputError("There are no rows.")
    layout = _under_header(top, wanted) or _without_header(top, wanted)
    table = _read_columns(text[sum(map(len, top[: layout.first_line])) :], layout)
    if layout.header:  # joined exports repeat it
        table = table[
            ~table.eq({role: layout.header[at] for role, at in layout.positions.items()}).all(axis=1)
        ]
    return table, {role: layout.header[at] if layout.header else at for role, at in layout.positions.items()}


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
    ids = {role: wanted[role] for role in ID_ROLES if role in wanted}
    if any(isinstance(choice, int) for choice in ids.values()):
        return None
    for separator in SEPARATORS:
        for number, line in enumerate(top):
            cells = _split(line, separator)
            if all(matches(cells, role, choice) for role, choice in ids.items()):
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


def _read_columns(text: str, layout: _Layout) -> pd.DataFrame:
    separator = layout.separator
    if separator == "::":
        text, separator = text.replace(separator, _UNIT), _UNIT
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
            pa.py_buffer(f"{text}\n{separator.join([_END] * layout.width)}\n".encode()),
            pa.csv.ReadOptions(column_names=names, block_size=1 << 24),
            pa.csv.ParseOptions(
                delimiter=separator,
                quote_char=separator != _UNIT and '"',
                newlines_in_values='"' in text,
                invalid_row_handler=on_ragged_row,
            ),
            pa.csv.ConvertOptions(
                include_columns=list(dict.fromkeys(kept)), column_types=dict.fromkeys(kept, pa.large_string())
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
    if table[0][-1].as_py() != _END:
        raise InputError(f"A quote opens in row {len(table):,} and never closes.")
    return table[:-1].select(kept).rename_columns(list(layout.positions)).to_pandas()
