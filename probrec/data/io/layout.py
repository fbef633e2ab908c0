"""Where the table lies in delimited text: its separator, any title and header, and its first row."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from probrec.data.columns import (
    ID_ROLES,
    NO_COLUMN,
    REST,
    Choice,
    Maybe,
    Wanted,
    column_of,
    is_usual_id,
    locate,
    names_ids,
)
from probrec.errors import InputError

SEPARATORS = ("::", "\t", ";", ",", "|", " ")
NO_SEPARATOR = "\x1f"  # of a plain list, whose lines are whole ids
TOP_ROWS = 50
_NUMBER = re.compile(r"\s*-?\d+([.,]\d*)?\s*")
_RULE = re.compile(r"[-+| ]*--[-+| ]*")  # a database's line under its header
_NAME_OF_IDS = re.compile(r"(?i:customer|buyer|member|client|product|sku|movie|id|.*[_ ]id)|.*[a-z]I[dD]")


@dataclass(frozen=True)
class Layout:
    separator: str
    start: int  # of the first row, in bytes
    width: int
    positions: dict[str, int]
    header: list[str] | None = None


class _Row(NamedTuple):
    start: int
    stop: int
    cells: list[str]


def find_layout(top: bytes, wanted: Wanted, may_be_list: bool) -> Layout:
    """From the start of a UTF-8 text. If it `may_be_list`, then with no header each line is one item."""
    readings = {separator: _rows(top, separator) for separator in SEPARATORS[:-1]}
    for _, separator in product(range(TOP_ROWS), readings):
        row = next(readings[separator], None)
        if row is not None and names_ids(row.cells, wanted):
            rows = list(islice(readings[separator], TOP_ROWS))
            separator = separator if len(row.cells) > 1 else NO_SEPARATOR
            return _below(row, rows, separator, locate(row.cells, wanted))
    # Any title has spaces, and may have the word "item", so these need two columns to show a header.
    rows = list(islice(_rows(top, " "), TOP_ROWS))
    for at, row in enumerate(rows):
        if names_ids(row.cells, wanted) and len(positions := locate(row.cells, wanted)) > 1:
            return _below(row, rows[at + 1 :], " ", positions)
    if may_be_list:
        return Layout(NO_SEPARATOR, 0, 1, {"item": 0})
    return _by_position(top, wanted)


def _rows(top: bytes, separator: str) -> Iterator[_Row]:
    """Those that are not empty. A quoted cell may hold separators and line ends."""
    end = rb"%s|\r\n?|\n|\Z" % re.escape(separator.encode())
    cell = re.compile(rb'(?:"((?:[^"]++|"")*+)" *|(.*?))(%s)' % end)
    start, cells = 0, []
    for found in cell.finditer(top):
        quoted, bare, after = found.groups()
        cells.append((bare if quoted is None else quoted.replace(b'""', b'"')).decode(errors="replace"))
        if after != separator.encode():
            if "".join(cells).strip():
                yield _Row(start, found.end(), cells)
            start, cells = found.end(), []


def _below(header: _Row, rows: list[_Row], separator: str, positions: dict[str, int]) -> Layout:
    """The rows, or the header alone, may end with a spare separator."""
    start, width = header.stop, len(header.cells)
    if rows and _RULE.fullmatch("".join(rows[0].cells)):
        start = rows.pop(0).stop
    usual = _usual_width(rows) or width
    if not any("".join(row.cells[min(usual, width) :]).strip() for row in (header, *rows)):
        width = usual
    positions = {role: at for role, at in positions.items() if at < width}
    return Layout(separator, start, width, positions, header.cells)


def _usual_width(rows: Sequence[_Row]) -> int:
    """The number of cells that most rows have, or 0 if they do not agree."""
    for width, count in Counter(len(row.cells) for row in rows).most_common(1):
        return width if 2 * count > len(rows) else 0
    return 0


def _by_position(top: bytes, wanted: Wanted) -> Layout:
    """Columns in the order of `wanted`, or at the positions given."""
    by_separator = {separator: list(islice(_rows(top, separator), TOP_ROWS)) for separator in SEPARATORS}
    separator = next((one for one, rows in by_separator.items() if _usual_width(rows) > 1), ",")
    rows = by_separator[separator]
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows]
    title_rows = next(at for at, count in enumerate(filled) if count >= min(len(ID_ROLES), max(filled)))
    first, *others = rows[title_rows:]
    cells = first.cells

    given = {role: _given_column(choice) for role, choice in wanted.items()}
    by_position = any(isinstance(column, int) for column in given.values())
    by_name = any(isinstance(column, str) and column != NO_COLUMN for column in given.values())
    is_numbered = _is_numbered(cells, others)
    has_index = is_numbered and not cells[0]
    spare = not any(row.cells[-1].strip() for row in (first, *others))
    width = len(cells) - has_index - spare
    has_number = any(_NUMBER.fullmatch(cell) for cell in cells)
    if by_name or not (by_position or (has_number and (width <= len(wanted) or REST in wanted))):
        locate(cells, {role: None if isinstance(x, int) else x for role, x in wanted.items()})
        raise InputError("Give the columns all by name or all by position.")

    chosen: dict[str, Choice] = {}
    for at, (role, column) in enumerate(given.items()):
        is_usual = column is None and at < width and role != REST and (role in ID_ROLES or not by_position)
        chosen[role] = at + has_index if is_usual else column
    positions = locate(range(len(cells)), chosen)
    ids = [cells[positions[role]] for role in ID_ROLES if role in positions]
    if is_numbered or (not has_number and _are_names(ids, others)):
        return _below(first, others, separator, positions)
    return Layout(separator, first.start, len(cells), positions)


def _given_column(choice: Choice) -> str | int | None:
    """With no header, a name that was only recalled says nothing."""
    if isinstance(choice, Maybe):
        return NO_COLUMN
    column = column_of(choice)
    return column if isinstance(choice, str) or isinstance(column, int) or column == NO_COLUMN else None


def _is_numbered(cells: list[str], others: Sequence[_Row]) -> bool:
    """Whether this is the header 0,1,2 that pandas writes, and not user 0 with item 1."""
    numbers = cells[not cells[0] :]
    if len(numbers) < 2 or numbers != [str(at) for at in range(len(numbers))]:
        return False
    ids = [cell for row in others for cell in row.cells[:2]]
    count_from_zero = all(map(str.isdigit, ids)) and ("0" in ids or len(others) < TOP_ROWS - 1)
    return len(cells) > 2 or not count_from_zero


def _are_names(ids: list[str], others: Sequence[_Row]) -> bool:
    """Whether a first row with no number is a header: by its ids, or by a column of numbers below it."""
    if any(is_usual_id(cell) for cell in ids) or all(_NAME_OF_IDS.fullmatch(cell.strip()) for cell in ids):
        return True
    columns = zip(*(row.cells for row in others if len(row.cells) > 1), strict=False)
    return any(all(_NUMBER.fullmatch(cell) for cell in column) for column in columns)
