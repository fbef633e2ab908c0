"""Rows that come after the fit, read as the training rows were."""

from dataclasses import replace
from typing import NamedTuple

from probrec.data.columns import Column, Maybe
from probrec.data.interactions import Interactions
from probrec.data.io.batches import Batch
from probrec.data.io.later_tables import SIDE_TABLE_OPTIONS, read_more
from probrec.data.io.side_tables import SideTables
from probrec.errors import InputError
from probrec.serving.fitted import Fitted
from probrec.serving.training import Settings


class LaterRows(NamedTuple):
    batch: Batch
    tables: SideTables


def read_like_training(fitted: Fitted, rows: object, options: Settings) -> Interactions:
    if isinstance(rows, Interactions) and not options:
        return fitted.as_trained(rows)
    batch, tables = read_later(fitted, rows, options, needs_values=False)
    return fitted.as_trained(batch.interactions().with_side_tables(tables))


def context_columns(fitted: Fitted) -> list[Maybe]:
    """For `read`: the dimensions of the context, if a file has them."""
    if fitted.context is None:
        return []
    return [Maybe(dimension) for dimension in fitted.context.dimensions]


def read_later(fitted: Fitted, rows: object, options: Settings, needs_values: bool) -> LaterRows:
    """`options` are those of `read`. The training rows' own fill in for the ones not given."""
    reading = fitted.training.reading
    options = {name: value for name, value in options.items() if value is not None}
    table_option_names = (*SIDE_TABLE_OPTIONS, "text") if "items" in options else SIDE_TABLE_OPTIONS
    table_options = {name: options.pop(name) for name in table_option_names if name in options}
    tables = SideTables.read(reading, encoding=options.get("encoding"), **table_options)

    if isinstance(rows, Interactions):
        unusable = set(options) - {"encoding"}
        if unusable:
            raise InputError(
                f"These rows are read already, so {unusable.pop()}= cannot apply. Give it to read."
            )
        return LaterRows(Batch.of(rows, keeps_values=reading.is_binary), _with_tables_of(rows, tables))

    recalled = replace(reading, context=None, is_binary=False)
    if reading.text:  # later rows may come without titles
        text: list[Column] = [Maybe(column) if isinstance(column, str) else column for column in reading.text]
        recalled = replace(recalled, text=text)
    return LaterRows(read_more(rows, recalled, options, needs_values), tables)


def _with_tables_of(rows: Interactions, tables: SideTables) -> SideTables:
    """The rows' own tables serve where no other is given."""
    if tables.items is None and rows.reading.has_item_table:
        tables = replace(tables, items=rows.items.ids)
    if tables.features is None:
        tables = replace(tables, features=rows.side_tables.get("item"))
    if tables.attributes is None:
        tables = replace(tables, attributes=rows.side_tables.get("user"))
    return tables
