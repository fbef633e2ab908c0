"""Scoring items that were not in the training data, from their text."""

from dataclasses import replace

import numpy as np
import pandas as pd

from probrec.api.code import Code
from probrec.data.columns import Column, Columns, Maybe, Recalled
from probrec.data.io.side_tables import item_table, key_of
from probrec.data.io.titles import read_titles
from probrec.data.notes import tally
from probrec.errors import InputError
from probrec.memory import refusing_out_of_memory
from probrec.serving.abilities import NEW_ITEMS, NewItems
from probrec.serving.fitted import Fitted
from probrec.text.encoders import Encoder


@refusing_out_of_memory("Adding the items")
def add_items(
    fitted: Fitted,
    code: Code,
    table: object,
    text: Columns = None,
    item: Column | None = None,
    encoder: Encoder | None = None,
    encoding: str | None = None,
) -> Fitted:
    """`fitted` itself, if it has all the table's items."""
    training = fitted.training
    if fitted.text is None:
        raise NEW_ITEMS.refused(training.model)
    model = NEW_ITEMS.of(code.require_model(training, "New items need"), training.model)
    if fitted.context is not None:
        raise InputError("A model with context cannot take new items. Fit it again with the larger table.")

    titles, table_notes = _read_titles(fitted, table, text, item, encoding)
    is_new = fitted.items.match(titles.index) < 0
    if not is_new.any():
        return fitted
    new = NewItems(fitted.text, fitted.evidence.sum(axis=0), titles, is_new, encoder)
    result, new_text = model.add_items(fitted.result, new)

    items = fitted.items.extended(titles.index)
    observed = fitted.observed.copy()
    observed.resize(len(fitted.users), len(items))
    old_titles = [""] * len(fitted.items) if fitted.titles is None else fitted.titles.tolist()
    popularity = None if fitted.popularity is None else np.pad(fitted.popularity, (0, is_new.sum()))
    counts = tally({"items added": is_new.sum(), "already known and left as they were": (~is_new).sum()})
    note = ", ".join([*counts, *table_notes, *new_text.notes])
    return replace(
        fitted,
        items=items,
        observed=observed,
        result=result,
        training=replace(training, notes=[*training.notes, note]),
        titles=pd.Series([*old_titles, *new.titles], items.ids),
        text=fitted.text.followed_by(new_text),
        popularity=popularity,
    )


def _read_titles(
    fitted: Fitted, table: object, text: Columns, item: Column | None, encoding: str | None
) -> tuple[pd.Series, list[str]]:
    """From the columns that the first table had, unless others are named."""
    reading = fitted.training.reading
    former = reading.item_text or reading.text or []
    names = [column for column in former if isinstance(column, str)]
    if text is None and names and len(names) == len(former):
        text = [Recalled(names[0]), *map(Maybe, names[1:])]  # type: ignore[list-item]
    key = key_of(item, reading.item_key, reading.item)
    return read_titles(item_table(table, key, text, encoding=encoding))
