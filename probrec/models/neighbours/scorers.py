"""Scorers that go by a user's or an item's neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.models.neighbours.new_users import PathsIntoGraph
from probrec.serving.scorers import ProductScorer, Scorer, predict_by_blocks
from probrec.sparse.blocks import cost_blocks, map_blocks
from probrec.sparse.csr import as_ones, row_means
from probrec.sparse.paths import MAX_PATH_LENGTH, Paths
from probrec.sparse.similarity import Similarities

_ENTRIES_PER_SORT = 1 << 16


def weighted_sums(weights: sp.csr_array, values: sp.csr_array, by_user: bool) -> ProductScorer:
    """The values, users × items, mixed by weights that are users × users or else items × items."""
    if by_user:
        return ProductScorer(weights, values)
    return ProductScorer(values, weights)


class _CentredRatings(NamedTuple):
    """The rows are the side that has neighbours, and the columns are the other side."""

    row_means: np.ndarray
    offsets: sp.csr_array  # columns × rows: each rating, less its row's mean
    similarities: Similarities  # of the rows


@dataclass(frozen=True)
class NeighbourScorer(Scorer):
    """Ranks by `lists`. A rating is the row's mean plus the weighted offsets of its nearest rated rows."""

    kind = "neighbours"

    lists: ProductScorer
    ratings: sp.csr_array  # users × items
    by_user: bool  # whether the rows that have neighbours are users, or items
    neighbours: int
    similarity: str
    shrinkage: float
    compared: sp.csr_array | None = None  # the rows to correlate, if not the ratings
    new_ratings: sp.csr_array | None = None  # of the new users that `lists` is for, if it is for such

    @property
    def shape(self) -> tuple[int, int]:
        return self.lists.shape

    @property
    def gives_ratings(self) -> bool:
        return True

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.lists.scores(users)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        rows = users if self.by_user else items
        columns = items if self.by_user else users
        if self.new_ratings is not None:  # their rows follow the training users'
            rows = rows + self.ratings.shape[0]
        centred = self._centred
        predictions = centred.row_means[rows]
        n_ratings = np.diff(centred.offsets.indptr)[columns]  # by pair: in its column

        def add_offsets(block: np.ndarray) -> None:
            pairs = np.flatnonzero(np.isin(rows, block) & (n_ratings > 0))
            if not len(pairs):
                return
            weights = np.maximum(centred.similarities(block), 0)
            # The columns of a batch are padded to one length, so like lengths go together.
            pairs = pairs[np.argsort(n_ratings[pairs], kind="stable")]
            for positions in cost_blocks(n_ratings[pairs], _ENTRIES_PER_SORT):
                batch = pairs[positions]
                rows_in_block = np.searchsorted(block, rows[batch])
                predictions[batch] += self._mean_offsets(weights, rows_in_block, columns[batch])

        map_blocks(add_offsets, centred.similarities.blocks(np.unique(rows)))
        return predictions.clip(self.ratings.data.min(), self.ratings.data.max())

    def _mean_offsets(self, weights: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """For each pair, over the nearest rows that rate its column. `weights` is a block × all rows."""
        offsets = self._centred.offsets
        starts = offsets.indptr[columns, None]
        stops = offsets.indptr[columns + 1, None]
        entries = starts + np.arange((stops - starts).max())  # pairs × the longest column's entries
        rated_rows = offsets.indices.take(entries, mode="clip")
        similarities = weights.take(rows[:, None] * weights.shape[1] + rated_rows)
        similarities *= entries < stops

        if entries.shape[1] > self.neighbours:
            nearest = np.argpartition(similarities, -self.neighbours)[:, -self.neighbours :]
            similarities = np.take_along_axis(similarities, nearest, 1)
            entries = starts + nearest
        sums = np.vecdot(similarities, offsets.data.take(entries, mode="clip"))
        return sums / np.maximum(similarities.sum(1), 1e-12)

    @cached_property
    def _centred(self) -> _CentredRatings:
        rows = self.ratings if self.by_user else self.ratings.T.tocsr()
        offsets = rows.T.tocsr()
        if self.new_ratings is not None:  # they have no offsets, so they are nobody's neighbours
            rows = sp.vstack([rows, self.new_ratings], format="csr")
        means = row_means(rows)
        offsets.data = offsets.data - means[offsets.indices]
        compared = rows if self.compared is None else self.compared
        return _CentredRatings(means, offsets, Similarities(compared, self.similarity, self.shrinkage))


@dataclass(frozen=True)
class GraphScorer(Scorer):
    """Ranks by Σ weight × value over the neighbours, or by that over Σ weight, which is also the rating."""

    kind = "graph"

    weights: sp.csr_array  # users × their neighbours, or neighbours × items
    values: sp.csr_array  # users × items
    by_user: bool
    ranks_by_mean: bool
    has_ratings: bool
    ratings: sp.csr_array | None = None  # all of them, where `values` has only the likings
    new_ratings: sp.csr_array | None = None  # of the new users that `weights` is for, if it is for such

    @property
    def shape(self) -> tuple[int, int]:
        return self._sums(self.values).shape

    @property
    def gives_ratings(self) -> bool:
        return self.has_ratings

    def scores(self, users: np.ndarray) -> np.ndarray:
        if self.ranks_by_mean:
            return self._means(self.values, self._is_value, users, np.zeros(len(users), np.float32))
        return self._sums(self.values).scores(users)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not self.has_ratings:
            return super().predict(users, items)
        ratings = self.values if self.ratings is None else self.ratings
        is_rated = as_ones(ratings)
        user_means = row_means(ratings if self.new_ratings is None else self.new_ratings)

        def mean_ratings(block: np.ndarray) -> np.ndarray:
            return self._means(ratings, is_rated, block, user_means[block])

        return predict_by_blocks(mean_ratings, self.shape[1], users, items)

    def _sums(self, values: sp.csr_array) -> ProductScorer:
        return weighted_sums(self.weights, values, self.by_user)

    def _means(
        self, values: sp.csr_array, is_value: sp.csr_array, users: np.ndarray, defaults: np.ndarray
    ) -> np.ndarray:
        """These users × items. Where no neighbour has a value, a user gets their entry of `defaults`."""
        sums = self._sums(values).scores(users)
        total_weights = self._sums(is_value).scores(users)
        means = np.zeros_like(sums) + defaults[:, None]
        return np.divide(sums, total_weights, out=means, where=total_weights > 0)

    @cached_property
    def _is_value(self) -> sp.csr_array:
        return as_ones(self.values)


@dataclass(frozen=True)
class WalkScorer(Scorer):
    """The paths from a user to each item, summed when asked for. A user's best item scores 1."""

    kind = "walk"

    edges: sp.csr_array  # users × items
    length: int
    damping: float | None

    @property
    def shape(self) -> tuple[int, int]:
        if self.length not in range(3, MAX_PATH_LENGTH + 1, 2):
            raise ValueError(f"no walk has the length {self.length}")
        return self.edges.shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        return _over_best(self._paths.sums(users, self.length, self.damping))

    def scores_from(self, first_edges: sp.csr_array) -> np.ndarray:
        """The scores of users who are not in the graph, from their edges into it."""
        return _over_best(self._paths_into_graph.to_items(first_edges, self.length))

    @cached_property
    def _paths(self) -> Paths:
        return Paths(self.edges)

    @cached_property
    def _paths_into_graph(self) -> PathsIntoGraph:
        return PathsIntoGraph(self.edges, self.damping)


@dataclass(frozen=True)
class NewUserWalkScorer(Scorer):
    """The paths from new users, which go on through the graph of the training users."""

    kind = "new-user-walk"

    walk: WalkScorer
    first_edges: sp.csr_array  # new users × items

    @property
    def shape(self) -> tuple[int, int]:
        return self.first_edges.shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.walk.scores_from(self.first_edges[users])


def _over_best(sums: np.ndarray) -> np.ndarray:
    best = sums.max(1, keepdims=True) + np.finfo(sums.dtype).tiny
    return (sums / best).astype(np.float32, order="C")


@dataclass(frozen=True)
class TableScorer(Scorer):
    """Every rating, written out."""

    kind = "table"

    table: np.ndarray  # users × items
    labelled: np.ndarray  # packed bits: whether a cell is the model's own, and not its fallback's
    bounds: np.ndarray  # the lowest and the highest rating

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    @property
    def rating_range(self) -> np.ndarray:
        return self.bounds

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.table[users]

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.table[users, items].clip(*self.bounds)

    def covers(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        byte, bit = np.divmod(items, 8)
        return (self.labelled[users, byte] >> (7 - bit)) & 1
