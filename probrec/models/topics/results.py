"""The results of LDA and pLSA. Serving imports this module, so it loads no JAX."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from probrec.inference.updates import dirichlet
from probrec.inference.updates.dirichlet import Dirichlets
from probrec.inference.updates.poisson import TINY, GrowingSide, fold_in_shapes, share_out, with_more_rows
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.posterior import Dirichlet, Point, Posterior, Structure, marginal
from probrec.serving.results import CountFactors, WordSite, mean_scorer
from probrec.serving.scorers import FactorScorer, side_by_side

NO_PRIOR = 1e-8  # pLSA's stand-in for a prior count of 0, which keeps every weight positive
CTMP_WORDS = WordSite("topics", word_axis=2)  # CTMP's result is a `GammaFactors` with these words

# The likelihood's two arguments are no sites of the declaration, so they are named after the likelihood.
_USER_FACTORS = "counts.user_factors"
_ITEM_FACTORS = "counts.item_factors"
STRUCTURE = Structure(
    _USER_FACTORS, _ITEM_FACTORS, {"user_topics": "user", _USER_FACTORS: "user", _ITEM_FACTORS: "item"}
)


def user_sites(shares: Dirichlets[np.ndarray], lengths: np.ndarray, is_point: bool) -> Posterior:
    """From chains × users × topics, and each user's total count as users × 1."""
    factors = dirichlet.matching_gamma(shares, np.maximum(lengths, 1), is_point)
    user_topics = Point(shares.mean) if is_point else Dirichlet(shares.concentration)
    return {"user_topics": user_topics, _USER_FACTORS: factors}


def topic_sites(concentration: np.ndarray, is_point: bool) -> Posterior:
    """From chains × items × topics. The site "topics" is chains × topics × items."""
    chances = Dirichlets(concentration, concentration.sum(1, keepdims=True))
    topics = Point(chances.mean.mT) if is_point else Dirichlet(concentration.mT)
    return {"topics": topics, _ITEM_FACTORS: dirichlet.matching_gamma(chances, 1.0, is_point)}


@dataclass(frozen=True, eq=False, repr=False)
class _Topics(CountFactors):
    """Topics of items, among which a new user's counts can be shared out."""

    is_point: ClassVar[bool]

    def fold_in(self, histories: Histories) -> Self:
        concentration = fold_in_shapes(histories, self._item_weights, self.user_prior_shape)
        sites = self._user_sites(concentration)
        scorer = FactorScorer(side_by_side(sites[_USER_FACTORS].mean), self.scorer.item_factors)
        return replace(self, scorer=scorer, posterior=self.posterior | sites)

    @cached_property
    def _item_weights(self) -> np.ndarray:
        """Chains × items × topics."""
        return np.ascontiguousarray(self.posterior["topics"].mean.mT) + TINY

    def _user_sites(self, concentration: np.ndarray) -> Posterior:
        """A user's total count is what their concentrations hold beyond the prior's."""
        shares = dirichlet.of_rows(concentration)
        prior_total = self.user_prior_shape * concentration.shape[-1]
        return user_sites(shares, shares.total[0] - prior_total, self.is_point)


@dataclass(frozen=True, eq=False, repr=False)
class PointTopics(_Topics):
    """The result of pLSA. It has no quick update, as points do not say how many counts stand behind them."""

    kind = "point-topics"
    takes_local_steps = False  # a refit is quicker than gradient steps for its points
    is_point = True

    @property
    def user_prior_shape(self) -> float:
        return NO_PRIOR


@dataclass(frozen=True, eq=False, repr=False)
class DirichletTopics(_Topics):
    """The result of LDA, with the concentrations of its two priors."""

    kind = "dirichlet-topics"
    is_point = False

    alpha: float
    eta: float

    @property
    def user_prior_shape(self) -> float:
        return self.alpha

    def update(self, change: Change) -> Self:
        """Share the new counts out among the topics. A new user or item starts from the prior."""
        n_users, n_items = change.merged.shape
        old_users = marginal(self.posterior, "user_topics", Dirichlet).concentration
        old_items = marginal(self.posterior, "topics", Dirichlet).concentration.mT
        users = with_more_rows(old_users, n_users, self.alpha)
        items = with_more_rows(old_items, n_items, self.eta)

        # A user's total divides all their topics alike, so it has no part in the sharing.
        user_totals = np.ones(self.n_chains, np.float32)
        share_out(
            change.merged - change.old,
            GrowingSide(users, user_totals, self.alpha),
            GrowingSide(items, items.sum(1), self.eta),
        )
        return self.with_concentrations(users, items)

    def with_concentrations(self, users: np.ndarray, items: np.ndarray) -> Self:
        """From chains × users × topics, and chains × items × topics."""
        posterior = self._user_sites(users) | topic_sites(items, is_point=False)
        return replace(self, scorer=mean_scorer(posterior, self.structure), posterior=posterior)
