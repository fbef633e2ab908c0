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

    def extra_variance(self, variances: np.ndarray) -> ProductScorer:
        return ProductScorer(with_data(self.links, self.links.data**2 * variances), self.sources.power(2))

    def moments_by_chain(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, variances = super().moments_by_chain(users, items)
        means += [self.extra(weights).predict(users, items) for weights in self.weights.mean]
        variances += self.extra_variance(self.weights.variance.mean(0)).predict(users, items)
        return means, variances

    def draw(self, rng: np.random.Generator) -> SumScorer:  # type: ignore[override]
        chain = rng.integers(self.weights.shape[0], size=1)
        return SumScorer(self.draw_factors(rng, chain), self.extra(self.weights.draw(rng, chain)[0]))

    def extra_draws(
        self, rng: np.random.Generator, chains: np.ndarray, users: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        own = self._of_users(users)
        sources = self.sources[:, items]
        weights = own.weights.draw(rng, chains)
        return np.array([(own.extra(draw).left @ sources).toarray() for draw in weights])

    def quantile(self, level: float) -> Scorer:
        of_factors = super().quantile(level)
        means = [self.extra(weights) for weights in self.weights.mean]
        variance = self.extra_variance(self.weights.variance.mean(0))
        return QuantileWithExtra(**vars(of_factors), extra_means=means, extra_variance=variance)

    def _of_users(self, users: np.ndarray) -> Self:
        numbers = with_data(self.links, np.arange(1, self.links.nnz + 1))[users].data - 1
        return replace(self, weights=self.weights.take(numbers), links=self.links[users])


@dataclass(frozen=True)
class QuantileWithExtra(GammaQuantileScorer):
    runs_on_device = False

    extra_means: list[ProductScorer]  # by chain
    extra_variance: ProductScorer

    def moments_by_chain(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, variance = super().moments_by_chain(users)
        extra_means = np.array([scorer.scores(users) for scorer in self.extra_means])
        return means + extra_means, variance + self.extra_variance.scores(users)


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
        return cls(
            SumScorer(factors, rates.extra(weights.mean.mean(0))),
            plain.structure,
            links,
            posterior=plain.posterior,
        )

    @property
    def rates(self) -> RatesWithExtra:
        factors = super().rates
        weights = self.posterior[f"{self.structure.observed}.extra_weights"]
        return RatesWithExtra(factors.theta, factors.beta, weights, self.links, self.scorer.extra.right)

    def uncertainty(self) -> Rates:
        return self.rates
