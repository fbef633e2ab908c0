"""The kinds of result of a declaration whose scores are no plain expected counts. They load no JAX."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from probrec.serving.posterior import Marginal
from probrec.serving.results import FactorPosterior, mean_scorer
from probrec.serving.scorers import FactorScorer, ProductScorer, RatingScorer, Scorer
from probrec.serving.uncertainty import GammaQuantileScorer, Rates, Ratings, SignedScores
from probrec.sparse.csr import with_data


@dataclass(frozen=True, eq=False, repr=False)
class AnyFactors(FactorPosterior):
    """Factors of any sign, under any likelihood."""

    kind = "any-factors"
    takes_local_steps = True

    def uncertainty(self) -> Rates:
        theta, beta = self.rates.theta, self.rates.beta
        if isinstance(self.scorer, RatingScorer):
            precision = self.posterior[f"{self.structure.observed}.precision"].mean
            return Ratings(theta, beta, float(np.mean(1 / precision)), self.scorer.bounds)
        return SignedScores(theta, beta) if self.is_signed else self.rates


@dataclass(frozen=True)
class SumScorer(Scorer):
    """A product of factors, and an extra rate."""

    kind = "sum"

    factors: FactorScorer
    extra: ProductScorer

    @property
    def shape(self) -> tuple[int, int]:
        (shape,) = {self.factors.shape, self.extra.shape}
        return shape

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.factors.scores(users) + self.extra.scores(users)


@dataclass(frozen=True)
class RatesWithExtra(Rates):
    weights: Marginal  # chains × links
    links: sp.csr_array
    sources: sp.csr_array

    def extra(self, weights: np.ndarray) -> ProductScorer:
        return ProductScorer(with_data(self.links, self.links.data * weights), self.sources)

    @property
    def extra_mean(self) -> ProductScorer:
        return self.extra(self.weights.mean.mean(0))

    @property
    def extra_variance(self) -> ProductScorer:
        variances = self.weights.variance.mean(0) + self.weights.mean.var(0)
        return ProductScorer(with_data(self.links, self.links.data**2 * variances), self.sources.power(2))

    def moments(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = super().moments(users, items)
        return mean + self.extra_mean.predict(users, items), variance + self.extra_variance.predict(
            users, items
        )

    def draw(self, rng: np.random.Generator) -> SumScorer:  # type: ignore[override]
        weights = self.weights.draw(rng, rng.integers(self.weights.shape[0], size=1))[0]
        return SumScorer(super().draw(rng), self.extra(weights))

    def extra_draws(
        self, rng: np.random.Generator, chains: np.ndarray, users: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        own = self._of_users(users)
        sources = self.sources[:, items]
        weights = own.weights.draw(rng, chains)
        return np.array([(own.extra(draw).left @ sources).toarray() for draw in weights])

    def quantile(self, level: float) -> Scorer:
        of_factors = super().quantile(level)
        return QuantileWithExtra(
            **vars(of_factors), extra_mean=self.extra_mean, extra_variance=self.extra_variance
        )

    def _of_users(self, users: np.ndarray) -> Self:
        numbers = with_data(self.links, np.arange(1, self.links.nnz + 1))[users].data - 1
        return replace(self, weights=self.weights.take(numbers), links=self.links[users])


@dataclass(frozen=True)
class QuantileWithExtra(GammaQuantileScorer):
    runs_on_device = False

    extra_mean: ProductScorer
    extra_variance: ProductScorer

    def moments(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = super().moments(users)
        return mean + self.extra_mean.scores(users), variance + self.extra_variance.scores(users)


@dataclass(frozen=True, eq=False, repr=False)
class FactorsWithExtra(FactorPosterior):
    """Expected counts with an extra rate. The posterior has a weight for each entry of `links`, in order."""

    kind = "factors-with-extra"
    takes_local_steps = True

    scorer: SumScorer  # type: ignore[assignment]
    links: sp.csr_array  # users × sources

    @classmethod
    def of(cls, plain: FactorPosterior, links: sp.csr_array, sources: sp.csr_array) -> Self:
        factors = mean_scorer(plain.posterior, plain.structure)
        weights = plain.posterior[f"{plain.structure.observed}.extra_weights"]
        rates = RatesWithExtra(plain.rates.theta, plain.rates.beta, weights, links, sources)
        return cls(SumScorer(factors, rates.extra_mean), plain.structure, links, posterior=plain.posterior)

    @property
    def rates(self) -> RatesWithExtra:
        factors = super().rates
        weights = self.posterior[f"{self.structure.observed}.extra_weights"]
        return RatesWithExtra(factors.theta, factors.beta, weights, self.links, self.scorer.extra.right)

    def uncertainty(self) -> Rates:
        return self.rates
