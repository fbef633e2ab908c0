"""A table's columns of context, and those that are derived from its times."""

import pandas as pd

from probrec.data.columns import Column, Columns, Maybe, listed, numbered
from probrec.data.context import check_context, check_part_of_time, conditions, from_times, is_derived
from probrec.data.io.tables import Table
from probrec.data.times import Times
from probrec.errors import InputError


def context_roles(columns: Columns) -> dict[str, Column]:
    """The columns to load. A part of the time is loaded only if the table has a column of its name."""
    choices: list[Column] = []
    for column in listed(columns):
        if is_derived(column):
            check_part_of_time(column)
            column = Maybe(column)
        choices.append(column)
    return numbered("context", choices)


def read_context(table: Table, columns: Columns, times: Times | None) -> pd.DataFrame | None:
    """From a table that was loaded with `context_roles`. None if all were `Maybe`, and none is there."""
    is_optional = all(isinstance(column, Maybe) for column in listed(columns))
    found = {}
    absent = []
    for role, column in context_roles(columns).items():
        if role in table.frame:
            name = column if isinstance(column, Maybe) else table.names[role]
            found[str(name)] = conditions(table.frame[role])
        elif is_derived(column) and (times is not None or not is_optional):
            found |= from_times(times, [str(column)])
        else:
            absent.append(column)
    if not found:
        return None
    if absent:
        present = next(iter(found))
        raise InputError(f"The context column {absent[0]!r} is missing, though {present!r} is there.")
    context = pd.DataFrame(found)
    check_context(context)
    return context
