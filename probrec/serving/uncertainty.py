"""The posterior of the rates θ_u · β_i: an even mixture of the chains.

Drawing from the chains' joined factors instead would average their noise, and shrink every interval.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaincinv, ndtri

from probrec.serving.posterior import Gamma
from probrec.serving.scorers import FactorScorer

_ENTRIES_A_CHUNK = 1 << 20


@dataclass(frozen=True)
class Rates:
    theta: Any  # marginals
    beta: Any

    def moments(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of single pairs."""
        chains, _, factors = self.theta.shape
        mean, variance = np.empty((2, len(users)))
        size = max(1, _ENTRIES_A_CHUNK // (chains * factors))
        for start in range(0, len(users), size):
            chunk = slice(start, start + size)
            theta, beta = self.theta.rows(users[chunk]), self.beta.rows(items[chunk])
            means = np.vecdot(theta.mean, beta.mean)
            within = np.vecdot(*_variance_factors(theta, beta))
            mean[chunk], variance[chunk] = means.mean(0), within.mean(0) + means.var(0)
        return mean, variance

    def spread(self, users: np.ndarray, items: np.ndarray, interval: float) -> dict[str, np.ndarray]:
        """The standard deviation, and the central interval of the Gamma with the same two moments."""
        mean, variance = self.moments(users, items)
        lower, upper = (
            gammaincinv(mean**2 / variance, [[(1 - interval) / 2], [(1 + interval) / 2]]) * variance / mean
        )
        return {"std": np.sqrt(variance), "lower": lower, "upper": upper}

    def draw(self, rng: np.random.Generator) -> FactorScorer:
        """One draw of all the factors."""
        chain = rng.integers(self.theta.shape[0], size=1)
        return FactorScorer(self.theta.draw(rng, chain)[0], self.beta.draw(rng, chain)[0])

    def quantile(self, level: float) -> "QuantileScorer":
        within = FactorScorer.average(*_variance_factors(self.theta, self.beta))
        return QuantileScorer(self.theta.mean, self.beta.mean, within, np.float32(ndtri(level)))


@dataclass(frozen=True)
class Ratings(Rates):
    """Normal factors, whose intervals are of a rating itself, noise included."""

    noise_variance: float
    bounds: np.ndarray

    def spread(self, users: np.ndarray, items: np.ndarray, interval: float) -> dict[str, np.ndarray]:
        mean, variance = self.moments(users, items)
        std = np.sqrt(variance + self.noise_variance)
        lower, upper = (mean + ndtri((1 + interval) / 2) * std * [[-1], [1]]).clip(*self.bounds)
        return {"std": std, "lower": lower, "upper": upper}

    def quantile(self, level: float) -> "QuantileScorer":
        return NormalQuantileScorer(**vars(super().quantile(level)))


def _variance_factors(theta: Gamma, beta: Gamma) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays whose dot product is Var(θ · β) = Σ Var θ E β² + (E θ)² Var β."""
    users = np.concatenate([theta.variance, theta.mean**2], axis=-1)
    return users, np.concatenate([beta.variance + beta.mean**2, beta.variance], axis=-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class QuantileScorer:
    """A quantile of the Gamma with each rate's two moments, by Wilson and Hilferty's cube."""

    on_host: ClassVar[bool] = False

    user_means: np.ndarray  # chains × users × factors
    item_means: np.ndarray
    within: FactorScorer  # the mean of the chains' variances
    normal_quantile: np.float32

    @property
    def shape(self) -> tuple[int, int]:
        return self.within.shape

    def scores(self, users: jax.Array) -> jax.Array:
        means = jnp.einsum(
            "cuk,cik->cui", jnp.asarray(self.user_means)[:, users], self.item_means, precision="highest"
        )
        return self._quantile(means.mean(0), jnp.sqrt(self.within.scores(users) + means.var(0)))

    def _quantile(self, mean: jax.Array, std: jax.Array) -> jax.Array:
        # The cube fails for very skewed rates; capping the skew keeps those in the order of their means.
        skew = jnp.minimum(std / (3 * mean), 0.6)
        return mean * jnp.maximum(1 - skew**2 + self.normal_quantile * skew, 0.01) ** 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NormalQuantileScorer(QuantileScorer):
    def _quantile(self, mean: jax.Array, std: jax.Array) -> jax.Array:
        return mean + self.normal_quantile * std
