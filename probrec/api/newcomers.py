"""Rows that come after the fit: reading them as the training rows were, and folding in their users."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_list_like

from probrec.api.fields import FitFields
from probrec.api.folding import Fold, folding
from probrec.data.columns import Maybe
from probrec.data.feedback import LARGEST_VALUE, capped
from probrec.data.interactions import Interactions
from probrec.data.io.catalogue import SideTables
from probrec.data.io.reading import Batch, read
from probrec.data.io.side_files import SIDE_TABLE_OPTIONS, is_table, read_more
from probrec.data.vocabulary import Vocabulary, as_index
from probrec.errors import InputError
from probrec.serving.histories import Histories, as_matrix

SOMEONE = Vocabulary(["new"], "user")


class Newcomers(FitFields):
    def read(self, rows: Any, **options: Any) -> Interactions:
        """More rows, with the columns and the policies of the training rows, unless `options` name others."""
        if not isinstance(rows, Interactions) or options:
            batch, tables = self._read_later(rows, options, needs_values=False)
            rows = batch.interactions().with_side_tables(tables)
        if self.training.reading.is_binary:
            return rows.binary()
        return rows.rated_as(self.training.like_threshold)

    @property
    def context_columns(self) -> list[Maybe]:
        """For `read`: the dimensions of the context, if a file has them."""
        return [] if self.context is None else list(map(Maybe, self.context.dimensions))

    def _read_later(self, rows: Any, options: dict[str, Any], needs_values: bool) -> tuple[Batch, SideTables]:
        options = {name: x for name, x in options.items() if x is not None}
        names = (*SIDE_TABLE_OPTIONS, "text") if "items" in options else SIDE_TABLE_OPTIONS
        of_tables = {name: options.pop(name) for name in names if name in options}
        reading = self.training.reading
        tables = SideTables.read(reading, encoding=options.get("encoding"), **of_tables)
        if not isinstance(rows, Interactions):
            text = reading.text and [Maybe(x) if isinstance(x, str) else x for x in reading.text]
            recalled = replace(reading, context=None, text=text, is_binary=False)  # type: ignore[arg-type]
            return read_more(rows, recalled, options, needs_values), tables
        if unusable := set(options) - {"encoding"}:
            raise InputError(
                f"These rows are read already, so {unusable.pop()}= cannot apply. Give it to read."
            )
        own = rows.side_tables
        tables = replace(
            tables,
            items=rows.items.ids if tables.items is None and rows.reading.has_item_table else tables.items,
            features=own.get("item") if tables.features is None else tables.features,
            attributes=own.get("user") if tables.attributes is None else tables.attributes,
        )
        return Batch.of(rows, keeps_values=reading.is_binary), tables

    @cached_property
    def _fold(self) -> Fold:
        return folding(self)

    def _newcomers(self, history: Any) -> Self:
        """This fit, with those users in place of its own."""
        if isinstance(history, Mapping) and any(map(is_list_like, history.values())):
            history = self._as_rows(history)
        is_list = isinstance(history, list | tuple | dict)
        if not is_list and (isinstance(history, Interactions) or is_table(history) or np.ndim(history) == 2):
            users, observed = self._many_histories(self.read(history))
        else:
            users, observed = SOMEONE, as_matrix(self._one_history(history), len(self.items))
        newcomers = replace(self, users=users, observed=observed)
        scorer, posterior = self._fold(newcomers.evidence, True)
        return replace(newcomers, scorer=scorer, posterior=posterior)

    def _many_histories(self, rows: Interactions) -> tuple[Vocabulary, sp.csr_array]:
        listed = np.flatnonzero(np.bincount(rows.user_index))  # a part of a split keeps ids that it lacks
        pairs = (rows.likings() if self.training.feedback == "counts" else rows).matrix.tocoo()
        used, columns = np.unique(pairs.col, return_inverse=True)
        items = self.items.known(rows.items.ids[used], "of the history")[columns]
        values = pairs.data if rows.has_values else self._plain_values(pairs.data)
        is_known, shape = items >= 0, (rows.n_users, len(self.items))
        places = pairs.row[is_known], items[is_known]
        observed = sp.csr_array((capped(values[is_known], self.training.bulk), places), shape)
        return Vocabulary(rows.users.ids[listed], "user", True), observed[listed]

    def _one_history(self, history: Any) -> Histories:
        if isinstance(history, Mapping):
            items = self.items.known(list(history), "of the history")
            values = np.array(list(history.values()))
            least = -LARGEST_VALUE if self.training.feedback == "ratings" else 0
            if len(values) and (
                values.dtype.kind not in "iufb" or not least <= values.min() <= values.max() <= LARGEST_VALUE
            ):
                raise InputError("A history's values must be numbers, and counts not negative.")
            is_kept = (items >= 0) & ((values > 0) | (self.training.feedback == "ratings"))
            items, values = items[is_kept], values[is_kept]
        else:
            items = self.items.known(history, "of the history")
            distinct = set(items.tolist())
            values = np.ones(len(items), "f")
            if len(distinct) < len(items) or -1 in distinct:
                items, values = np.unique(items[items >= 0], return_counts=True)
            values = self._plain_values(values)
        values = capped(values.astype(np.float32, copy=False), self.training.bulk)
        return Histories(np.array([0, len(items)]), items, values)

    def _plain_values(self, counts: np.ndarray) -> np.ndarray:
        """For items that come with no value. In a model of ratings, they are liked."""
        if self.training.feedback == "counts":
            return counts
        if getattr(self.model, "predicts_ratings", False) and len(counts):
            raise InputError(f"{self.training.model} needs the ratings too: history={{item: rating}}.")
        return np.full(len(counts), self._typical_liking, np.float32)

    @cached_property
    def _typical_liking(self) -> float:
        ratings = self.observed.data
        if self.training.learns_likings:
            ratings = ratings[ratings >= self.training.like_threshold]
        return float(ratings.mean())

    def _as_rows(self, histories: Mapping[Any, Any]) -> Interactions:
        rows = []
        for user, items in histories.items():
            ids = as_index(list(items) if isinstance(items, Mapping) else items)
            values = items.values() if isinstance(items, Mapping) else self._plain_values(np.ones(len(ids)))
            rows += [(user, item, value) for item, value in zip(ids, values, strict=True)]
        return read(pd.DataFrame(rows, columns=["user", "item", "value"]), feedback=self.training.feedback)
