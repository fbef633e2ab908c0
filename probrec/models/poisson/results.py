"""The kind of result of HPF, PFEP and CTMP. Serving imports this module, so it loads no JAX."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from probrec.inference.updates.gamma_prior import GammaPrior, RowRateUpdate
from probrec.inference.updates.poisson import GrowingSide, fold_in_shapes, share_out, with_more_rows
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.posterior import Gamma, Posterior, Structure, marginal
from probrec.serving.results import CountFactors, WordSite, mean_scorer
from probrec.serving.scorers import FactorScorer, side_by_side

WEIGHTS_SITE = "network$params"  # of PFEP's network, as NumPyro names it


def pfep_word_site(posterior: Posterior) -> WordSite | None:
    """The weights of the words in PFEP's layer, if it read any."""
    site = f"{WEIGHTS_SITE}.words"
    return WordSite(site, word_axis=1) if site in posterior else None


@dataclass(frozen=True, eq=False, repr=False)
class GammaFactors(CountFactors):
    """Factors under known Gamma priors, so new users and new rows take the Poisson update.

    Where a prior has a `rate_shape`, the posterior has the site "user_rate" or "item_rate".
    """

    kind = "gamma-factors"

    user_prior: GammaPrior
    item_prior: GammaPrior | None  # None if the item factors are points, which a few counts hardly move

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        structure: Structure,
        user_prior: GammaPrior,
        item_prior: GammaPrior | None,
        words: WordSite | None = None,
    ) -> Self:
        scorer = mean_scorer(posterior, structure)
        return cls(scorer, structure, user_prior, item_prior, posterior=posterior, words=words)

    @property
    def user_prior_shape(self) -> float:
        return self.user_prior.shape

    def fold_in(self, histories: Histories) -> Self:
        shapes = fold_in_shapes(histories, self._item_weights, self.user_prior.shape)
        rates = self._user_rates(shapes)
        means = shapes / rates
        posterior = self.posterior | self._user_sites(Gamma(shapes, rates), means)
        scorer = FactorScorer(side_by_side(means), self.scorer.item_factors)
        # The constructor is quicker than `replace`, and one user's fold-in is timed in microseconds.
        return type(self)(
            scorer, self.structure, self.user_prior, self.item_prior, posterior=posterior, words=self.words
        )

    def update(self, change: Change) -> Self:
        """Share out the new counts, and then update the users' rates and the items'."""
        n_users, n_items = change.merged.shape
        users = self._grown(self.structure.user_factors, n_users, self.user_prior)
        items = self._grown(self.structure.item_factors, n_items, self.item_prior)
        share_out(change.merged - change.old, users, items)

        theta = Gamma(users.shapes, self._user_rates(users.shapes))
        posterior = self.posterior | self._user_sites(theta, theta.mean)
        if self.item_prior is not None:
            is_unused = change.merged.sum(axis=0) == 0
            posterior |= self._item_sites(self.item_prior, items, theta, is_unused)
        return replace(self, scorer=mean_scorer(posterior, self.structure), posterior=posterior)

    def _grown(self, site: str, n_rows: int, prior: GammaPrior | None) -> GrowingSide:
        """A new row starts with the prior's shape, and with the mean rates of the old rows."""
        factors = marginal(self.posterior, site, Gamma)
        rates = with_more_rows(factors.rate, n_rows)
        if prior is None:
            return GrowingSide(with_more_rows(factors.concentration, n_rows), rates)
        return GrowingSide(with_more_rows(factors.concentration, n_rows, prior.shape), rates, prior.shape)

    # The users

    @cached_property
    def _exposure(self) -> np.ndarray:
        """Chains × 1 × factors: the sum of the items' mean factors."""
        return self.rates.beta.mean.sum(1, keepdims=True)

    @cached_property
    def _typical_rates(self) -> np.ndarray:
        """Chains × 1 × factors: the rates of the factors of a user whose own rate is the average."""
        if self._user_rate_update is None:
            return self._exposure + np.float32(self.user_prior.mean_rate)
        mean_row_rates = self.posterior["user_rate"].mean.mean(1)
        return self._exposure + mean_row_rates[:, None, None]

    @cached_property
    def _inverse_typical_rates(self) -> np.ndarray:
        """Chains × factors × 1. One product with these is quicker than a division and a sum."""
        return 1 / self._typical_rates.mT

    @cached_property
    def _item_weights(self) -> np.ndarray:
        return self.rates.beta.mean / self._typical_rates

    @cached_property
    def _user_rate_update(self) -> RowRateUpdate | None:
        return self._rate_update("user_rate", self.user_prior)

    def _rate_update(self, site: str, prior: GammaPrior) -> RowRateUpdate | None:
        """None if the rate is fixed. Every row's rate has one posterior shape, which no count changes."""
        if prior.rate_shape is None:
            return None
        shape = marginal(self.posterior, site, Gamma).concentration[0, 0]
        return RowRateUpdate(float(shape), float(prior.rate_shape / prior.mean_rate))

    def _user_rates(self, shapes: np.ndarray) -> np.ndarray:
        """The rates that go with these shapes, after one update of each user's own rate from the average."""
        if self._user_rate_update is None:
            return self._typical_rates.repeat(shapes.shape[1], axis=1)
        row_totals = shapes @ self._inverse_typical_rates  # chains × users × 1
        return self._exposure + self._user_rate_update.mean(row_totals)

    def _user_sites(self, factors: Gamma, means: np.ndarray) -> Posterior:
        sites: Posterior = {self.structure.user_factors: factors}
        if self._user_rate_update is not None:
            sites["user_rate"] = self._user_rate_update.posterior(means.sum(2))
        return sites

    # The items

    def _item_sites(
        self, prior: GammaPrior, items: GrowingSide, theta: Gamma, is_unused: np.ndarray
    ) -> Posterior:
        """The items' sites, for their new shapes and the users' new factors."""
        sites: Posterior = {}
        exposure = theta.mean.sum(1, keepdims=True)
        rate_update = self._rate_update("item_rate", prior)
        if rate_update is None:
            row_rates = np.full(items.shapes.shape[:2], prior.mean_rate, np.float32)
        else:
            old_row_rates = with_more_rows(self.posterior["item_rate"].mean, len(is_unused))
            means = items.shapes / (exposure + old_row_rates[..., None])
            sites["item_rate"] = rate_update.posterior(means.sum(2))
            row_rates = sites["item_rate"].mean

        rates = exposure + row_rates[..., None]
        if self.describes_unused_items:  # an item with no rows keeps the level that its text gave it
            rates = np.where(is_unused[:, None], items.rates, rates)
        sites[self.structure.item_factors] = Gamma(items.shapes, rates)
        return sites
