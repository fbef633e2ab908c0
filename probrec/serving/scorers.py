"""What ranking needs from a fitted model."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

_ENTRIES_A_CHUNK = 1 << 20


class Scorer(Protocol):
    """A dataclass of arrays. Unless it works `on_host`, it is a pytree, and `scores` is traceable."""

    on_host: ClassVar[bool]

    @property
    def shape(self) -> tuple[int, int]:
        """(users, items)."""

    def scores(self, users: Any) -> Any:
        """A block of users × all items."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FactorScorer:
    """score[u, i] = user_factors[u] · item_factors[i]."""

    kind: ClassVar[str] = "factors"
    on_host: ClassVar[bool] = False
    gives_ratings: ClassVar[bool] = False  # whether `predict` is on the ratings' scale

    user_factors: np.ndarray
    item_factors: np.ndarray

    @classmethod
    def average(cls, user_factors: np.ndarray, item_factors: np.ndarray) -> Self:
        """From chains × rows × factors. The chains' mean score is one factorization of all their factors."""
        users, items = (np.moveaxis(x, 0, 1).reshape(x.shape[1], -1) for x in (user_factors, item_factors))
        return cls(users, items / len(item_factors))

    @property
    def shape(self) -> tuple[int, int]:
        if self.user_factors.ndim != 2 or self.user_factors.shape[1:] != self.item_factors.shape[1:]:
            raise ValueError("the user and item factors differ in width")
        return len(self.user_factors), len(self.item_factors)

    def scores(self, users: Any) -> Any:
        """In NumPy if given its arrays."""
        if isinstance(users, np.ndarray):
            return self.user_factors[users] @ self.item_factors.T
        return jnp.matmul(jnp.asarray(self.user_factors)[users], self.item_factors.T, precision="highest")

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        predictions = np.empty(len(users), np.float32)
        size = max(1, _ENTRIES_A_CHUNK // self.item_factors.shape[1])
        for start in range(0, len(users), size):
            chunk = slice(start, start + size)
            predictions[chunk] = np.vecdot(self.user_factors[users[chunk]], self.item_factors[items[chunk]])
        return predictions

    def item_profiles(self) -> np.ndarray:
        """Each item's expected count in each factor, which has a scale of its own. Signed factors stay."""
        if self.user_factors.min() < 0:
            return self.item_factors.copy()
        return self.item_factors * self.user_factors.sum(axis=0, dtype=np.float64).astype(np.float32)

    def similarity(self) -> "FactorScorer":
        """Items × items: the cosine of their profiles."""
        profiles = self.item_profiles()
        profiles /= np.maximum(np.linalg.norm(profiles, axis=1, keepdims=True), np.float32(1e-30))
        return FactorScorer(profiles, profiles)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RatingScorer(FactorScorer):
    """Predictions are kept within the ratings' range. Scores are not, or the best items would tie."""

    kind: ClassVar[str] = "ratings"
    gives_ratings: ClassVar[bool] = True

    bounds: np.ndarray | None = None

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        assert self.bounds is not None
        return super().predict(users, items).clip(*self.bounds)
