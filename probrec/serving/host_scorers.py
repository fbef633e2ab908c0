"""Scorers that work in SciPy, on sparse rows that a compiled function could not index."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from probrec.sparse.similarity import row_blocks, row_means, similarities


class HostScorer:
    on_host: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def scores(self, users: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        predictions, order = np.empty(len(users), np.float32), np.argsort(users, kind="stable")
        ordered = users[order]
        for block in row_blocks(np.unique(users), self.shape[1]) if len(users) else ():
            pairs = order[np.searchsorted(ordered, block[0]) : np.searchsorted(ordered, block[-1], "right")]
            predictions[pairs] = self.scores(block)[np.searchsorted(block, users[pairs]), items[pairs]]
        return predictions


@dataclass(frozen=True)
class ProductScorer(HostScorer):
    """left @ right + added. Each may be sparse."""

    kind: ClassVar[str] = "product"

    left: Any
    right: Any
    added: sp.csr_array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        if self.left.shape[1] != self.right.shape[0]:
            raise ValueError("the two matrices do not fit")
        return self.left.shape[0], self.right.shape[1]

    def scores(self, users: np.ndarray) -> np.ndarray:
        scores = self.left[users] @ self.right
        scores = scores.toarray() if sp.issparse(scores) else np.ascontiguousarray(scores)
        return scores if self.added is None else scores + self.added[users].toarray()


@dataclass(frozen=True)
class NeighbourScorer(HostScorer):
    """Ranks by `lists`. A rating is the row's mean plus the weighted offsets of its nearest rated rows."""

    kind: ClassVar[str] = "neighbours"

    lists: ProductScorer
    ratings: sp.csr_array
    by_user: bool
    neighbours: int
    similarity: str
    shrinkage: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.lists.shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.lists.scores(users)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        (own, raters), (rows, columns) = self._sides, (users, items) if self.by_user else (items, users)
        means, predictions = row_means(own), np.empty(len(users), np.float32)
        offsets = raters.data - means[raters.indices]
        order = np.argsort(rows, kind="stable")
        distinct, starts = np.unique(rows[order], return_index=True)
        groups = iter(np.split(order, starts[1:]))
        for block, found in similarities(own, self.similarity, self.shrinkage, distinct):
            for row, weights, pairs in zip(block, found, groups, strict=False):
                predictions[pairs] = means[row] + self._offsets(weights, raters, offsets, columns[pairs])
        return predictions.clip(self.ratings.data.min(), self.ratings.data.max())

    def _offsets(
        self, weights: np.ndarray, raters: sp.csr_array, offsets: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """For one row's pairs. Sorting by (pair, closeness) puts each pair's neighbours first."""
        sizes = raters.indptr[columns + 1] - raters.indptr[columns]
        pairs = np.repeat(np.arange(len(columns)), sizes)
        ranks = np.arange(len(pairs)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        entries = raters.indptr[columns][pairs] + ranks
        closeness = np.maximum(weights[raters.indices[entries]], 0)
        kept = np.argsort(2 * pairs - closeness.astype(float))[ranks < self.neighbours]
        sums = (
            np.bincount(pairs[kept], closeness[kept] * x, len(columns)) for x in (offsets[entries[kept]], 1)
        )
        return next(sums) / np.maximum(next(sums), 1e-12)

    @cached_property
    def _sides(self) -> tuple[sp.csr_array, sp.csr_array]:
        by_item = self.ratings.T.tocsr()
        return (self.ratings, by_item) if self.by_user else (by_item, self.ratings)


@dataclass(frozen=True)
class StackScorer(HostScorer):
    """Ranks by a weighted sum of its members' standard scores. Its `predictors`, if any, give the ratings."""

    kind: ClassVar[str] = "stack"

    members: list[Any]
    weights: list[float]
    predictors: list[Any]
    predictor_weights: list[float]

    @property
    def shape(self) -> tuple[int, int]:
        (shape,) = {scorer.shape for scorer in (*self.members, *self.predictors)}
        return shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        parts = (w * standard_scores(m, users) for m, w in zip(self.members, self.weights, strict=True))
        return sum(parts, np.zeros((1, 1), np.float32))

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not self.predictors:
            return super().predict(users, items)
        return np.array(self.predictor_weights, np.float32) @ [
            scorer.predict(users, items) for scorer in self.predictors
        ]


def standard_scores(scorer: Any, users: np.ndarray) -> np.ndarray:
    """With a mean of 0 and a deviation of 1 for each user."""
    scores = scorer.scores(users) if scorer.on_host else scorer.user_factors[users] @ scorer.item_factors.T
    scores -= scores.mean(1, keepdims=True)
    return scores / (np.sqrt(np.vecdot(scores, scores) / scores.shape[1])[:, None] + np.float32(1e-20))
