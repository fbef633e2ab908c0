"""The wanted columns of a workbook's sheets."""

import io
from collections.abc import Sequence

import pandas as pd

from probrec.data import ids
from probrec.data.columns import Column, Wanted, is_header, locate
from probrec.data.io.layout import MAX_TOP_ROWS
from probrec.data.io.parts import Part, without_repeated_headers
from probrec.data.io.tables import id_roles
from probrec.data.io.unpacking import Raw
from probrec.errors import InputError, optional

Sheets = dict[str, pd.DataFrame]  # every cell of each sheet, under the sheet's name

_BLANK_CELLS = ["", "NULL", "\\N", "#N/A", "NaN"]  # fewer than in text, where quotes can keep an id "NA"


def open_workbook(raw: Raw) -> Sheets:
    optional("openpyxl", "excel")
    return pd.read_excel(io.BytesIO(raw), sheet_name=None, header=None, dtype=object, na_filter=False)


def read_sheets(sheets: Sheets, wanted: Wanted, may_be_list: bool) -> dict[str, Part]:
    """A part for each sheet that has a row that names the id columns."""
    parts = {}
    for name, cells in sheets.items():
        top = cells[:MAX_TOP_ROWS].to_numpy().tolist()
        header_row = next((number for number, row in enumerate(top) if is_header(row, wanted)), None)
        if header_row is not None:
            header = top[header_row]
            parts[name] = _read_rows(cells[header_row + 1 :], header, locate(header, wanted))
        elif may_be_list and len(sheets) == 1 and cells.shape[1] == 1:
            parts[name] = _read_rows(cells, header=[0], positions={"item": 0})
    if not parts:
        first_row: list[object] = next(
            (cells.iloc[0].tolist() for cells in sheets.values() if len(cells)), []
        )
        locate(first_row, wanted)  # its error, if it has one, says which column is missing
        raise InputError("A workbook's columns need a header, and must be given by name.")
    return parts


def _read_rows(rows: pd.DataFrame, header: Sequence[Column], positions: dict[str, int]) -> Part:
    frame = pd.DataFrame({role: rows.iloc[:, position] for role, position in positions.items()})
    frame = frame.mask(frame.isin(_BLANK_CELLS))
    frame = frame.assign(**{role: ids.as_text(frame[role]) for role in id_roles(frame)})
    frame = without_repeated_headers(frame, header, positions)
    return Part.of(frame.infer_objects(), header, positions)
