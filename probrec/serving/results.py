"""The kinds of result: what a model has learned, as arrays that serve without the model's code.

A result has an ability by having the method of a protocol in `abilities.py`. The kinds here suit any model.
Those that hold one family's own updates are in that family's folder.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp

from probrec.data.requests import Request
from probrec.serving.histories import Histories
from probrec.serving.posterior import Gamma, Posterior, Structure
from probrec.serving.records import Record
from probrec.serving.scorers import FactorScorer, ProductScorer, Scorer
from probrec.serving.uncertainty import Rates
from probrec.sparse.csr import as_ones


@dataclass(frozen=True, eq=False, repr=False)
class Result(Record):
    """The plainest kind, which ranks and predicts. A subclass is a frozen dataclass too."""

    kind = "result"
    gives_rates: ClassVar[bool] = False  # whether the scores are expected counts
    takes_local_steps: ClassVar[bool] = False  # whether its model's declaration can serve new rows

    scorer: Scorer
    posterior: Posterior = field(default_factory=dict, kw_only=True)

    @property
    def n_chains(self) -> int:
        return next((q.shape[0] for q in self.posterior.values()), 1)

    @property
    def sides(self) -> Mapping[str, str]:
        """For each site with a row for each user or each item: "user" or "item"."""
        return {}

    @property
    def describes_unused_items(self) -> bool:
        """Whether the factors of items with no rows differ from each other."""
        return False

    @property
    def side_data_read(self) -> list[Request]:
        """What a declaration asked of the data, beside the counts."""
        return []

    def factors(self) -> FactorScorer | None:
        """The model's own factors, without the biases that its scorer may add. They compare items."""
        return None

    def word_scores(self) -> np.ndarray | None:
        """Chains × factors × words, for a model whose factors have words."""
        return None

    def check(self, shape: tuple[int, int]) -> None:
        """Raise `ValueError` unless all the arrays are for so many users and items. A file may be false."""
        if self.scorer.shape != shape:
            raise ValueError(f"it has {shape} ids for {self.scorer.shape} scores")
        sizes = {"user": shape[0], "item": shape[1]}
        for site, q in self.posterior.items():
            is_ragged = len({array.shape for array in q.parameters.values()}) > 1
            has_other_rows = site in self.sides and q.shape[1] != sizes[self.sides[site]]
            if is_ragged or has_other_rows:
                raise ValueError(f"{site} has the shape {q.shape}")


@dataclass(frozen=True, eq=False, repr=False)
class ItemWeights(Result):
    """score[u, j] = Σ weights[i, j] over the user's items i. It serves new users, and explains."""

    kind = "item-weights"

    scorer: ProductScorer

    @classmethod
    def of(cls, values: sp.csr_array, weights: np.ndarray | sp.csr_array) -> Self:
        """From the training values, of which only the pattern counts, and items × items."""
        return cls(ProductScorer(as_ones(values), weights))

    def fold_in(self, histories: Histories) -> Self:
        return self.of(histories.to_csr(), self.scorer.right)

    def explain(self, user: int, history: sp.csr_array, item: int) -> np.ndarray:
        as_users = self.fold_in(Histories.of(one_item_each(history)))
        return as_users.scorer.scores(np.arange(history.nnz))[:, item]


def one_item_each(history: sp.csr_array) -> sp.csr_array:
    """A user for each entry of one user's row. If scores are linear in the row, theirs add up to its."""
    indptr = np.arange(history.nnz + 1)
    return sp.csr_array((history.data, history.indices, indptr), (history.nnz, history.shape[1]))


@dataclass(frozen=True)
class WordSite(Record):
    """The site that relates factors to the words of the items' text."""

    kind = "word-site"

    name: str
    word_axis: int  # 1 or 2, as axis 0 is the chain


@dataclass(frozen=True, eq=False, repr=False)
class FactorPosterior(Result):
    """A posterior of the factors of a declaration, which the diagnostics read. Its scores may hold more."""

    kind = "factor-posterior"

    scorer: FactorScorer
    structure: Structure

    @property
    def rates(self) -> Rates:
        return Rates(self.posterior[self.structure.user_factors], self.posterior[self.structure.item_factors])

    @property
    def sides(self) -> Mapping[str, str]:
        return self.structure.sides

    @property
    def is_signed(self) -> bool:
        return any(self.posterior[site].family != Gamma.kind for site in self.structure.factor_sites)

    @property
    def rates_add_up(self) -> bool:
        """Whether the factors' products are rates of events, which can be summed over users or items."""
        return not (self.is_signed or self.structure.is_observed_only or self.structure.extra_rate)

    @property
    def describes_unused_items(self) -> bool:
        return self.structure.has_network or any(request.kind == "item" for request in self.side_data_read)

    @property
    def side_data_read(self) -> list[Request]:
        return [Request(*request) for request in self.structure.reads]

    def factors(self) -> FactorScorer:
        return mean_scorer(self.posterior, self.structure)


@dataclass(frozen=True, eq=False, repr=False)
class CountFactors(FactorPosterior):
    """Scores that are the posterior's expected counts, as for any variant. It has intervals, and explains."""

    kind = "count-factors"
    gives_rates = True
    takes_local_steps = True

    words: WordSite | None = field(default=None, kw_only=True)

    @property
    def user_prior_shape(self) -> float:
        """The part of a user factor's shape that no item accounts for. A variant's is unknown."""
        return 1e-30

    def factors(self) -> FactorScorer:
        return self.scorer

    def word_scores(self) -> np.ndarray | None:
        if self.words is None:
            return None
        return np.moveaxis(self.posterior[self.words.name].mean, self.words.word_axis, 2)

    def uncertainty(self) -> Rates:
        return self.rates

    def explain(self, user: int, history: sp.csr_array, item: int) -> np.ndarray:
        """A past item is credited with its share of the counts that make up each of the user's factors."""
        theta = self.rates.theta.rows([user]).mean  # chains × 1 × factors
        target = self.rates.beta.rows([item]).mean
        rates = theta * self.rates.beta.rows(history.indices).mean  # chains × past items × factors
        counts = rates * (history.data / rates.sum(2))[..., None]
        shares = counts / (counts.sum(1, keepdims=True) + self.user_prior_shape)
        return (shares * theta * target).sum(2).mean(0)


def mean_scorer(posterior: Posterior, structure: Structure) -> FactorScorer:
    """The expected counts, averaged over the chains."""
    return FactorScorer.average(
        posterior[structure.user_factors].mean, posterior[structure.item_factors].mean
    )
