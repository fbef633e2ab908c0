"""What a model may read beside the counts, worked out on the host for the users and items of some rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.arrays import Arrays, HostArray
from probrec.data.labels import Labels
from probrec.data.lexicon import Bags, Lexicon
from probrec.data.requests import Request
from probrec.data.rows import Rows
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

FEATURES = Request("item", "features")
ATTRIBUTES = Request("user", "attributes")
WORDS = Request("item", "words")
TIMES = Request("user", "times")

_EARLIEST_SHARE = 1e-6  # of the span of time, as a sparse array holds no 0


class Links(NamedTuple):
    """The matrices of a sparse rate."""

    links: sp.csr_array  # users × sources
    sources: sp.csr_array  # sources × items
    counts: sp.csr_array


class Community(NamedTuple):
    """The users whom links can lead to, and their counts."""

    users: Vocabulary
    counts: sp.csr_array


HostValue: TypeAlias = HostArray | list[sp.csr_array] | Links


@dataclass(frozen=True)
class Layout:
    """What a fit took from its training rows, so that later rows give arrays of the same meaning."""

    columns: Mapping[str, list[str]] = field(default_factory=dict)  # of the features, attributes and words
    span: list[float] | None = None  # the first time and the last


@dataclass(frozen=True, eq=False)
class SideData:
    rows: Rows
    matrix: sp.csr_array  # the rows, merged
    is_rated: bool
    titles: pd.Series | None
    labels: Mapping[Request, Labels]
    arrays: Arrays
    layout: Layout
    community: Community | None  # if it is not the rows' own users

    @property
    def available_arrays(self) -> tuple[Request, ...]:
        derived = [*self.labels]
        if self.titles is not None:
            derived.append(WORDS)
        if self.rows.times is not None or self.layout.span is not None:
            derived.append(TIMES)
        return tuple(dict.fromkeys([*self.arrays, *derived]))

    def value(self, request: Request) -> HostValue:
        if request.kind == "periods":
            return self.periods(int(request.name))
        if request.kind == "sparse rate":
            return self.links(request.name)
        if request.kind == "unused":
            return self.matrix
        return self._array(request)

    def layout_for(self, requests: list[Request]) -> Layout:
        derived = [request for request in requests if request not in self.arrays]
        columns = {key.name: self._columns(key).tolist() for key in derived if key in (*self.labels, WORDS)}
        reads_times = any(request == TIMES or request.kind == "periods" for request in derived)
        return Layout(columns, self._span if reads_times else None)

    def links(self, name: str) -> Links:
        request = Request("user", name)
        values = self._array(request)
        columns = self.arrays[request].columns if request in self.arrays else self.rows.items
        if columns is None or isinstance(values, np.ndarray) or request == ATTRIBUTES:
            raise InputError(f"A sparse rate needs {name!r} to be a sparse users × users or users × items.")
        if values.data.min(initial=0) < 0:
            raise InputError(f"A sparse rate cannot be negative, but {name!r} has negative values.")
        if columns.role == "item":
            return Links(sp.eye_array(self.rows.n_users, dtype=np.float32, format="csr"), values, self.matrix)
        if self.community is None and values.diagonal().any():
            raise InputError(f"In {name!r} a user is linked to themselves. Leave those links out.")
        return Links(values, self._community.counts, self.matrix)

    # Arrays

    def _array(self, request: Request) -> HostArray:
        owners = self.rows.users if request.kind == "user" else self.rows.items
        if request in self.arrays:
            array = self.arrays[request]
            if array.columns is not None:
                array = array.with_columns(self._columns_like(array.columns))
            return array.rows(owners, request.name)
        if request == TIMES:
            return self._latest_times()
        if request == WORDS:
            return self._bags.over(self._columns(WORDS))
        labels = self.labels[request]
        labels.check_shared()
        return Bags(labels.rows(owners.ids), labels.names).over(self._columns(request))

    def _columns_like(self, columns: Vocabulary) -> Vocabulary:
        return self._community.users if columns.role == "user" else self.rows.items

    @property
    def _community(self) -> Community:
        return self.community or Community(self.rows.users, self.matrix)

    def _columns(self, request: Request) -> pd.Index:
        if request.name in self.layout.columns:
            return pd.Index(self.layout.columns[request.name])
        if request == WORDS:
            return Lexicon.learn(self._bags, np.arange(self.rows.n_items), weighted=False).words
        return self.labels[request].names

    @cached_property
    def _bags(self) -> Bags:
        assert self.titles is not None
        return Bags.of(self.titles.reindex(self.rows.items.ids, fill_value="").tolist())

    # Time

    @cached_property
    def _instants(self) -> np.ndarray:
        """By row: seconds or the plain number, and NaN for a row with no time."""
        timing = self.rows.timing
        if timing is None:
            return np.full(len(self.rows), np.nan)
        timing = timing.read().in_utc()
        if timing.are_dates:
            return (timing.cells - pd.Timestamp(0)).dt.total_seconds().to_numpy(float)
        return timing.cells.to_numpy(float, na_value=np.nan)

    @cached_property
    def _span(self) -> list[float]:
        if self.layout.span is not None:
            return self.layout.span
        known = self._instants[~np.isnan(self._instants)]
        if not len(known) or not np.ptp(known):
            raise InputError("This model needs rows with different times. Name their column with time=.")
        return [float(known.min()), float(known.max())]

    def _shares_of_span(self) -> np.ndarray:
        """By row, from 0 to 1. A row with no time, or a later one than the fit saw, counts as the latest."""
        first, last = self._span
        return np.nan_to_num((self._instants - first) / (last - first), nan=1.0).clip(0, 1)

    def periods(self, n_periods: int) -> list[sp.csr_array]:
        period = np.minimum(self._shares_of_span() * n_periods, n_periods - 1).astype(int)
        is_kept = self.rows.is_latest_of_pair() if self.is_rated else self.rows.values > 0
        return [
            self._matrix_of(is_kept & (period == number), self.rows.values) for number in range(n_periods)
        ]

    def _latest_times(self) -> sp.csr_array:
        shares = np.maximum(self._shares_of_span(), _EARLIEST_SHARE).astype(np.float32)
        return self._matrix_of(self.rows.is_latest_of_pair(), shares)

    def _matrix_of(self, is_kept: np.ndarray, values: np.ndarray) -> sp.csr_array:
        pairs = self.rows.user_index[is_kept], self.rows.item_index[is_kept]
        return sp.csr_array((values[is_kept], pairs), self.matrix.shape)
