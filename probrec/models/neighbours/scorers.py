"""Scorers that go by a user's or an item's neighbours."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from probrec.serving.scorers import ProductScorer, Scorer, predict_by_blocks
from probrec.sparse.blocks import cost_blocks, map_blocks
from probrec.sparse.csr import as_ones, row_means
from probrec.sparse.paths import MAX_PATH_LENGTH, Paths
from probrec.sparse.similarity import Similarities

_ENTRIES_A_SORT = 1 << 16


@dataclass(frozen=True)
class NeighbourScorer(Scorer):
    """Ranks by `lists`. A rating is the row's mean plus the weighted offsets of its nearest rated rows."""

    kind: ClassVar[str] = "neighbours"

    @property
    def gives_ratings(self) -> bool:
        return True

    lists: ProductScorer
    ratings: sp.csr_array
    by_user: bool
    neighbours: int
    similarity: str
    shrinkage: float
    compared: sp.csr_array | None = None  # the rows to correlate, if not the ratings

    @property
    def shape(self) -> tuple[int, int]:
        return self.lists.shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.lists.scores(users)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        (means, raters, similarities), (rows, columns) = (
            self._parts,
            (users, items) if self.by_user else (items, users),
        )
        predictions, sizes = means[rows], np.diff(raters.indptr)[columns]

        def add_offsets(block: np.ndarray) -> None:
            weights, pairs = (
                np.maximum(similarities(block), 0),
                np.flatnonzero(np.isin(rows, block) & (sizes > 0)),
            )
            pairs = pairs[np.argsort(sizes[pairs], kind="stable")]  # so that little is padding
            for some in cost_blocks(sizes[pairs], _ENTRIES_A_SORT) if len(pairs) else ():
                some = pairs[some]
                predictions[some] += self._offsets(weights, np.searchsorted(block, rows[some]), columns[some])

        map_blocks(add_offsets, similarities.blocks(np.unique(rows)))
        return predictions.clip(self.ratings.data.min(), self.ratings.data.max())

    def _offsets(self, weights: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        raters = self._parts[1]
        starts, stops = raters.indptr[columns, None], raters.indptr[columns + 1, None]
        entries = starts + np.arange((stops - starts).max())
        closeness = weights.take(raters.indices.take(entries, mode="clip") + rows[:, None] * weights.shape[1])
        closeness *= entries < stops
        if entries.shape[1] > self.neighbours:
            kept = np.argpartition(closeness, -self.neighbours)[:, -self.neighbours :]
            closeness, entries = np.take_along_axis(closeness, kept, 1), starts + kept
        return np.vecdot(closeness, raters.data.take(entries, mode="clip")) / np.maximum(
            closeness.sum(1), 1e-12
        )

    @cached_property
    def _parts(self) -> tuple[np.ndarray, sp.csr_array, Similarities]:
        """The rows' means, each column's offsets from them, and the rows' similarities."""
        own = self.ratings if self.by_user else self.ratings.T.tocsr()
        means, raters = row_means(own), own.T.tocsr()
        raters.data = raters.data - means[raters.indices]
        compared = own if self.compared is None else self.compared
        return means, raters, Similarities(compared, self.similarity, self.shrinkage)


@dataclass(frozen=True)
class GraphScorer(Scorer):
    """Ranks by Σ weight × value over the neighbours, or by that over Σ weight, which is also the rating."""

    kind: ClassVar[str] = "graph"

    weights: sp.csr_array  # users × their neighbours, or neighbours × items
    values: sp.csr_array
    by_user: bool
    ranks_by_mean: bool
    has_ratings: bool
    ratings: sp.csr_array | None = None  # all of them, where `values` has only the likings

    @property
    def gives_ratings(self) -> bool:
        return self.has_ratings

    @property
    def shape(self) -> tuple[int, int]:
        return self._sums(self.values).shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        if self.ranks_by_mean:
            return self._means(self.values, self._used, np.zeros(self.shape[0], np.float32), users)
        return self._sums(self.values).scores(users)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not self.gives_ratings:
            return super().predict(users, items)
        ratings = self.values if self.ratings is None else self.ratings
        means = partial(self._means, ratings, as_ones(ratings), row_means(ratings))
        return predict_by_blocks(means, self.shape[1], users, items)

    def _sums(self, values: sp.csr_array) -> ProductScorer:
        return ProductScorer(self.weights, values) if self.by_user else ProductScorer(values, self.weights)

    def _means(
        self, values: sp.csr_array, used: sp.csr_array, otherwise: np.ndarray, users: np.ndarray
    ) -> np.ndarray:
        """With no neighbour that has a value, the user's entry of `otherwise`."""
        sums, weights = (self._sums(x).scores(users) for x in (values, used))
        means = np.zeros_like(sums) + otherwise[users, None]
        return np.divide(sums, weights, out=means, where=weights > 0)

    @cached_property
    def _used(self) -> sp.csr_array:
        return as_ones(self.values)


@dataclass(frozen=True)
class WalkScorer(Scorer):
    """The paths from a user to each item, summed when asked for."""

    kind: ClassVar[str] = "walk"

    edges: sp.csr_array
    length: int
    damping: float | None

    @property
    def shape(self) -> tuple[int, int]:
        if self.length not in range(3, MAX_PATH_LENGTH + 1, 2):
            raise ValueError(f"no walk has the length {self.length}")
        return self.edges.shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        """A user's best is 1."""
        sums = self._paths.sums(users, self.length, self.damping)
        return (sums / (sums.max(1, keepdims=True) + np.finfo(sums.dtype).tiny)).astype(np.float32, order="C")

    @cached_property
    def _paths(self) -> Paths:
        return Paths(self.edges)


@dataclass(frozen=True)
class TableScorer(Scorer):
    """Every rating, written out."""

    kind: ClassVar[str] = "table"

    @property
    def gives_ratings(self) -> bool:
        return True

    table: np.ndarray
    labelled: np.ndarray  # packed bits: whether a cell is the model's own, and not its fallback's
    bounds: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.table[users]

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.table[users, items].clip(*self.bounds)

    @property
    def rating_range(self) -> np.ndarray:
        return self.bounds

    def covers(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return (self.labelled[users, items // 8] >> (7 - items % 8)) & 1
