"""Standardising ratings, so that one prior suits any scale of them."""

from typing import NamedTuple, Self

import numpy as np

from probrec.serving.posterior import Posterior
from probrec.sparse.csr import marked_zeros

SCALE_SITE = "ratings.scale"  # in a posterior: chains × (mean, spread, lowest rating, highest rating)


class Scale(NamedTuple):
    """Of the training ratings. A model sees (rating − mean) / spread."""

    mean: float
    spread: float

    @classmethod
    def of(cls, ratings: np.ndarray, centred: bool) -> Self:
        mean = float(ratings.mean(dtype=float)) if centred else 0.0
        spread = float(ratings.std(dtype=float)) or 1.0
        return cls(mean, spread)

    @classmethod
    def in_posterior(cls, posterior: Posterior) -> Self:
        mean, spread = posterior[SCALE_SITE].mean[0, :2]
        return cls(mean, spread)

    def row(self, ratings: np.ndarray) -> np.ndarray:
        """One chain's value of `SCALE_SITE`."""
        return np.array([[self.mean, self.spread, ratings.min(), ratings.max()]], np.float32)

    def standard(self, ratings: np.ndarray) -> np.ndarray:
        return marked_zeros((ratings - np.float32(self.mean)) / np.float32(self.spread))


def rating_bounds(posterior: Posterior) -> np.ndarray:
    """The lowest and the highest training rating."""
    return posterior[SCALE_SITE].mean[0, 2:]
