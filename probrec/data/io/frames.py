"""The wanted columns of a data frame: one of pandas, or any that Arrow can read."""

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like

from probrec.data import ids
from probrec.data.columns import ID_ROLES, Wanted, locate
from probrec.data.io.parts import Part
from probrec.data.io.sources import ArrowFrame, ArrowStream
from probrec.errors import InputError

# Integers with blanks would become floats, which round long ids.
_NULLABLE_INTEGERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def read_frame(source: object, wanted: Wanted, may_be_list: bool) -> Part:
    """If the source `may_be_list`, a lone column holds items, whatever it is called."""
    if may_be_list and isinstance(source, ArrowFrame) and len(source.columns) == 1:
        wanted = {"item": 0}
    if isinstance(source, pd.DataFrame):
        return _from_pandas(source, wanted)
    if isinstance(source, ArrowStream):
        return _from_arrow(pa.table(source), wanted)
    raise InputError(f"Expected a file's path or a data frame, not {type(source).__name__}.")


def _from_pandas(source: pd.DataFrame, wanted: Wanted) -> Part:
    if source.shape == (0, 0):
        return Part.empty(wanted)
    header = list(source.columns)
    positions = locate(header, wanted)
    frame = pd.DataFrame({role: source.iloc[:, position].array for role, position in positions.items()})
    _normalize_cells(frame)
    return Part.of(frame, header, positions)


def _from_arrow(source: pa.Table, wanted: Wanted) -> Part:
    header = source.column_names
    positions = locate(header, wanted)
    picked = pa.table({role: source.column(position) for role, position in positions.items()})
    frame = picked.to_pandas(types_mapper=_NULLABLE_INTEGERS.get, date_as_object=False)
    _normalize_cells(frame)
    return Part.of(frame, header, positions)


def _normalize_cells(frame: pd.DataFrame) -> None:
    """In place, ids become whole numbers or text, and a list of labels becomes one cell of text."""
    for role in frame:
        column = frame[role]
        if role in ID_ROLES:
            frame[role] = ids.from_frame(column)
        elif _holds_lists(column):
            frame[role] = column.astype(object).map(_as_one_cell, na_action="ignore")


def _holds_lists(column: pd.Series) -> bool:
    """The first cell that is not blank decides."""
    return column.dtype.kind == "O" and column.dropna()[:1].map(is_list_like).any()


def _as_one_cell(cell: Iterable[object]) -> str:
    return "|".join(map(str, cell)) if is_list_like(cell) else str(cell)
