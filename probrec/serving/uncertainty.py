"""The posterior of the scores θ_u · β_i: an even mixture of the chains.

Drawing from the chains' joined factors instead would average their noise, and shrink every interval.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from probrec.serving.posterior import Marginal
from probrec.serving.scorers import FactorScorer, Scorer

_ENTRIES_PER_CHUNK = 1 << 20
_MAX_SKEW = 0.6


class Spread(NamedTuple):
    """By pair."""

    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class Rates:
    """Positive scores, from independent factors. Each marginal is chains × rows × factors."""

    theta: Marginal
    beta: Marginal

    def moments(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of single pairs."""
        chains, _, factors = self.theta.shape
        mean = np.empty(len(users))
        variance = np.empty(len(users))
        size = max(1, _ENTRIES_PER_CHUNK // (chains * factors))
        for start in range(0, len(users), size):
            chunk = slice(start, start + size)
            chain_means, chain_variances = self.moments_by_chain(users[chunk], items[chunk])
            mean[chunk] = chain_means.mean(0)
            variance[chunk] = chain_variances.mean(0) + chain_means.var(0)
        return mean, variance

    def moments_by_chain(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each is chains × pairs."""
        theta = self.theta.rows(users)
        beta = self.beta.rows(items)
        return np.vecdot(theta.mean, beta.mean), np.vecdot(*_variance_factors(theta, beta))

    def spread(self, users: np.ndarray, items: np.ndarray, interval: float) -> Spread:
        """The standard deviation, and the central interval of the Gamma with the same two moments."""
        mean, variance = self.moments(users, items)
        shape = mean**2 / variance
        lower = gammaincinv(shape, (1 - interval) / 2) * variance / mean
        upper = gammaincinv(shape, (1 + interval) / 2) * variance / mean
        return Spread(np.sqrt(variance), lower, upper)

    def draw(self, rng: np.random.Generator) -> FactorScorer:
        """One draw of all the factors."""
        return self.draw_factors(rng, rng.integers(self.theta.shape[0], size=1))

    def draw_factors(self, rng: np.random.Generator, chain: np.ndarray) -> FactorScorer:
        return FactorScorer(self.theta.draw(rng, chain)[0], self.beta.draw(rng, chain)[0])

    def extra_draws(
        self, rng: np.random.Generator, chains: np.ndarray, users: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        """What a draw from each chain adds to the factors' product. It is 0, or draws × users × items."""
        return np.zeros(())

    def quantile(self, level: float) -> Scorer:
        """The scorer that ranks by this quantile of each score."""
        within_chains = FactorScorer.average(*_variance_factors(self.theta, self.beta))
        return self._quantile_scorer(self.theta.mean, self.beta.mean, within_chains, np.float32(ndtri(level)))

    @property
    def _quantile_scorer(self) -> type["NormalQuantileScorer"]:
        return GammaQuantileScorer


@dataclass(frozen=True)
class SignedScores(Rates):
    """Scores of any sign, which are taken to be Normal."""

    def spread(self, users: np.ndarray, items: np.ndarray, interval: float) -> Spread:
        mean, variance = self.moments(users, items)
        return _normal_spread(mean, variance, interval)

    @property
    def _quantile_scorer(self) -> type["NormalQuantileScorer"]:
        return NormalQuantileScorer


@dataclass(frozen=True)
class Ratings(SignedScores):
    """Its intervals are of a rating itself, noise included."""

    noise_variance: float
    bounds: np.ndarray

    def spread(self, users: np.ndarray, items: np.ndarray, interval: float) -> Spread:
        mean, variance = self.moments(users, items)
        std, lower, upper = _normal_spread(mean, variance + self.noise_variance, interval)
        return Spread(std, lower.clip(*self.bounds), upper.clip(*self.bounds))


def _normal_spread(mean: np.ndarray, variance: np.ndarray, interval: float) -> Spread:
    std = np.sqrt(variance)
    half_width = ndtri((1 + interval) / 2) * std
    return Spread(std, mean - half_width, mean + half_width)


def _variance_factors(theta: Marginal, beta: Marginal) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays whose dot product is Var(θ · β) = Σ Var θ E β² + (E θ)² Var β."""
    users = np.concatenate([theta.variance, theta.mean**2], axis=-1)
    items = np.concatenate([beta.variance + beta.mean**2, beta.variance], axis=-1)
    return users, items


@dataclass(frozen=True)
class NormalQuantileScorer(Scorer):
    """A quantile of the Normal with each score's two moments."""

    runs_on_device = True

    user_means: np.ndarray  # chains × users × factors
    item_means: np.ndarray  # chains × items × factors
    within_chains: FactorScorer  # the mean of the chains' variances
    normal_quantile: np.float32

    @property
    def shape(self) -> tuple[int, int]:
        return self.within_chains.shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        chain_means, within_chains = self.moments_by_chain(users)
        variance = within_chains + chain_means.var(0)
        return self._quantile(chain_means.mean(0), variance**0.5)

    def moments_by_chain(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means, as chains × users × items, and the mean of the chains' variances."""
        return self.user_means[:, users] @ self.item_means.mT, self.within_chains.scores(users)

    def _quantile(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        return mean + self.normal_quantile * std


@dataclass(frozen=True)
class GammaQuantileScorer(NormalQuantileScorer):
    """A quantile of the Gamma with each score's two moments, by Wilson and Hilferty's cube."""

    def _quantile(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        # The cube fails for very skewed rates; capping the skew keeps those in the order of their means.
        skew = (std / (3 * mean)).clip(max=_MAX_SKEW)
        cube_root = (1 - skew**2 + self.normal_quantile * skew).clip(min=0.01)
        return mean * cube_root**3
