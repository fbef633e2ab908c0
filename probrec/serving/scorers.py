"""Scorers: all that ranking and evaluation need of a fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import scipy.sparse as sp

from probrec.serving.records import Record
from probrec.sparse.blocks import row_blocks

_ENTRIES_PER_CHUNK = 1 << 20


class Scorer(Record, ABC):
    """A frozen dataclass of arrays that gives users' scores of items. Users and items are indices."""

    # If true, every field is an array or such a scorer, and `scores` works on JAX's arrays too.
    runs_on_device: ClassVar[bool] = False

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """(users, items). It raises `ValueError` if the arrays do not fit together."""

    @abstractmethod
    def scores(self, users: np.ndarray) -> np.ndarray:
        """A new array of these users × all items."""

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The expected value of each (user, item) pair."""
        return predict_by_blocks(self.scores, self.shape[1], users, items)

    @property
    def rating_range(self) -> np.ndarray | None:
        """The lowest and the highest rating, if the scores are ratings. `predict` keeps within them."""
        return None

    @property
    def gives_ratings(self) -> bool:
        """Whether `predict` is on the ratings' scale, which the scores need not be."""
        return self.rating_range is not None


@runtime_checkable
class HasCoverage(Protocol):
    """A scorer that leaves some pairs to a simpler model."""

    def covers(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Whether each pair's prediction is the model's own."""


def predict_by_blocks(
    scores_of: Callable[[np.ndarray], np.ndarray], n_items: int, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """The scores of pairs, picked from the scores of whole users."""
    predictions = np.empty(len(users), np.float32)
    if not len(users):
        return predictions
    order = np.argsort(users, kind="stable")
    sorted_users = users[order]
    for block in row_blocks(np.unique(users), n_items):
        start = np.searchsorted(sorted_users, block[0])
        stop = np.searchsorted(sorted_users, block[-1], "right")
        pairs = order[start:stop]
        rows = np.searchsorted(block, users[pairs])
        predictions[pairs] = scores_of(block)[rows, items[pairs]]
    return predictions


def side_by_side(factors: np.ndarray) -> np.ndarray:
    """From chains × rows × factors to rows × (the factors of each chain in turn)."""
    return factors.swapaxes(0, 1).reshape(factors.shape[1], -1)


@dataclass(frozen=True)
class FactorScorer(Scorer):
    """score[u, i] = user_factors[u] · item_factors[i]."""

    kind = "factors"
    runs_on_device = True

    user_factors: np.ndarray
    item_factors: np.ndarray

    @classmethod
    def average(cls, user_factors: np.ndarray, item_factors: np.ndarray) -> Self:
        """From chains × rows × factors. The chains' mean score is one factorization of all their factors."""
        chains = len(item_factors)
        return cls(side_by_side(user_factors), side_by_side(item_factors) / chains)

    @property
    def shape(self) -> tuple[int, int]:
        if self.user_factors.ndim != 2 or self.user_factors.shape[1:] != self.item_factors.shape[1:]:
            raise ValueError("the user and item factors differ in width")
        return len(self.user_factors), len(self.item_factors)

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.user_factors[users] @ self.item_factors.T

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.pair_scores(users, items)

    def pair_scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        predictions = np.empty(len(users), np.float32)
        size = max(1, _ENTRIES_PER_CHUNK // self.item_factors.shape[1])
        for start in range(0, len(users), size):
            chunk = slice(start, start + size)
            predictions[chunk] = np.vecdot(self.user_factors[users[chunk]], self.item_factors[items[chunk]])
        return predictions

    def item_profiles(self) -> np.ndarray:
        """Each item's expected count in each factor, which undoes the factors' arbitrary scales.

        Signed factors have no counts, and are returned as they are.
        """
        if self.user_factors.min() < 0:
            return self.item_factors.copy()
        user_totals = self.user_factors.sum(axis=0, dtype=np.float64)
        return self.item_factors * user_totals.astype(np.float32)

    def similarity(self) -> "FactorScorer":
        """Items × items: the cosine of their profiles."""
        profiles = self.item_profiles()
        lengths = np.linalg.norm(profiles, axis=1, keepdims=True)
        profiles /= np.maximum(lengths, np.float32(1e-30))
        return FactorScorer(profiles, profiles)


@dataclass(frozen=True)
class RatingScorer(FactorScorer):
    """Predictions are kept within the ratings' range. Scores are not, or the best items would tie."""

    kind = "ratings"

    bounds: np.ndarray  # the lowest and the highest rating

    @property
    def rating_range(self) -> np.ndarray:
        return self.bounds

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return super().predict(users, items).clip(*self.bounds)


@dataclass(frozen=True)
class ProductScorer(Scorer):
    """scores = left @ right + added, where each matrix may be sparse."""

    kind = "product"

    left: np.ndarray | sp.csr_array
    right: np.ndarray | sp.csr_array
    added: sp.csr_array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        if self.left.shape[1] != self.right.shape[0]:
            raise ValueError("the two matrices do not fit")
        return self.left.shape[0], self.right.shape[1]

    def scores(self, users: np.ndarray) -> np.ndarray:
        product = self.left[users] @ self.right
        scores = np.ascontiguousarray(product) if isinstance(product, np.ndarray) else product.toarray()
        if self.added is None:
            return scores
        return scores + self.added[users].toarray()
