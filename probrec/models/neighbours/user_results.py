"""The results of the models that go by other users. A new user's neighbours are the training users."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from probrec.models.neighbours.knn_engine import Neighbourhood
from probrec.models.neighbours.new_users import PathsIntoGraph, first_edges, rows_of
from probrec.models.neighbours.scorers import GraphScorer, NeighbourScorer, NewUserWalkScorer, WalkScorer
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.results import Result
from probrec.serving.scorers import ProductScorer
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones
from probrec.sparse.paths import edge_weights
from probrec.sparse.similarity import OverlapCosines, nearest


@dataclass(frozen=True, eq=False, repr=False)
class _UserNeighbourhood(Result, ABC):
    neighbours: int

    @abstractmethod
    def _similarities(self, rows: sp.csr_array) -> np.ndarray | sp.csr_array:
        """These rows × the training users."""

    def _nearest(self, rows: sp.csr_array, users: np.ndarray, itself: bool) -> sp.csr_array:
        """These users of `rows` × the training users. Without `itself`, the rows are the training rows."""
        blocks = row_blocks(users, max(self.scorer.shape))
        return nearest(lambda block: self._similarities(rows[block]), blocks, self.neighbours, itself)

    def _weights_of_new(self, rows: sp.csr_array) -> sp.csr_array:
        return self._nearest(rows, np.arange(rows.shape[0]), itself=True)


@dataclass(frozen=True, eq=False, repr=False)
class NearestUsers(_UserNeighbourhood):
    """User kNN whose lists go by the cosine. The settings here are those of the lists."""

    kind = "nearest-users"

    scorer: ProductScorer | NeighbourScorer
    shrinkage: float

    def fold_in(self, histories: Histories) -> Result:
        rows = rows_of(histories)
        lists = replace(self._lists, left=self._weights_of_new(rows))
        if isinstance(self.scorer, NeighbourScorer):
            return Result(replace(self.scorer, lists=lists, new_ratings=rows))
        return Result(lists)

    @property
    def _lists(self) -> ProductScorer:
        return self.scorer.lists if isinstance(self.scorer, NeighbourScorer) else self.scorer

    def _similarities(self, rows: sp.csr_array) -> sp.csr_array:
        return self._cosines(rows)

    @cached_property
    def _cosines(self) -> OverlapCosines:
        return OverlapCosines(self._lists.right, self.shrinkage)


@dataclass(frozen=True, eq=False, repr=False)
class NearestUsersOfCounts(NearestUsers):
    """It has a quick update, which ratings cannot have: a `Change` holds only those that are likings."""

    kind = "nearest-users-of-counts"

    def update(self, change: Change) -> Self:
        """The users whose rows have changed find their neighbours again. The others keep theirs."""
        old_weights = _padded(self._lists.left, change)
        grown = replace(self, scorer=ProductScorer(old_weights, as_ones(change.merged)))
        users = _changed_users(change)
        new_weights = grown._nearest(change.merged, users, itself=False)
        lists = replace(grown._lists, left=_with_rows(old_weights, users, new_weights))
        if isinstance(self.scorer, NeighbourScorer):
            return replace(self, scorer=replace(self.scorer, lists=lists, ratings=change.merged))
        return replace(self, scorer=lists)


@dataclass(frozen=True, eq=False, repr=False)
class UserGraph(_UserNeighbourhood):
    """The users whom the most paths lead to. The thesis's rule has no damping."""

    kind = "user-graph"

    scorer: GraphScorer
    length: int
    damping: float | None

    def fold_in(self, histories: Histories) -> Result:
        rows = rows_of(histories)
        weights = self._by_rule(self._weights_of_new(rows))
        return Result(replace(self.scorer, weights=weights, new_ratings=rows))

    @property
    def _is_tuned(self) -> bool:
        return not self.scorer.ranks_by_mean

    def _by_rule(self, weights: sp.csr_array) -> sp.csr_array:
        return weights if self._is_tuned else as_ones(weights)

    def _similarities(self, rows: sp.csr_array) -> np.ndarray | sp.csr_array:
        return self._paths.to_users(first_edges(rows, self._item_degrees), self.length)

    @cached_property
    def _paths(self) -> PathsIntoGraph:
        return PathsIntoGraph(edge_weights(self.scorer.values, by_degree=self._is_tuned), self.damping)

    @cached_property
    def _item_degrees(self) -> np.ndarray | None:
        return self.scorer.values.sum(axis=0) if self._is_tuned else None


@dataclass(frozen=True, eq=False, repr=False)
class UserGraphOfCounts(UserGraph):
    """It has a quick update, as `NearestUsersOfCounts` has."""

    kind = "user-graph-of-counts"

    def update(self, change: Change) -> Self:
        old_weights = _padded(self.scorer.weights, change)
        grown = replace(self, scorer=replace(self.scorer, weights=old_weights, values=change.merged))
        users = _changed_users(change)
        new_weights = self._by_rule(grown._nearest(change.merged, users, itself=self._is_tuned))
        weights = _with_rows(old_weights, users, new_weights)
        return replace(self, scorer=replace(grown.scorer, weights=weights))


@dataclass(frozen=True, eq=False, repr=False)
class Walk(Result):
    """The paths from a user to each item. Its fit only weighs the edges, so no update would be quicker."""

    kind = "user-walk"

    scorer: WalkScorer
    item_degrees: np.ndarray | None  # if the edges are divided by them

    def fold_in(self, histories: Histories) -> Result:
        return Result(NewUserWalkScorer(self.scorer, first_edges(rows_of(histories), self.item_degrees)))


def user_knn_result(
    scorer: ProductScorer | NeighbourScorer, for_lists: Neighbourhood, using: str, are_counts: bool
) -> Result:
    """A history holds only likings, which are all that the cosine needs. The other similarities need more."""
    if using != "ratings" or for_lists.similarity != "cosine":
        return Result(scorer)
    kind = NearestUsersOfCounts if are_counts else NearestUsers
    return kind(scorer, int(for_lists.neighbours), float(for_lists.shrinkage))


def user_graph_result(scorer: GraphScorer, neighbours: int, length: int, damping: float | None) -> UserGraph:
    are_counts = scorer.ratings is None and not scorer.has_ratings
    kind = UserGraphOfCounts if are_counts else UserGraph
    return kind(scorer, int(neighbours), int(length), damping)


def _changed_users(change: Change) -> np.ndarray:
    return np.flatnonzero(np.diff(change.changed.indptr))


def _padded(weights: sp.csr_array, change: Change) -> sp.csr_array:
    """Users × users, with no entry for the new ones."""
    n_users = change.merged.shape[0]
    padded = weights.copy()
    padded.resize((n_users, n_users))
    return padded


def _with_rows(matrix: sp.csr_array, rows: np.ndarray, replacements: sp.csr_array) -> sp.csr_array:
    n_rows = matrix.shape[0]
    sources = np.arange(n_rows)
    sources[rows] = n_rows + np.arange(len(rows))
    return sp.vstack([matrix, replacements], format="csr")[sources]
