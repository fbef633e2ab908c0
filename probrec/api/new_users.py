"""Users who were not in the training data: reading their histories, and folding them in."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_list_like

from probrec.api.code import Code
from probrec.api.later_rows import read_like_training
from probrec.data.arrays import merged_arrays
from probrec.data.feedback import LARGEST_VALUE, capped
from probrec.data.interactions import Interactions
from probrec.data.io.reading import read
from probrec.data.io.sources import is_table
from probrec.data.labels import Labels, merged_tables
from probrec.data.side_data import Community
from probrec.data.vocabulary import Id, Ids, Vocabulary, as_index
from probrec.errors import InputError
from probrec.serving.abilities import NEW_USERS
from probrec.serving.fitted import Fitted
from probrec.serving.histories import Histories
from probrec.serving.results import Result

SOMEONE = Vocabulary(["new"], "user")

# One user's items, or a mapping from items to values. Or many users' rows, a path to them, or a mapping.
History: TypeAlias = Ids | Interactions


class Newcomers:
    """Folds users into one fit: by its result's own update, or else by its model's local steps."""

    def __init__(self, fitted: Fitted, code: Code) -> None:
        self.fitted = fitted
        self._code = code

    def with_history(self, history: History) -> Fitted:
        """The fit with these users in place of its own."""
        fitted = self.fitted
        if isinstance(history, Mapping) and any(map(is_list_like, history.values())):
            history = _as_rows(fitted, history)
        if _is_rows(history):
            rows = read_like_training(fitted, history, {})
            return self.with_users(*_many_histories(fitted, rows), rows)
        return self.with_users(SOMEONE, one_history(fitted, history).to_csr())

    def with_users(
        self, users: Vocabulary, observed: sp.csr_array, rows: Interactions | None = None
    ) -> Fitted:
        """`rows` are those that `observed` was made of, with their times and side data."""
        newcomers = replace(self.fitted, users=users, observed=observed)
        result = self.fitted.result
        if NEW_USERS.held_by(result):
            return replace(newcomers, result=result.fold_in(Histories.of(newcomers.evidence)))
        local_steps = self._local_steps
        return replace(newcomers, result=local_steps(self._described(users, newcomers.evidence, rows)))

    @cached_property
    def _local_steps(self) -> Callable[[Interactions], Result]:
        """It keeps what it has compiled."""
        fitted = self.fitted
        code = self._code.local_steps(fitted, "New users need")
        if code is None:
            raise NEW_USERS.refused(fitted.training.model)
        model, guide = code
        return model.local_fold_in(fitted.result, fitted.rows_of(fitted.users, fitted.evidence), guide)

    def _described(
        self, users: Vocabulary, evidence: sp.csr_array, rows: Interactions | None
    ) -> Interactions:
        fitted = self.fitted
        data = replace(fitted.rows_of(users, evidence), community=Community(fitted.users, fitted.evidence))
        if rows is None:
            return data
        of_users = {
            key: array for key, array in rows.arrays.items() if key in fitted.arrays and key.kind == "user"
        }
        data = replace(data, arrays=merged_arrays(fitted.arrays, of_users))
        if data.attributes is not None and "user" in rows.side_tables:
            cells = merged_tables(fitted.side_tables["user"], rows.side_tables["user"])
            data = replace(data, attributes=Labels.of(cells, "user"))
        if data.layout.span is not None and rows.times is not None:
            data = _with_latest_times(data, rows)
        return data


def _with_latest_times(data: Interactions, rows: Interactions) -> Interactions:
    """Each pair of `data` with the time of its latest row."""
    latest = rows.with_times_read(None).select(rows.is_latest_of_pair())
    users = data.users.match(latest.users.ids)[latest.user_index].astype(np.int64)
    items = data.items.match(latest.items.ids)[latest.item_index]
    known = np.flatnonzero((users >= 0) & (items >= 0))
    places = pd.Index(users[known] * data.n_items + items[known]).get_indexer(data.pair_keys())
    timed = latest.select(known[places])
    return replace(data, times=timed.times, utc_offsets=timed.utc_offsets)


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
