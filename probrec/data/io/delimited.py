"""Delimited text as people save it: its encoding, its footers, and its stray quotes and separators."""

import codecs
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import regex

from probrec.data import ids
from probrec.data.columns import ID_ROLES, Wanted
from probrec.data.io.files import Raw
from probrec.data.io.layout import NO_SEPARATOR, Layout, find_layout
from probrec.errors import InputError

LONGEST_ROW = 1 << 22  # in bytes
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]  # what spreadsheets write
_FOOTER = (
    rb"(?i:\(?\d+ (?:rows?|row\(s\))(?: affected| selected| returned| in set)?\)?\.?|Completion time: .*)"
)
_TOTAL = re.compile(r"(?i)\W*(grand ?|sub-?)?totals?\b")


@dataclass(frozen=True)
class Part:
    """One file's wanted columns, named by role."""

    frame: pd.DataFrame
    names: dict[str, str | int] = field(default_factory=dict)  # each role's header, or else its position
    unused: list[str | int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def empty(cls, wanted: Wanted) -> "Part":
        return cls(pd.DataFrame(columns=[role for role in ID_ROLES if role in wanted]))


def as_utf8(raw: Raw, encoding: str | None) -> tuple[Raw, list[str]]:
    """Without byte-order marks, which joined exports repeat. Also a note of any other encoding."""
    is_ascii = np.frombuffer(raw, np.uint8).max(initial=0) < 128
    if b"\0" not in raw[:4] and (encoding is None if is_ascii else _is_utf8(raw)):
        notes = ["read as UTF-8"] if encoding else []
        has_marks = not is_ascii and raw.find(codecs.BOM_UTF8) >= 0
        return raw[:].replace(codecs.BOM_UTF8, b"") if has_marks else raw, notes

    from charset_normalizer import from_bytes

    if encoding is None and b"\0" not in raw[:4] and re.search(rb"\xc3[\x80-\xbf]|\xe2\x80[\x90-\xa6]", raw):
        raise InputError(
            "This text is partly UTF-8. Mend it, or name one encoding with encoding= (--encoding)."
        )
    try:
        encoding = encoding or from_bytes(raw[:], cp_isolation=_ENCODINGS)[0].encoding
        return str(raw, encoding).replace("\ufeff", "").encode(), [f"read as {encoding}"]
    except (UnicodeError, LookupError):
        raise InputError(
            f"This is not {encoding or 'UTF-8, UTF-16 or cp1252'} text. "
            "Name its encoding with encoding= (--encoding), such as cp1251 or shift_jis."
        ) from None


def _is_utf8(raw: Raw) -> bool:
    offsets = pa.py_buffer(np.array([0, len(raw)], np.int64))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(raw)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def parse(raw: Raw, wanted: Wanted, encoding: str | None, may_be_list: bool = False) -> Part:
    """The wanted columns, as text."""
    raw, notes = as_utf8(raw, encoding)
    top = raw[:LONGEST_ROW]
    if not top.strip(b'\r\n\t ,;|:"\x1a'):
        return Part.empty(wanted)
    layout = find_layout(top, wanted, may_be_list)
    tail = raw[max(layout.start - 1, len(raw) - 1000, 0) :]
    footer = re.search(rb"(?:[\r\n]\s*%s[\t,; ]*)+\s*\Z" % _FOOTER, tail)
    stop = len(raw) - (len(footer.group()) - 1 if footer else 0)
    table = _Body(raw, layout, stop).read(notes)
    if footer:
        notes.append("a footer left out")

    def converted(role: str) -> pd.Series | pd.Categorical:
        if role in (*ID_ROLES, "value"):
            return ids.distinct(table[role])
        return table[role].to_pandas()

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = dict(zip(layout.positions, pool.map(converted, layout.positions), strict=True))
    frame = pd.DataFrame(columns, copy=False)
    header: list[str | int] = list(range(layout.width))
    if layout.header is None:
        notes.append("no header")
    elif layout.header[-1].isdigit():
        notes.append(f"the first row, {','.join(layout.header)}, taken for a header")
    else:
        header = list(layout.header)
        frame = without_headers(frame, layout.header, layout.positions)
    frame = frame.assign(**{role: ids.tidy(frame[role].array) for role in ID_ROLES if role in frame})
    return describe_part(frame, header, layout.positions, notes)


def describe_part(frame: pd.DataFrame, header: list, positions: dict[str, int], notes: list[str]) -> Part:
    names = {role: header[at] for role, at in positions.items()}
    unused = [name for at, name in enumerate(header) if at not in positions.values() and name != ""]
    return Part(frame, names, unused, notes)


def without_headers(frame: pd.DataFrame, header: list, positions: dict[str, int]) -> pd.DataFrame:
    """Joined exports repeat the header."""
    roles = [role for role in ID_ROLES if role in frame]
    if not all(frame[role].cat.categories.isin(header).any() for role in roles):
        return frame
    # One id alone may well be the name of another column, as an item called "price" is.
    names = header if len(roles) > 1 else [header[positions[roles[0]]]]
    is_header = np.logical_and.reduce([frame[role].isin(names) for role in roles])
    for role, at in positions.items():
        cells = frame[role][is_header]
        if len(roles) > 1 and cells.isin(header).all() and (cells != header[at]).any():
            raise InputError(
                "The header comes again with its columns in another order. Read the parts apart."
            )
    kept = frame[~is_header]
    return kept.assign(**{role: ids.in_order(kept[role]) for role in roles})


class _Body:
    """The rows below the header. They are read as they are, and mended only if that goes wrong."""

    def __init__(self, raw: Raw, layout: Layout, stop: int) -> None:
        self.layout, self.separator = layout, layout.separator
        self.text = pa.py_buffer(raw)[layout.start : stop]
        self.is_quoted = self.separator != "::" and raw.find(b'"', layout.start) >= 0
        if self.separator == "::":  # parsers split on one character
            self.separator = NO_SEPARATOR
            self.text = pa.py_buffer(raw[layout.start : stop].replace(b"::", NO_SEPARATOR.encode()))
        self.ragged: list[pa.csv.InvalidRow] = []
        self.summary_rows = 0
        self.strays: list[str] = []

    def read(self, notes: list[str]) -> pa.Table:
        table = self._parsed()
        if table is None or (self.is_quoted and len(table) != self._count_lines()):
            self._mend()
            table = self._parsed()
        if table is None:
            row = self.ragged[0]
            raise InputError(
                f"The line {row.text.replace(NO_SEPARATOR, '::')[:100]!r} has {row.actual_columns} fields, "
                f"where the table has {row.expected_columns}."
            )
        for role in set(ID_ROLES) & set(table.column_names) if self.strays else ():
            if odd := set(self.strays) & set(table[role].unique().to_pylist()):
                raise InputError(f"A quote opens in the {role} {odd.pop()[:60]!r} and never closes.")
        if self.summary_rows:
            notes.append("lines of totals left out")
        return table

    def _count_lines(self) -> int:
        letters = np.frombuffer(self.text, np.uint8)
        parts = np.array_split(letters[:-1], 1 + len(letters) // LONGEST_ROW)
        return 1 + sum(int(np.count_nonzero(part == ord("\n"))) for part in parts)

    def _parsed(self) -> pa.Table | None:
        """None if a row has another number of cells."""
        self.ragged, self.summary_rows = [], 0
        names = [str(at) for at in range(self.layout.width)]
        kept = [names[at] for at in self.layout.positions.values()]
        try:
            table = pa.csv.read_csv(
                self.text if self.text.size else pa.py_buffer(b"\n"),  # Arrow refuses an empty text
                pa.csv.ReadOptions(column_names=names, block_size=LONGEST_ROW),
                pa.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=self.is_quoted and '"',
                    newlines_in_values=self.is_quoted,
                    invalid_row_handler=self._on_ragged_row,
                ),
                pa.csv.ConvertOptions(
                    include_columns=list(dict.fromkeys(kept)),
                    column_types=dict.fromkeys(kept, pa.large_string()),
                    check_utf8=False,
                    null_values=ids.BLANKS,
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if self.ragged:
                return None
            raise InputError(
                f"This is not a delimited text file with rows of up to {LONGEST_ROW:,} bytes. "
                f"Look for a stray quote ({error})."
            ) from None
        return table.select(kept).rename_columns(list(self.layout.positions))

    def _on_ragged_row(self, row: pa.csv.InvalidRow) -> str:
        text = row.text.strip(" \t\x1a" + self.separator)
        if not text or text == self.separator.join(self.layout.header or ()).strip(self.separator):
            return "skip"
        if re.fullmatch(_FOOTER, text.encode()) or (
            _TOTAL.match(text) and row.actual_columns < row.expected_columns
        ):
            self.summary_rows += 1
            return "skip"
        self.ragged.append(row)
        return "error"

    def _mend(self) -> None:
        """Make stray quotes text, and drop spare separators at the ends of rows."""
        text, parts = self.text.to_pybytes(), {b"sep": re.escape(self.separator.encode())}
        if self.is_quoted:
            opening, closing = rb'(?<![^%(sep)s\r\n])"' % parts, rb'" *(?![^%(sep)s\r\n])' % parts
            on_one_line, on_several = rb'(?:[^"\r\n]++|"")*+' + closing, rb'(?:[^"]++|"")*+' + closing
            stray = rb"[^%(sep)s\r\n]*" % parts
            pattern = rb"%s(?:%s(*SKIP)(*FAIL)|(%s)|%s)" % (opening, on_one_line, on_several, stray)
            text = regex.sub(pattern, self._quoted, text)
        if self.ragged:
            cell = rb'(?>"(?:[^"]++|"")*+"|[^%(sep)s\r\n]*+)' % parts
            row = rb"(?<![^\r\n])(?:%s%s){%d}%s" % (cell, parts[b"sep"], self.layout.width - 1, cell)
            text = regex.sub(row + rb"(*SKIP)\K%(sep)s+(?![^\r\n])" % parts, b"", text)
        self.text = pa.py_buffer(text)

    def _quoted(self, found: regex.Match[bytes]) -> bytes:
        """A cell of several lines stays, unless those lines are rows, as between "Great and 12"."""
        cell, separator = found.group(), self.separator.encode()
        if not found.group(1):
            self.strays.append(cell.decode())
            return _as_quoted(cell)
        before = regex.match(rb"(?r)[^\r\n]*", found.string, endpos=found.start()).group()
        after = regex.match(rb"[^\r\n]*", found.string, pos=found.end()).group()
        lines = (before + cell + after).splitlines()
        if any(line.count(separator) != self.layout.width - 1 for line in lines):
            return cell
        if separator != b"\t":
            raise InputError(f"A quote in the line {lines[0][:80].decode(errors='replace')!r} swallows rows.")
        first = re.split(rb"[\t\r\n]", cell, maxsplit=1)[0]
        return _as_quoted(first) + cell[len(first) :]


def _as_quoted(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'
