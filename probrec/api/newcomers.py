"""Rows that come after the fit: reading them as the training rows were, and folding in their users."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_list_like

from probrec.api.fields import FitFields
from probrec.api.folding import Fold, folding
from probrec.data.columns import Either, Maybe
from probrec.data.interactions import LARGEST_VALUE, Interactions
from probrec.data.reading import read
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.inference.histories import Histories, as_matrix

SOMEONE = Vocabulary(["new"], "user")


class Newcomers(FitFields):
    def read(self, rows: Any, **options: Any) -> Interactions:
        """More rows, with the columns and the policies of the training rows, unless `options` name others."""
        reading = dict(self.training.reading)
        is_binary = reading.pop("binary", False)
        if not isinstance(rows, Interactions):
            for role in ("user", "item", "value", "time"):
                if isinstance(name := reading.get(role), str):
                    reading[role] = Maybe(name) if role == "time" else Either(name)
            reading["text"] = reading.get("text") and [
                Maybe(x) if isinstance(x, str) else x for x in reading["text"]
            ]
            rows = read(rows, **reading | options)
        return rows.binary() if is_binary else rows.read_as(self.training.feedback)

    @cached_property
    def _fold(self) -> Fold:
        return folding(self)

    def _newcomers(self, history: Any) -> Self:
        """This fit, with those users in place of its own."""
        if isinstance(history, Mapping) and any(map(is_list_like, history.values())):
            history = _as_rows(history, self._typical_rating if self.training.feedback == "ratings" else 1)
        is_list = isinstance(history, list | tuple | dict)
        if not is_list and (
            isinstance(history, Interactions | PathLike) or np.ndim(history) == 2 or sp.issparse(history)
        ):
            rows = self.read(history)
            users, pairs = rows.users, rows.matrix.tocoo()
            items = self.items.match(rows.items.ids)[pairs.col]
            if not (known := items >= 0).any():
                self.items.cast(rows.items.ids)
            values = np.minimum(pairs.data[known], self.training.bulk)
            listed = np.flatnonzero(np.bincount(rows.user_index))  # a part of a split keeps ids that it lacks
            observed = sp.csr_array((values, (pairs.row[known], items[known])), (len(users), len(self.items)))
            users, observed = Vocabulary(users.ids[listed], "user", True), observed[listed]
        else:
            users, observed = SOMEONE, as_matrix(self._one_history(history), len(self.items))
        scorer, posterior = self._fold(observed, True)
        return replace(self, users=users, observed=observed, scorer=scorer, posterior=posterior)

    def _one_history(self, history: Any) -> Histories:
        if isinstance(history, Mapping):
            items, values = self.items.indices(list(history)), np.array(list(history.values()))
            if len(values) and (
                values.dtype.kind not in "iufb" or not 0 <= values.min() <= values.max() <= LARGEST_VALUE
            ):
                raise InputError("A history's values must be numbers, and not negative.")
            if self.training.feedback != "ratings":
                items, values = items[values > 0], values[values > 0]
        else:
            items = self.items.indices(history)
            has_repeats = len(set(items.tolist())) < len(items)
            items, values = (
                np.unique(items, return_counts=True) if has_repeats else (items, np.ones(len(items), "f"))
            )
            if self.training.feedback == "ratings":
                if getattr(self.model, "predicts_ratings", False) and len(items):
                    raise InputError(
                        f"{self.training.model} needs the ratings too: history={{item: rating}}."
                    )
                values = np.full(len(items), self._typical_rating)
        return Histories(
            np.array([0, len(items)]), items, np.minimum(values, self.training.bulk, dtype=np.float32)
        )

    @cached_property
    def _typical_rating(self) -> float:
        return float(self.observed.data.mean())


def _as_rows(histories: Mapping[Any, Any], usual: float) -> Interactions:
    rows = [
        (user, item, items[item] if isinstance(items, Mapping) else usual)
        for user, items in histories.items()
        for item in (items if is_list_like(items) else [items])
    ]
    return read(pd.DataFrame(rows, columns=["user", "item", "value"]))
