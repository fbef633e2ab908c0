"""The kinds of result of this family. Serving imports them, so they load no JAX.

A model that weighs a user's own items serves a new user by putting their row in place of the training rows.
The models that go by other users have theirs in `user_results.py`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from probrec.models.neighbours.scorers import GraphScorer, NeighbourScorer
from probrec.serving.abilities import FoldsIn
from probrec.serving.histories import Histories
from probrec.serving.results import ItemWeights, Result, one_item_each
from probrec.serving.scorers import FactorScorer, ProductScorer
from probrec.sparse.csr import as_ones


@dataclass(frozen=True, eq=False, repr=False)
class Popularity(Result):
    """One factor, which is 1 for every user, and for an item its share of the users."""

    kind = "popularity"
    gives_rates = True

    scorer: FactorScorer

    @classmethod
    def of(cls, n_users: int, shares: np.ndarray) -> Self:
        """The shares are items × 1."""
        return cls(FactorScorer(np.ones((n_users, 1), np.float32), shares))

    def fold_in(self, histories: Histories) -> Self:
        return self.of(histories.n_users, self.scorer.item_factors)


@dataclass(frozen=True, eq=False, repr=False)
class DualEASE(Result):
    """EASE with fewer users than items. In the terms of `ease_engine.py`, it holds K, −X / diag P and X."""

    kind = "dual-ease"

    scorer: ProductScorer
    regularization: float

    def fold_in(self, histories: Histories) -> Result:
        """A row x scores x − x P / diag P, where x P = (x − x Xᵀ K X) / λ."""
        assert self.scorer.added is not None
        used = as_ones(histories.to_csr())
        overlaps = used @ self.scorer.added.T  # new users × training users
        user_weights = overlaps @ self.scorer.left / -np.float32(self.regularization)
        own_scores = used.multiply(self._own_item_weights).tocsr()
        return Result(ProductScorer(user_weights, self.scorer.right, own_scores))

    def explain(self, user: int, history: sp.csr_array, item: int) -> np.ndarray:
        return _scores_of_single_items(self, history, item)

    @cached_property
    def _own_item_weights(self) -> np.ndarray:
        """By item: 1 − 1 / (λ diag P), which is 0 for an item that nobody has used."""
        inverse_diagonal = -sp.csr_array(self.scorer.right).min(axis=0).toarray()
        weights = 1 - inverse_diagonal / np.float32(self.regularization)
        return weights * (inverse_diagonal > 0)


@dataclass(frozen=True, eq=False, repr=False)
class RatedItemNeighbours(Result):
    """Item kNN on values that vary. A new user gets lists, but no ratings."""

    kind = "rated-item-neighbours"

    scorer: NeighbourScorer

    def fold_in(self, histories: Histories) -> ItemWeights:
        return ItemWeights.of(histories.to_csr(), self.scorer.lists.right)

    def explain(self, user: int, history: sp.csr_array, item: int) -> np.ndarray:
        return _scores_of_single_items(self, history, item)


@dataclass(frozen=True, eq=False, repr=False)
class ItemGraph(Result):
    """Items that paths join to a user's own. A score may be a mean, which has no parts to explain."""

    kind = "item-graph"

    scorer: GraphScorer

    def fold_in(self, histories: Histories) -> Self:
        return type(self)(replace(self.scorer, values=histories.to_csr(), ratings=None))


@dataclass(frozen=True, eq=False, repr=False)
class SummedItemGraph(ItemGraph):
    """An item graph whose scores are sums over the user's items."""

    kind = "summed-item-graph"

    def explain(self, user: int, history: sp.csr_array, item: int) -> np.ndarray:
        return _scores_of_single_items(self, history, item)


def ease_result(scorer: ProductScorer, regularization: float) -> Result:
    if scorer.added is None:
        return ItemWeights(scorer)
    return DualEASE(scorer, float(regularization))


def item_knn_result(scorer: ProductScorer | NeighbourScorer) -> Result:
    if isinstance(scorer, NeighbourScorer):
        return RatedItemNeighbours(scorer)
    return ItemWeights(scorer)


def item_graph_result(scorer: GraphScorer) -> Result:
    if scorer.ranks_by_mean:
        return ItemGraph(scorer)
    return SummedItemGraph(scorer)


def _scores_of_single_items(result: FoldsIn, history: sp.csr_array, item: int) -> np.ndarray:
    """Where scores are linear in a user's row, an entry contributes what it would score alone."""
    singles = result.fold_in(Histories.of(one_item_each(history)))
    return singles.scorer.scores(np.arange(history.nnz))[:, item]
