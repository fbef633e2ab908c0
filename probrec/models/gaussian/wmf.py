"""Weighted matrix factorization (Hu, Koren and Volinsky 2008)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.errors import check_count, check_non_negative, check_positive
from probrec.models.base import Model
from probrec.models.factors import Data, check_factors, default_factors
from probrec.sparse.sums import term_sums

_USUAL_PRECISION = 30.0
_WEIGHT_OF_USES = 0.05  # of all the pairs' weight


@dataclass(frozen=True)
class WMF(Model):
    """Weighted matrix factorization, often called ALS: fast and strong on implicit feedback.

        user_factors[u, k], item_factors[i, k] ~ Normal(0, precision regularization)
        used[u, i] ~ Normal(user_factors[u] · item_factors[i], precision 1 + confidence × counts[u, i])

    Args:
        regularization: By default 30, and less on data so small that this would leave every factor at 0.
        confidence: By default such that the non-zeros gain 5% of the weight of all pairs.
        solver_steps: Of conjugate gradient, for each side in each sweep.
    """

    name = "wmf"
    space: ClassVar = {"factors": (16, 256), "regularization": (3.0, 200.0), "confidence": (0.1, 200.0)}

    factors: int | None = None
    regularization: float | None = None
    confidence: float | None = None
    solver_steps: int = 2

    def __call__(self, data: Data) -> None:
        model = self.resolve(data)
        theta, beta = normal_factors(data, model.factors, model.regularization)
        nonzeros = term_sums(partial(used_term, model.confidence), data.counts, theta, beta)
        numpyro.factor("counts", nonzeros.sum() - (gram(theta) * gram(beta)).sum() / 2)

    def resolve(self, data: Data) -> Self:
        assert isinstance(data, Interactions)
        usual = _WEIGHT_OF_USES * data.n_users * data.n_items / data.total
        confidence = usual if self.confidence is None else self.confidence
        weight = (data.matrix.nnz + confidence * data.total) / (data.n_users * data.n_items) ** 0.5
        precision = self.regularization or min(_USUAL_PRECISION, weight / 4)
        return replace(
            self,
            factors=self.factors or default_factors(data),
            regularization=precision,
            confidence=confidence,
        )

    def __post_init__(self) -> None:
        check_factors(self.factors)
        self._check(check_positive, "regularization")
        self._check(check_count, "solver_steps")
        self._check(check_non_negative, "confidence")


def normal_factors(data: Data, factors: Any, precision: Any) -> tuple[jax.Array, jax.Array]:
    prior = dist.Normal(0.0, precision**-0.5).expand([factors]).to_event(1)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("user_factors", prior)
    with numpyro.plate("item", data.n_items):
        return theta, numpyro.sample("item_factors", prior)


def used_term(confidence: Any, counts: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """What a non-zero adds to the log likelihood of a zero, and its slope."""
    used, extra = counts > 0, confidence * counts
    return (used * (2 * scores - 1) - extra * (1 - scores) ** 2) / 2, used + extra * (1 - scores)


def gram(factors: jax.Array) -> jax.Array:
    return jnp.matmul(factors.T, factors, precision="highest")
