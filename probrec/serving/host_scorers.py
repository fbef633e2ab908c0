"""Scorers that work in SciPy, on sparse rows that a compiled function could not index."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import row_blocks


class HostScorer:
    on_host: ClassVar[bool] = True
    gives_ratings: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def scores(self, users: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return by_blocks(self.scores, self.shape[1], users, items)


def by_blocks(
    scores: Callable[[np.ndarray], np.ndarray], n_items: int, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """The scores of pairs, from those of whole users."""
    predictions, order = np.empty(len(users), np.float32), np.argsort(users, kind="stable")
    ordered = users[order]
    for block in row_blocks(np.unique(users), n_items) if len(users) else ():
        pairs = order[np.searchsorted(ordered, block[0]) : np.searchsorted(ordered, block[-1], "right")]
        predictions[pairs] = scores(block)[np.searchsorted(block, users[pairs]), items[pairs]]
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
class TableScorer(HostScorer):
    """Every rating, written out."""

    kind: ClassVar[str] = "table"
    gives_ratings: ClassVar[bool] = True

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

    def covers(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return (self.labelled[users, items // 8] >> (7 - items % 8)) & 1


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

    @property
    def gives_ratings(self) -> bool:  # type: ignore[override]
        return bool(self.predictors)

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
    scores = scorer.scores(users)
    scores -= scores.mean(1, keepdims=True)
    return scores / (np.sqrt(np.vecdot(scores, scores) / scores.shape[1])[:, None] + np.float32(1e-20))
