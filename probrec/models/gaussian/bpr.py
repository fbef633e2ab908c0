"""Bayesian personalised ranking (Rendle, Freudenthaler, Gantner and Schmidt-Thieme 2009)."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpyro

from probrec.data.interactions import Interactions
from probrec.errors import check_count, check_positive
from probrec.models.base import Model
from probrec.models.factors import Data, check_factors, default_factors, typical_length
from probrec.models.gaussian.wmf import normal_factors
from probrec.sparse.pairs import Unused, preference_sum


@dataclass(frozen=True)
class BPR(Model):
    """Bayesian personalised ranking: a user prefers each item that they used to one that they did not.

        user_factors[u, k], item_factors[i, k] ~ Normal(0, precision regularization)
        u prefers i to j ~ Bernoulli(logit user_factors[u] · (item_factors[i] − item_factors[j]))

    Each used item i is one observation, averaged over the unused items j.

    Args:
        regularization: By default the geometric mean of the pairs a user and an item, over 25.
        negatives: How many j are drawn for a user at each step. By default a quarter of the mean user's
            items, from 4 to 16.
    """

    name = "bpr"
    space: ClassVar = {"factors": (16, 128), "regularization": (0.1, 10.0)}

    factors: int | None = None
    regularization: float | None = None
    negatives: int | None = None

    def __call__(self, data: Interactions) -> None:
        """It draws its own negatives, so run it under a seed, as SVI does."""
        model = self.resolve(data)
        theta, beta = normal_factors(data, model.factors, model.regularization)
        negatives = Unused.of(data.matrix).draw(numpyro.prng_key(), model.negatives or 1)
        numpyro.factor("preferences", preference_sum(data.counts, negatives, theta, beta))

    def resolve(self, data: Data) -> Self:
        assert isinstance(data, Interactions)
        usual = min(max(data.matrix.nnz // (16 * data.n_users), 1), 4) * 4
        precision = self.regularization or typical_length(data) / 25
        return replace(
            self,
            regularization=precision,
            factors=self.factors or default_factors(data),
            negatives=self.negatives or usual,
        )

    def __post_init__(self) -> None:
        check_factors(self.factors)
        self._check(check_positive, "regularization")
        self._check(check_count, "negatives")
