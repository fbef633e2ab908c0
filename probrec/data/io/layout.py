"""Where the table lies in delimited text: its separator, any title and header, and its first row."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, NoReturn

from probrec.data.columns import (
    ID_ROLES,
    NO_COLUMN,
    REST,
    Choice,
    Column,
    Maybe,
    Wanted,
    column_of,
    is_header,
    is_usual_id_name,
    locate,
)
from probrec.errors import InputError

NO_SEPARATOR = "\x1f"  # that of a plain list, whose lines are whole ids
MAX_TOP_ROWS = 50  # the rows that are searched for a header, and that show the table's shape
_SEPARATORS = ("::", "\t", ";", ",", "|")  # in order of trust. A space is the last resort
_NUMBER = re.compile(r"\s*-?\d+([.,]\d*)?\s*")
_RULE = re.compile(r"[-+| ]*--[-+| ]*")  # a database's line under its header
_LIKELY_ID_NAME = re.compile(r"(?i:customer|buyer|member|client|product|sku|movie|id|.*[_ ]id)|.*[a-z]I[dD]")


@dataclass(frozen=True)
class Layout:
    separator: str
    start: int  # of the first row of data, in bytes
    width: int  # the number of cells in a row
    positions: dict[str, int]  # of each role's column
    header: list[str] | None = None


class _Row(NamedTuple):
    start: int  # in bytes
    stop: int
    cells: list[str]


def find_layout(top: bytes, wanted: Wanted, may_be_list: bool) -> Layout:
    """Inspect the start of a UTF-8 text. If it `may_be_list`, then with no header each line is one item."""
    layout = _layout_by_header(top, wanted) or _layout_by_spaced_header(top, wanted)
    if layout is not None:
        return layout
    if may_be_list:
        return Layout(NO_SEPARATOR, start=0, width=1, positions={"item": 0})
    return _layout_by_position(top, wanted)


def _layout_by_header(top: bytes, wanted: Wanted) -> Layout | None:
    """The header is the first row that names the id columns, when it is split by any of the separators."""
    readers = {separator: _split_rows(top, separator) for separator in _SEPARATORS}
    for _ in range(MAX_TOP_ROWS):
        for separator, reader in readers.items():
            row = next(reader, None)
            if row is None or not is_header(row.cells, wanted):
                continue
            below = list(islice(reader, MAX_TOP_ROWS))
            row_separator = separator if len(row.cells) > 1 else NO_SEPARATOR
            return _layout_below(row, below, row_separator, locate(row.cells, wanted))
    return None


def _layout_by_spaced_header(top: bytes, wanted: Wanted) -> Layout | None:
    """Any title has spaces, and may have the word "item", so such a header must name two columns."""
    rows = _top_rows(top, " ")
    for number, row in enumerate(rows):
        if not is_header(row.cells, wanted):
            continue
        positions = locate(row.cells, wanted)
        if len(positions) > 1:
            return _layout_below(row, rows[number + 1 :], " ", positions)
    return None


def _layout_below(header: _Row, rows: list[_Row], separator: str, positions: dict[str, int]) -> Layout:
    start = header.stop
    if rows and _RULE.fullmatch("".join(rows[0].cells)):
        start = rows[0].stop
        rows = rows[1:]

    # The rows, or the header alone, may end with a spare separator. The rows' width is then the table's.
    width = len(header.cells)
    row_width = _commonest_width(rows) or width
    shared_width = min(row_width, width)
    if all(_are_blank(row.cells[shared_width:]) for row in (header, *rows)):
        width = row_width
    positions = {role: position for role, position in positions.items() if position < width}
    return Layout(separator, start, width, positions, header.cells)


def _layout_by_position(top: bytes, wanted: Wanted) -> Layout:
    """No row names the ids, so the columns come in the order of `wanted`, or at the positions given."""
    separator = _guess_separator(top)
    first, *others = _without_titles(_top_rows(top, separator))
    cells = first.cells

    is_numbered = _is_numbered_header(cells, others)
    start = 1 if is_numbered and not cells[0] else 0  # pandas writes its index under a blank name
    stop = len(cells)
    if all(_are_blank(row.cells[-1:]) for row in (first, *others)):  # each row ends with a spare separator
        stop -= 1
    filled = range(start, stop)

    given = {role: _given_column(choice) for role, choice in wanted.items()}
    has_number = any(_NUMBER.fullmatch(cell) for cell in cells)
    fits_usual_order = has_number and (len(filled) <= len(wanted) or REST in wanted)
    if _has_names(given) or not (_has_positions(given) or fits_usual_order):
        _refuse_columns(cells, wanted)
    positions = locate(range(len(cells)), _with_usual_positions(given, filled))

    id_cells = [cells[positions[role]] for role in ID_ROLES if role in positions]
    if is_numbered or (not has_number and _look_like_names(id_cells, others)):
        return _layout_below(first, others, separator, positions)
    return Layout(separator, first.start, len(cells), positions)


def _guess_separator(top: bytes) -> str:
    for separator in (*_SEPARATORS, " "):
        if _commonest_width(_top_rows(top, separator)) > 1:
            return separator
    return ","


def _without_titles(rows: list[_Row]) -> list[_Row]:
    """A title above the table fills one cell, where a row fills at least those of its ids."""
    n_filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows]
    needed = min(len(ID_ROLES), max(n_filled))
    first = next(number for number, count in enumerate(n_filled) if count >= needed)
    return rows[first:]


def _given_column(choice: Choice) -> Column | None:
    """With no header, a name that was only recalled says nothing, and a `Maybe` is not there."""
    if isinstance(choice, Maybe):
        return NO_COLUMN
    column = column_of(choice)
    if isinstance(choice, str) or isinstance(column, int) or column == NO_COLUMN:
        return column
    return None


def _has_names(given: Mapping[str, Column | None]) -> bool:
    return any(isinstance(column, str) and column != NO_COLUMN for column in given.values())


def _has_positions(given: Mapping[str, Column | None]) -> bool:
    return any(isinstance(column, int) for column in given.values())


def _refuse_columns(cells: list[str], wanted: Wanted) -> NoReturn:
    by_name = {role: None if isinstance(choice, int) else choice for role, choice in wanted.items()}
    locate(cells, by_name)  # its error, if it has one, says which column is missing
    raise InputError("Give the columns all by name or all by position.")


def _with_usual_positions(given: Mapping[str, Column | None], filled: range) -> Wanted:
    """The nth role takes the nth column. Once the user gives any position, only the ids do so."""
    chosen = dict(given)
    for role, position in zip(given, filled, strict=False):
        may_guess = role in ID_ROLES or (role != REST and not _has_positions(given))
        if given[role] is None and may_guess:
            chosen[role] = position
    return chosen


def _is_numbered_header(cells: list[str], others: Sequence[_Row]) -> bool:
    """Whether this is the header 0,1,2 that pandas writes, and not user 0 with item 1."""
    numbers = cells if cells[0] else cells[1:]
    if len(numbers) < 2 or numbers != [str(position) for position in range(len(numbers))]:
        return False
    if len(cells) > 2:
        return True
    ids = [cell for row in others for cell in row.cells[:2]]
    is_whole_file = len(others) < MAX_TOP_ROWS - 1
    ids_count_from_zero = all(map(str.isdigit, ids)) and ("0" in ids or is_whole_file)
    return not ids_count_from_zero


def _look_like_names(id_cells: list[str], others: Sequence[_Row]) -> bool:
    """Whether a first row with no number is a header: by its ids, or by a column of numbers below it."""
    if any(is_usual_id_name(cell) for cell in id_cells):
        return True
    if all(_LIKELY_ID_NAME.fullmatch(cell.strip()) for cell in id_cells):
        return True
    rows = [row.cells for row in others if len(row.cells) > 1]
    columns = zip(*rows, strict=False)
    return any(all(_NUMBER.fullmatch(cell) for cell in column) for column in columns)


def _top_rows(top: bytes, separator: str) -> list[_Row]:
    return list(islice(_split_rows(top, separator), MAX_TOP_ROWS))


def _split_rows(top: bytes, separator: str) -> Iterator[_Row]:
    """The rows that are not blank. A quoted cell may hold separators and line ends."""
    cell_end = rb"%s|\r\n?|\n|\Z" % re.escape(separator.encode())
    pattern = re.compile(rb'(?:"(?P<quoted>(?:[^"]++|"")*+)" *|(?P<bare>.*?))(?P<end>%s)' % cell_end)
    start = 0
    cells = []
    for found in pattern.finditer(top):
        cell = found["bare"] if found["quoted"] is None else found["quoted"].replace(b'""', b'"')
        cells.append(cell.decode(errors="replace"))
        if found["end"] == separator.encode():
            continue
        if not _are_blank(cells):
            yield _Row(start, found.end(), cells)
        start = found.end()
        cells = []


def _are_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _commonest_width(rows: Sequence[_Row]) -> int:
    """The number of cells that more than half of the rows have, or 0 if there is none."""
    if not rows:
        return 0
    width, count = Counter(len(row.cells) for row in rows).most_common(1)[0]
    return width if 2 * count > len(rows) else 0
