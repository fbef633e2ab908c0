"""Users who were not in the training data: reading their histories, and folding them in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_list_like

from probrec.api.later_rows import read_like_training
from probrec.data.feedback import LARGEST_VALUE, capped
from probrec.data.interactions import Interactions
from probrec.data.io.reading import read
from probrec.data.io.sources import is_table
from probrec.data.vocabulary import Id, Ids, Vocabulary, as_index
from probrec.errors import InputError
from probrec.serving.abilities import NEW_USERS
from probrec.serving.fitted import Fitted
from probrec.serving.histories import Histories
from probrec.serving.results import Result

SOMEONE = Vocabulary(["new"], "user")

# One user's items, or a mapping from items to values. Or many users' rows, a path to them, or a mapping.
History: TypeAlias = Ids | Interactions


def fold_in(fitted: Fitted, histories: Histories) -> Result:
    return NEW_USERS.of(fitted.result, fitted.training.model).fold_in(histories)


def with_new_users(fitted: Fitted, history: History) -> Fitted:
    """The fit with these users in place of its own."""
    if isinstance(history, Mapping) and any(map(is_list_like, history.values())):
        history = _as_rows(fitted, history)
    if _is_rows(history):
        users, observed = _many_histories(fitted, read_like_training(fitted, history, {}))
        return with_users(fitted, users, observed)
    return with_users(fitted, SOMEONE, one_history(fitted, history).to_csr())


def with_users(fitted: Fitted, users: Vocabulary, observed: sp.csr_array) -> Fitted:
    newcomers = replace(fitted, users=users, observed=observed)
    return replace(newcomers, result=fold_in(fitted, Histories.of(newcomers.evidence)))


def one_history(fitted: Fitted, history: History) -> Histories:
    """From items, or from a mapping of items to values. Unknown items are left out."""
    if isinstance(history, Mapping):
        items = fitted.items.known(list(history), "of the history")
        values = _checked_values(list(history.values()), fitted.training.feedback)
        is_kept = items >= 0
        if fitted.training.feedback == "counts":
            is_kept &= values > 0
        items = items[is_kept]
        values = values[is_kept]
    else:
        items = fitted.items.known(history, "of the history")
        counts: np.ndarray = np.ones(len(items), np.float32)
        distinct = set(items.tolist())
        if len(distinct) < len(items) or -1 in distinct:
            items, counts = np.unique(items[items >= 0], return_counts=True)
        values = _implied_values(fitted, counts)
    values = capped(values.astype(np.float32, copy=False), fitted.training.bulk)
    return Histories(np.array([0, len(items)]), items, values, len(fitted.items))


def _is_rows(history: History) -> bool:
    if isinstance(history, list | tuple | dict):
        return False
    return isinstance(history, Interactions) or is_table(history) or getattr(history, "ndim", 1) == 2


def _checked_values(given: list[object], feedback: str) -> np.ndarray:
    values = np.array(given)
    least = -LARGEST_VALUE if feedback == "ratings" else 0
    are_numbers = values.dtype.kind in "iufb"
    if len(values) and not (are_numbers and least <= values.min() <= values.max() <= LARGEST_VALUE):
        raise InputError("A history's values must be numbers, and counts not negative.")
    return values


def _implied_values(fitted: Fitted, counts: np.ndarray) -> np.ndarray:
    """For items that come with no value. Where the training values were ratings, these items are liked."""
    training = fitted.training
    if training.feedback == "counts":
        return counts
    if training.predicts_ratings and len(counts):
        raise InputError(f"{training.model} needs the ratings too: history={{item: rating}}.")
    return np.full(len(counts), fitted.typical_liking, np.float32)


def _many_histories(fitted: Fitted, rows: Interactions) -> tuple[Vocabulary, sp.csr_array]:
    usable = rows.likings() if fitted.training.feedback == "counts" else rows
    pairs = usable.matrix.tocoo()
    used, columns = np.unique(pairs.col, return_inverse=True)
    items = fitted.items.known(rows.items.ids[used], "of the history")[columns]
    values = pairs.data if rows.has_values else _implied_values(fitted, pairs.data)

    is_known = items >= 0
    known_values = capped(values[is_known], fitted.training.bulk)
    shape = rows.n_users, len(fitted.items)
    observed = sp.csr_array((known_values, (pairs.row[is_known], items[is_known])), shape)
    with_rows = np.flatnonzero(np.bincount(rows.user_index))  # a part of a split keeps ids that it lacks
    return Vocabulary(rows.users.ids[with_rows], "user", True), observed[with_rows]


def _as_rows(fitted: Fitted, histories: Mapping[Id, History]) -> Interactions:
    rows = []
    for user, history in histories.items():
        if isinstance(history, Mapping):
            items = as_index(list(history))
            values = list(history.values())
        else:
            items = as_index(history)
            values = list(_implied_values(fitted, np.ones(len(items))))
        rows += [(user, item, value) for item, value in zip(items, values, strict=True)]
    return read(pd.DataFrame(rows, columns=["user", "item", "value"]), feedback=fitted.training.feedback)
