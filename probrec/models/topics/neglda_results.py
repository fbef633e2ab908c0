"""The result of negLDA, which is two results of LDA. Serving imports this module, so it loads no JAX."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from probrec.inference.updates.poisson import TINY, with_more_rows
from probrec.models.topics.picking import lowest_unused, waiting_times
from probrec.models.topics.results import DirichletTopics
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.posterior import Dirichlet, Posterior, marginal
from probrec.serving.records import Record
from probrec.serving.results import FactorPosterior, mean_scorer
from probrec.serving.scorers import FactorScorer

NEGATIVE_PREFIX = "negative_"  # of the second half's sites


@dataclass(frozen=True)
class Contrast(Record):
    """How the second half stands to the first."""

    kind = "contrast"

    weight: float
    negatives_per_item: float


@dataclass(frozen=True, eq=False, repr=False)
class ContrastedTopics(FactorPosterior):
    """Two halves for which LDA's updates hold. A new user is folded into each."""

    kind = "contrasted-topics"

    alpha: float
    eta: float
    contrast: Contrast

    def fold_in(self, histories: Histories) -> Self:
        liked = self._liked.fold_in(histories)
        negatives = self._negatives(histories.to_csr(), _shares(liked))
        disliked = self._disliked.fold_in(Histories.of(negatives))
        scorer = FactorScorer(_user_factors(liked, disliked, self.contrast.weight), self.scorer.item_factors)
        return replace(self, scorer=scorer, posterior=_joined_sites(liked, disliked))

    def update(self, change: Change) -> FactorPosterior:
        """The first half takes LDA's update. The users whose rows changed are folded into the second anew."""
        n_users, n_items = change.merged.shape
        liked = self._liked.update(change)
        old = self._disliked.posterior
        users = with_more_rows(marginal(old, "user_topics", Dirichlet).concentration, n_users, self.alpha)
        # A new item is disliked as much as the mean item. With the prior alone it would escape the penalty.
        items = with_more_rows(marginal(old, "topics", Dirichlet).concentration.mT, n_items)

        changed = np.flatnonzero(np.diff(change.changed.indptr))
        if len(changed):
            old_items = change.merged[changed][:, : self.scorer.shape[1]]
            negatives = self._negatives(old_items, _shares(liked)[changed])
            folded = self._disliked.fold_in(Histories.of(negatives))
            users[:, changed] = marginal(folded.posterior, "user_topics", Dirichlet).concentration
        return neglda_result(liked, self._disliked.with_concentrations(users, items), self.contrast)

    def _negatives(self, used: sp.csr_array, shares: np.ndarray) -> sp.csr_array:
        """Unused items, each drawn with the chance that the sampler gave it for users of these tastes."""

        def arrival_times(users: np.ndarray) -> np.ndarray:
            rates = shares[users] @ self._chances_by_taste
            return np.divide(self._unit_waiting_times, rates, out=rates)

        return lowest_unused(arrival_times, used, self.contrast.negatives_per_item, np.random.default_rng(0))

    @cached_property
    def _chances_by_taste(self) -> np.ndarray:
        """Topics of the first half × items: what the second half expects of the users of each topic."""
        overlaps = _shares(self._liked).T @ _shares(self._disliked)
        negative_shares = overlaps / overlaps.sum(1, keepdims=True)
        return negative_shares @ self._disliked.posterior["topics"].mean[0] + TINY

    @cached_property
    def _unit_waiting_times(self) -> np.ndarray:
        """1 × items. All users share one draw, so a history always gets the same negatives."""
        rates = np.ones(self.scorer.shape[1], np.float32)
        return waiting_times(rates, np.random.default_rng(0), users=np.arange(1))

    @cached_property
    def _liked(self) -> DirichletTopics:
        sites = {site: q for site, q in self.posterior.items() if not site.startswith(NEGATIVE_PREFIX)}
        return self._half(sites)

    @cached_property
    def _disliked(self) -> DirichletTopics:
        return self._half({site: self.posterior[NEGATIVE_PREFIX + site] for site in self._liked.posterior})

    def _half(self, posterior: Posterior) -> DirichletTopics:
        sides = {site: side for site, side in self.sides.items() if site in posterior}
        structure = replace(self.structure, sides=sides)
        scorer = mean_scorer(posterior, structure)
        return DirichletTopics(scorer, structure, self.alpha, self.eta, posterior=posterior)


def neglda_result(liked: FactorPosterior, disliked: FactorPosterior, contrast: Contrast) -> FactorPosterior:
    """The sites of both halves. Only halves that serve new users make a whole that does."""
    item_factors = np.hstack([liked.scorer.item_factors, disliked.scorer.item_factors])
    scorer = FactorScorer(_user_factors(liked, disliked, contrast.weight), item_factors)
    negative_sides = {NEGATIVE_PREFIX + site: side for site, side in disliked.sides.items()}
    structure = replace(liked.structure, sides=liked.structure.sides | negative_sides)
    posterior = _joined_sites(liked, disliked)
    if not isinstance(liked, DirichletTopics):
        return FactorPosterior(scorer, structure, posterior=posterior)
    return ContrastedTopics(scorer, structure, liked.alpha, liked.eta, contrast, posterior=posterior)


def _user_factors(liked: FactorPosterior, disliked: FactorPosterior, weight: float) -> np.ndarray:
    """A half's factors add up to its document's length. The second's are scaled to the first's length."""
    positive = liked.scorer.user_factors
    negative = disliked.scorer.user_factors
    weights = np.float32(weight) * positive.sum(1, keepdims=True) / negative.sum(1, keepdims=True)
    return np.hstack([positive, -weights * negative])


def _joined_sites(liked: FactorPosterior, disliked: FactorPosterior) -> Posterior:
    return liked.posterior | {NEGATIVE_PREFIX + site: q for site, q in disliked.posterior.items()}


def _shares(half: FactorPosterior) -> np.ndarray:
    """Users × topics, in the first chain. All the chains share one negative document."""
    return half.posterior["user_topics"].mean[0]
