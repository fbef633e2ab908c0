"""Scorers whose predictions are a rising function of their scores: the mean of the likelihood's family."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from probrec.serving.scorers import FactorScorer
from probrec.sparse.blocks import row_blocks

MEAN_CURVE = "mean_curve"  # the name, among a likelihood's arrays, of its means at `SCORE_GRID`

# Out to ±10⁹, evenly spaced near 0 and 1.3% apart beyond. It is part of the file format.
SCORE_GRID = 0.01 * np.sinh(np.linspace(-26, 26, 4097))


@dataclass(frozen=True)
class LinkedScorer(FactorScorer):
    """Lists go by the scores, since the predictions of the best items may tie."""

    @abstractmethod
    def expected(self, users: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The expected values of pairs with these users and scores."""

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.expected(users, self.pair_scores(users, items))


@dataclass(frozen=True)
class CurveScorer(LinkedScorer):
    """A table of the family's mean stands in for its code."""

    kind = "curve"

    means: np.ndarray  # at `SCORE_GRID`

    @property
    def shape(self) -> tuple[int, int]:
        if self.means.shape != SCORE_GRID.shape:
            raise ValueError("the table of means has another length")
        return super().shape

    def expected(self, users: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, SCORE_GRID, self.means).astype(np.float32)


@dataclass(frozen=True)
class RatingCurveScorer(CurveScorer):
    kind = "rating-curve"

    @property
    def gives_ratings(self) -> bool:
        return True


@dataclass(frozen=True)
class SoftmaxScorer(LinkedScorer):
    """A prediction is the user's total times the softmax of their scores."""

    kind = "softmax"

    user_totals: np.ndarray

    def expected(self, users: np.ndarray, scores: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(users, return_inverse=True)
        blocks = row_blocks(distinct, self.shape[1])
        log_normalisers = np.concatenate([logsumexp(self.scores(block), axis=1) for block in blocks])
        return (self.user_totals[users] * np.exp(scores - log_normalisers[places])).astype(np.float32)
