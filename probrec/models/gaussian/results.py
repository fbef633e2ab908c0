"""The kinds of result of this family. Serving imports them, so they load no JAX.

A side's rows are in the sites "SIDE_factors" and "SIDE_bias", of which a model may lack either. Given the
other side, each row is a ridge regression, which serves new users, updates and explanations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp

from probrec.models.gaussian import rating_vectors
from probrec.models.gaussian.row_regression import (
    CountRegression,
    NormalEquations,
    RatingRegression,
    RowPrior,
    RowRegression,
)
from probrec.models.gaussian.scale import SCALE_SITE, Scale, rating_bounds
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.posterior import Marginal, Normal, Point, Posterior
from probrec.serving.results import Result
from probrec.serving.scorers import FactorScorer, RatingScorer, side_by_side
from probrec.serving.uncertainty import Ratings

_OTHER_SIDE = {"user": "item", "item": "user"}
_MIN_GROWTH = {"user": 0.03, "item": 0.1}  # of a row's entries, for an update to solve the row again


@dataclass(frozen=True, eq=False, repr=False)
class GaussianFactors(Result):
    """Signed factors of users and items. A subclass adds the regression that serves a new user."""

    kind = "gaussian-factors"

    scorer: FactorScorer

    @property
    def sides(self) -> Mapping[str, str]:
        return {site: side for side in _OTHER_SIDE for site in _row_sites(self.posterior, side)}

    def factors(self) -> FactorScorer | None:
        return factor_scorer(self.posterior) if "item_factors" in self.posterior else None


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFactors(GaussianFactors):
    """Factors at the mode of a Gaussian likelihood. Its values are ratings if it has no `confidence`.

    A subclass whose scorer has further columns overrides `user_vectors` and `item_vectors`.
    """

    kind = "ridge-factors"
    updated_sides: ClassVar[tuple[str, ...]] = ("user", "item")  # whose rows an update solves, in turn

    precisions: dict[str, float]  # by site of the updated sides: that of its prior, which is centred on 0
    confidence: float | None = None

    @classmethod
    def user_vectors(cls, posterior: Posterior) -> np.ndarray:
        """The users' side of the scorer, as chains × users × columns."""
        return posterior["user_factors"].mean

    @classmethod
    def item_vectors(cls, posterior: Posterior) -> np.ndarray:
        """The items' side of the scorer, as chains × items × columns."""
        return posterior["item_factors"].mean

    @classmethod
    def scorer_of(cls, posterior: Posterior) -> FactorScorer:
        product = FactorScorer.average(cls.user_vectors(posterior), cls.item_vectors(posterior))
        if SCALE_SITE not in posterior:
            return product
        return RatingScorer(product.user_factors, product.item_factors, rating_bounds(posterior))

    def fold_in(self, histories: Histories) -> Self:
        posterior = self.posterior | self._solve("user", self._user_regressions, histories)
        scorer = replace(self.scorer, user_factors=side_by_side(self.user_vectors(posterior)))
        return replace(self, scorer=scorer, posterior=posterior)

    def explain(self, user: int, history: sp.csr_array, item: int) -> np.ndarray:
        by_chain = [regression.contributions(history, item) for regression in self._user_regressions]
        return np.mean(by_chain, axis=0)

    def update(self, change: Change) -> Self:
        """Solve the new rows, and again those that have changed enough."""
        n_rows = dict(zip(("user", "item"), change.merged.shape, strict=True))
        n_known_rows = dict(zip(("user", "item"), self.scorer.shape, strict=True))
        posterior = dict(self.posterior)
        for site, side in self.sides.items():
            posterior[site] = posterior[site].padded(n_rows[side])

        for side in self.updated_sides:
            by_row = change if side == "user" else transposed(change)
            rows = outdated_rows(by_row, n_known_rows[side], _MIN_GROWTH[side])
            solved = self._solve(side, self._regressions(side, posterior), Histories.of(by_row.merged[rows]))
            for site, marginal in solved.items():
                for name, array in marginal.parameters.items():
                    posterior[site].parameters[name][:, rows] = array
        return replace(self, scorer=self.scorer_of(posterior), posterior=posterior)

    def _solve(self, side: str, regressions: list[RowRegression], histories: Histories) -> Posterior:
        """The side's sites for these rows."""
        solutions = [regression.solve(histories) for regression in regressions]
        means = np.array([solution.mean for solution in solutions])  # chains × rows × columns
        precisions = np.array([solution.precision for solution in solutions])
        return {
            site: self._marginal(means[..., columns], precisions[..., columns])
            for site, columns in self._columns[side].items()
        }

    @cached_property
    def _columns(self) -> dict[str, dict[str, slice]]:
        """By side and site: where the site is in a row, which is its factors and then its bias."""
        has_factors = "user_factors" in self.posterior
        n_factors = self.posterior["user_factors"].shape[2] if has_factors else 0
        return {
            side: {
                site: slice(n_factors) if site.endswith("_factors") else slice(n_factors, None)
                for site in _row_sites(self.posterior, side)
            }
            for side in _OTHER_SIDE
        }

    @cached_property
    def _user_regressions(self) -> list[RowRegression]:
        return self._regressions("user", self.posterior)

    def _regressions(self, side: str, posterior: Posterior) -> list[RowRegression]:
        """By chain."""
        return [self._regression(side, posterior, chain) for chain in range(self.n_chains)]

    def _regression(self, side: str, posterior: Posterior, chain: int) -> RowRegression:
        other_side = _OTHER_SIDE[side]
        design = np.hstack([posterior[site].mean[chain] for site in _row_sites(posterior, other_side)])
        site_priors = [self._site_prior(site, chain) for site in _row_sites(posterior, side)]
        prior = RowPrior(
            centre=np.concatenate([site_prior.centre for site_prior in site_priors]),
            precision=np.concatenate([site_prior.precision for site_prior in site_priors]),
        )
        if self.confidence is not None:
            return CountRegression.of(design, prior, self.confidence)

        other_biases = None
        if f"{other_side}_bias" in posterior:  # the row's own bias meets a 1 in place of the other side's
            other_biases = design[:, -1].copy()
            design[:, -1] = 1
        scale = Scale.in_posterior(posterior)
        of_empty_row = NormalEquations.of_prior(prior)
        return RatingRegression(design, of_empty_row, scale, self._noise_precision(chain), other_biases)

    # A sampled posterior overrides these three.

    def _site_prior(self, site: str, chain: int) -> RowPrior:
        width = self.posterior[site].shape[2]
        return RowPrior(np.zeros(width, np.float32), np.full(width, self.precisions[site], np.float32))

    def _noise_precision(self, chain: int) -> float:
        return 1.0

    def _marginal(self, mean: np.ndarray, precision: np.ndarray) -> Marginal:
        return Point(mean)


@dataclass(frozen=True, eq=False, repr=False)
class RatingFactors(RidgeFactors):
    """Factors and biases of standardised ratings, whose scorer has columns for the biases and the mean."""

    kind = "rating-factors"

    @classmethod
    def user_vectors(cls, posterior: Posterior) -> np.ndarray:
        return rating_vectors.of_users(posterior).mean

    @classmethod
    def item_vectors(cls, posterior: Posterior) -> np.ndarray:
        return rating_vectors.of_items(posterior).mean


@dataclass(frozen=True, eq=False, repr=False)
class SampledRatingFactors(RatingFactors):
    """From Gibbs sampling, which learns the priors and the noise too, so `precisions` is empty."""

    kind = "sampled-rating-factors"

    def uncertainty(self) -> Ratings:
        spread = Scale.in_posterior(self.posterior).spread
        noise_variance = spread**2 / self.posterior["noise_precision"].mean.mean()
        users = rating_vectors.of_users(self.posterior)
        items = rating_vectors.of_items(self.posterior)
        return Ratings(users, items, noise_variance, rating_bounds(self.posterior))

    def _site_prior(self, site: str, chain: int) -> RowPrior:
        return RowPrior(
            centre=self.posterior[f"{site}_centre"].mean[chain],
            precision=self.posterior[f"{site}_precision"].mean[chain],
        )

    def _noise_precision(self, chain: int) -> float:
        return float(self.posterior["noise_precision"].mean[chain])

    def _marginal(self, mean: np.ndarray, precision: np.ndarray) -> Marginal:
        return Normal(mean, precision**-0.5)


def factor_scorer(posterior: Posterior) -> FactorScorer:
    return FactorScorer.average(posterior["user_factors"].mean, posterior["item_factors"].mean)


def wmf_result(
    posterior: Posterior, regularization: float, confidence: float, scorer: FactorScorer | None = None
) -> RidgeFactors:
    """A `scorer` is one that was made of this posterior before."""
    precisions = dict.fromkeys(("user_factors", "item_factors"), float(regularization))
    scorer = scorer or RidgeFactors.scorer_of(posterior)
    return RidgeFactors(scorer, precisions, float(confidence), posterior=posterior)


def mf_result(
    posterior: Posterior,
    regularization: float,
    bias_regularization: float,
    scorer: FactorScorer | None = None,
) -> RatingFactors:
    """A `scorer` is one that was made of this posterior before."""
    scorer = scorer or RatingFactors.scorer_of(posterior)
    if "noise_precision" in posterior:
        return SampledRatingFactors(scorer, precisions={}, posterior=posterior)
    of_factors = dict.fromkeys(("user_factors", "item_factors"), float(regularization))
    of_biases = dict.fromkeys(("user_bias", "item_bias"), float(bias_regularization))
    return RatingFactors(scorer, of_factors | of_biases, posterior=posterior)


def _row_sites(posterior: Posterior, side: str) -> list[str]:
    return [site for site in (f"{side}_factors", f"{side}_bias") if site in posterior]


def outdated_rows(change: Change, n_known_rows: int, min_growth: float) -> np.ndarray:
    """The new rows, and those whose changed entries are over this share of their old ones."""
    is_outdated = np.diff(change.changed.indptr) > min_growth * np.diff(change.old.indptr)
    is_outdated[n_known_rows:] = True
    return np.flatnonzero(is_outdated)


def transposed(change: Change) -> Change:
    return Change(*(matrix.T.tocsr() for matrix in change))
