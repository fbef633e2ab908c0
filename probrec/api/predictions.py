"""The expected values of given (user, item) pairs."""

from collections.abc import Iterable, Mapping, Sized
from os import PathLike

import numpy as np
import pandas as pd

from probrec.api import frames
from probrec.api.later_rows import context_columns
from probrec.data.columns import Column
from probrec.data.context import rows_by_situation
from probrec.data.interactions import Interactions
from probrec.data.io.later_tables import read_pairs
from probrec.data.io.sources import is_table
from probrec.data.io.tables import Table
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, note_unused
from probrec.memory import refusing_out_of_memory
from probrec.serving.fitted import Fitted
from probrec.serving.situations import Context


@refusing_out_of_memory("The prediction")
def predict(
    fitted: Fitted,
    pairs: object,
    context: Context | None,
    interval: float | None,
    skip_unknown: bool,
    columns: Mapping[str, Column | None],
    encoding: str | None,
) -> pd.DataFrame:
    is_file = isinstance(pairs, str | PathLike | bytes)
    source = pairs if is_file else _as_frame(pairs)
    dimensions = context_columns(fitted) if context is None else None
    table = read_pairs(source, fitted.training.reading, columns, dimensions, encoding)
    asked = _without_unknown(fitted, table) if skip_unknown else _without_blanks(table)

    by_spelling = is_file or skip_unknown
    users = _indices(fitted.users, asked["user"], by_spelling)
    items = _indices(fitted.items, asked["item"], by_spelling)
    situations = asked.iloc[:, 2:]
    groups: list[tuple[Context | None, np.ndarray]] = [(context, np.arange(len(users)))]
    if len(situations.columns):
        groups = list(rows_by_situation(situations))

    predictions = np.empty(len(users), np.float32)
    for situation, rows in groups:
        scorer = fitted.in_context(situation).scorer
        if interval is not None:
            frames.check_has_posterior(fitted, scorer)
        predictions[rows] = scorer.predict(users[rows], items[rows])
    return pd.DataFrame(
        {
            "user": fitted.users.ids[users],
            "item": fitted.items.ids[items],
            **{dimension: conditions.array for dimension, conditions in situations.items()},
            "prediction": predictions,
            **frames.prediction_intervals(fitted, interval, users, items),
        }
    )


def _as_frame(pairs: object) -> object:
    if isinstance(pairs, Interactions):
        return pairs.to_frame()
    if is_table(pairs):
        return pairs
    rows: list[Sized] = list(pairs) if isinstance(pairs, Iterable) else [()]
    if not all(pd.api.types.is_list_like(row) and len(row) == 2 for row in rows):
        raise InputError("Expected (user, item) pairs, or a frame with those columns.")
    return pd.DataFrame(rows, columns=["user", "item"], dtype=object)


def _has_blank_id(table: Table) -> pd.Series:
    return table.frame[["user", "item"]].isna().any(axis=1)


def _without_blanks(table: Table) -> pd.DataFrame:
    is_blank = _has_blank_id(table)
    if is_blank.any():
        raise InputError(f"{table.describe_row(is_blank)} has a blank id.")
    return table.frame


def _without_unknown(fitted: Fitted, table: Table) -> pd.DataFrame:
    pairs = table.frame[~_has_blank_id(table)]
    is_known = (fitted.users.match(pairs["user"]) >= 0) & (fitted.items.match(pairs["item"]) >= 0)
    left_out = len(table.frame) - np.count_nonzero(is_known)
    if left_out:
        note_unused(f"Left out {left_out:,} pairs with an unknown id.")
    return pairs[is_known]


def _indices(vocabulary: Vocabulary, ids: pd.Series, by_spelling: bool) -> np.ndarray:
    return vocabulary.indices(vocabulary.cast(ids) if by_spelling else ids)
