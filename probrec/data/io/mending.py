"""Repairs to delimited text that a parser would refuse or misread.

The patterns need the `regex` library, for (*SKIP) to pass over what is sound and for searching backwards.
"""

import re
from typing import NamedTuple

import regex

from probrec.errors import InputError


class EscapedText(NamedTuple):
    text: bytes
    stray_cells: set[str]  # those that open with a quote that never closes


def escape_stray_quotes(text: bytes, separator: bytes, width: int) -> EscapedText:
    """Make plain text of each quote that opens a cell and does not close it."""
    within_cell = rb"[^%s\r\n]" % re.escape(separator)
    opening = rb'(?<!%s)"' % within_cell
    closing = rb'" *(?!%s)' % within_cell
    closed_on_its_line = rb'(?:[^"\r\n]++|"")*+' + closing
    closed_on_a_later_line = rb'(?:[^"]++|"")*+' + closing
    never_closed = within_cell + b"*"
    pattern = rb"%s(?:%s(*SKIP)(*FAIL)|(?P<lines>%s)|%s)" % (
        opening,
        closed_on_its_line,
        closed_on_a_later_line,
        never_closed,
    )
    stray_cells = set()

    def escape(found: regex.Match[bytes]) -> bytes:
        if found.group("lines"):
            return _escape_if_rows(found, separator, width)
        stray_cells.add(found.group().decode())
        return _quote(found.group())

    escaped = regex.sub(pattern, escape, text)
    return EscapedText(escaped, stray_cells)


def _escape_if_rows(found: regex.Match[bytes], separator: bytes, width: int) -> bytes:
    """A cell of several lines stays, unless those lines are whole rows, as between "Great and 12"."""
    cell = found.group()
    before = regex.match(rb"(?r)[^\r\n]*", found.string, endpos=found.start()).group()
    after = regex.match(rb"[^\r\n]*", found.string, pos=found.end()).group()
    lines = (before + cell + after).splitlines()
    if any(line.count(separator) != width - 1 for line in lines):
        return cell
    # Prose holds commas, so such lines may be either. Only tabs settle that they are rows.
    if separator != b"\t":
        first_line = lines[0][:80].decode(errors="replace")
        raise InputError(f"A quote in the line {first_line!r} swallows rows.")
    first_cell = re.split(rb"[\t\r\n]", cell, maxsplit=1)[0]
    return _quote(first_cell) + cell[len(first_cell) :]


def _quote(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'


def drop_spare_separators(text: bytes, separator: bytes, width: int) -> bytes:
    """Drop the separators that end a line after its `width` cells."""
    escaped = re.escape(separator)
    cell = rb'(?>"(?:[^"]++|"")*+"|[^%s\r\n]*+)' % escaped
    whole_row = rb"(?<![^\r\n])(?:%s%s){%d}%s" % (cell, escaped, width - 1, cell)
    spare_separators = rb"%s+(?![^\r\n])" % escaped
    return regex.sub(whole_row + rb"(*SKIP)\K" + spare_separators, b"", text)
