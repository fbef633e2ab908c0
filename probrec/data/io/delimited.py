"""The wanted columns of delimited text, as people save it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from probrec.data import categoricals, ids
from probrec.data.columns import ID_ROLES, Column, Wanted
from probrec.data.io.charsets import as_utf8
from probrec.data.io.layout import NO_SEPARATOR, Layout, find_layout
from probrec.data.io.mending import drop_spare_separators, escape_stray_quotes
from probrec.data.io.parts import Part, without_repeated_headers
from probrec.data.io.summary_lines import begins_with_total, footer_length, is_footer_line
from probrec.data.io.tables import id_roles
from probrec.data.io.unpacking import Raw
from probrec.errors import InputError

MAX_ROW_BYTES = 1 << 22
_MAX_FOOTER_BYTES = 1000
_FILLER = b'\r\n\t ,;|:"\x1a'  # a text of nothing else has no cells. DOS ends a file with the last


def read_delimited(raw: Raw, wanted: Wanted, encoding: str | None, may_be_list: bool = False) -> Part:
    """The wanted columns, as text."""
    raw, notes = as_utf8(raw, encoding)
    top = raw[:MAX_ROW_BYTES]
    if not top.strip(_FILLER):
        return Part.empty(wanted)
    layout = find_layout(top, wanted, may_be_list)

    # The tail includes the line end above the first row, since a footer may be all that there is.
    tail_start = max(layout.start - 1, len(raw) - _MAX_FOOTER_BYTES, 0)
    footer_bytes = footer_length(raw[tail_start:])
    body = _Body(raw, layout, stop=len(raw) - footer_bytes)
    frame = _to_pandas(body.read())

    losses = []
    if body.has_totals:
        losses.append("lines of totals left out")
        notes.append(losses[-1])
    if footer_bytes:
        notes.append("a footer left out")

    header: list[Column] = list(range(layout.width))
    if layout.header is None:
        notes.append("no header")
    elif layout.header[-1].isdigit():  # such a header names nothing, and may have been a row
        losses.append(f"the first row, {','.join(layout.header)}, taken for a header")
        notes.append(losses[-1])
    else:
        header = list(layout.header)
        frame = without_repeated_headers(frame, header, layout.positions)

    frame = frame.assign(**{role: ids.tidy(frame[role].array) for role in id_roles(frame)})
    part = Part.of(frame, header, layout.positions)
    return replace(part, notes=notes, losses=losses, has_header=layout.header is not None)


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    """Ids and values repeat a great deal, so they become categories. Each column has a thread."""

    def convert(role: str) -> pd.Series | pd.Categorical:
        if role in (*ID_ROLES, "value"):
            return categoricals.distinct(table[role])
        return table[role].to_pandas()

    roles = table.column_names
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = list(pool.map(convert, roles))
    return pd.DataFrame(dict(zip(roles, columns, strict=True)), copy=False)


class _Body:
    """The rows between the header and any footer. They are mended only if they do not parse as they are."""

    def __init__(self, raw: Raw, layout: Layout, stop: int) -> None:
        self.layout = layout
        if layout.separator == "::":  # Arrow splits on one character
            self.separator = NO_SEPARATOR
            self.text = pa.py_buffer(raw[layout.start : stop].replace(b"::", NO_SEPARATOR.encode()))
            self.has_quotes = False
        else:
            self.separator = layout.separator
            self.text = pa.py_buffer(raw)[layout.start : stop]
            self.has_quotes = raw.find(b'"', layout.start) >= 0
        # The latest parse sets these two.
        self.ragged_rows: list[pa.csv.InvalidRow] = []
        self.has_totals = False

    def read(self) -> pa.Table:
        """The wanted columns, named by role."""
        table = self._parse()
        # A stray quote may swallow rows and still leave a table, but then one with fewer rows than lines.
        if table is not None and (not self.has_quotes or len(table) == self._count_lines()):
            return table

        stray_cells = self._mend()
        table = self._parse()
        if table is None:
            row = self.ragged_rows[0]
            line = row.text.replace(NO_SEPARATOR, "::")
            raise InputError(
                f"The line {line[:100]!r} has {row.actual_columns} fields, "
                f"where the table has {row.expected_columns}."
            )
        if stray_cells:
            _check_no_stray_ids(table, stray_cells)
        return table

    def _mend(self) -> set[str]:
        """Mend the text, and return the cells whose quote never closed."""
        text = self.text.to_pybytes()
        separator = self.separator.encode()
        stray_cells: set[str] = set()
        if self.has_quotes:
            text, stray_cells = escape_stray_quotes(text, separator, self.layout.width)
        if self.ragged_rows:
            text = drop_spare_separators(text, separator, self.layout.width)
        self.text = pa.py_buffer(text)
        return stray_cells

    def _count_lines(self) -> int:
        """They are counted in blocks, so that no mask is as large as the text."""
        characters = np.frombuffer(self.text, np.uint8)
        blocks = np.array_split(characters[:-1], 1 + len(characters) // MAX_ROW_BYTES)
        return 1 + sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)

    def _parse(self) -> pa.Table | None:
        """The table, or None if a row has another number of cells."""
        self.ragged_rows = []
        self.has_totals = False
        names = [str(position) for position in range(self.layout.width)]
        kept = [names[position] for position in self.layout.positions.values()]
        read_options = pa.csv.ReadOptions(column_names=names, block_size=MAX_ROW_BYTES)
        parse_options = pa.csv.ParseOptions(
            delimiter=self.separator,
            quote_char='"' if self.has_quotes else False,
            newlines_in_values=self.has_quotes,
            invalid_row_handler=self._on_ragged_row,
        )
        convert_options = pa.csv.ConvertOptions(
            include_columns=list(dict.fromkeys(kept)),
            column_types=dict.fromkeys(kept, pa.large_string()),
            check_utf8=False,
            null_values=ids.BLANKS,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        text = self.text if self.text.size else pa.py_buffer(b"\n")  # Arrow refuses an empty text
        try:
            table = pa.csv.read_csv(text, read_options, parse_options, convert_options)
        except pa.ArrowInvalid as error:
            if self.ragged_rows:
                return None
            raise InputError(
                f"This is not a delimited text file with rows of up to {MAX_ROW_BYTES:,} bytes. "
                f"Look for a stray quote ({error})."
            ) from None
        return table.select(kept).rename_columns(list(self.layout.positions))

    def _on_ragged_row(self, row: pa.csv.InvalidRow) -> str:
        """Tell Arrow to skip a line that is no row of data, and to stop at any other."""
        line = row.text.strip(" \t\x1a" + self.separator)
        header_line = self.separator.join(self.layout.header or ()).strip(self.separator)
        if line in ("", header_line):
            return "skip"
        is_short = row.actual_columns < row.expected_columns
        if is_footer_line(line) or (is_short and begins_with_total(line)):
            self.has_totals = True
            return "skip"
        self.ragged_rows.append(row)
        return "error"


def _check_no_stray_ids(table: pa.Table, stray_cells: set[str]) -> None:
    """A stray quote is harmless in a remark, but it would make a new id of a known one."""
    for role in ID_ROLES:
        if role not in table.column_names:
            continue
        stray_ids = stray_cells & set(table[role].unique().to_pylist())
        if stray_ids:
            raise InputError(f"A quote opens in the {role} {stray_ids.pop()[:60]!r} and never closes.")
