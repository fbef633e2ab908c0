"""The lines that a report or a database adds to a table: totals, and a footer that counts the rows."""

import re

import numpy as np
import pandas as pd

from probrec.data.io.tables import Table, id_roles

_TOTAL = r"(grand ?|sub-?)?totals?"
_TOTAL_INITIALS = ("T", "t", "G", "g", "S", "s")
_FOOTER_LINE = (
    rb"(?i:\(?\d+ (?:rows?|row\(s\))(?: affected| selected| returned| in set)?\)?\.?|Completion time: .*)"
)


def begins_with_total(line: str) -> bool:
    return re.match(rf"(?i)\W*{_TOTAL}\b", line) is not None


def is_footer_line(line: str) -> bool:
    """Whether this is a line such as "(2 rows affected)"."""
    return re.fullmatch(_FOOTER_LINE, line.encode()) is not None


def footer_length(tail: bytes) -> int:
    """How many bytes at the end of a text are a footer. The line end before the footer is not counted."""
    footer = re.search(rb"(?:[\r\n]\s*%s[\t,; ]*)+\s*\Z" % _FOOTER_LINE, tail)
    return 0 if footer is None else len(footer.group()) - 1


def are_totals(table: Table) -> np.ndarray:
    """By row, whether an id is "Total" and the other is blank, or the first id is and the row ends a file."""
    frame = table.frame
    found = np.zeros(len(frame), bool)
    if len(frame.columns) <= 1:  # a plain list has nothing to add up
        return found
    roles = id_roles(frame)
    for role in roles:
        totals = _ids_that_say_total(frame[role])
        if not totals:
            continue
        says_total = frame[role].isin(totals).to_numpy()
        lacks_id = frame[roles].isna().any(axis=1).to_numpy()
        ends_file = _are_last_of_file(table)
        found |= says_total & lacks_id
        is_real_id = (says_total & ~ends_file & ~lacks_id).any()  # there is a company of that name
        if role == roles[0] and not is_real_id:
            found |= says_total & ends_file
    return found


def _ids_that_say_total(column: pd.Series) -> list[str]:
    if column.dtype != "category":
        return []
    distinct = column.cat.categories
    candidates = distinct[distinct.str.startswith(_TOTAL_INITIALS)]  # a much faster test than the pattern
    return candidates[candidates.str.fullmatch(f"(?i){_TOTAL}:?")].tolist()


def _are_last_of_file(table: Table) -> np.ndarray:
    row_numbers = table.frame.index
    file_ends = [*table.file_starts.values(), row_numbers[-1]]
    stops = np.searchsorted(row_numbers, file_ends, "right")
    return np.isin(np.arange(1, len(row_numbers) + 1), stops)
