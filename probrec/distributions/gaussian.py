"""The Gaussian factorization, of ratings or of counts with a confidence. Its cost follows the non-zeros."""

import math
from functools import partial
from numbers import Real
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from probrec.distributions.base import FactorLikelihood, Factors, Levels, as_floats
from probrec.errors import InputError
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import entry_sums
from probrec.sparse.ridge import Entries, count_entries, rating_entries
from probrec.sparse.sums import term_sums


class GaussianFactorization(FactorLikelihood):
    """ratings[u, i] ~ Normal(user_factors[u] · item_factors[i], precision), on the stored pairs alone.

    Args:
        precision: One number, which may be a site.
        confidence: A fixed number. With it, every pair is observed, as in WMF: 1 if it is stored and 0 if
            not, with the precision `precision` × (1 + confidence × its count).
    """

    kind = "gaussian"
    arg_constraints: ClassVar = FactorLikelihood.arg_constraints | {"precision": constraints.positive}
    parameter_names = ("precision", "confidence")
    pytree_aux_fields = ("confidence",)

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        precision: ArrayLike,
        confidence: float | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if jnp.ndim(precision):
            raise InputError(f"The precision is one number, not of shape {jnp.shape(precision)}.")
        if confidence is not None and not (
            isinstance(confidence, Real) and 0 <= float(confidence) < math.inf
        ):
            raise InputError("The confidence is a plain number of at least 0, and no array or site.")
        self.precision = as_floats(precision)
        self.confidence = None if confidence is None else float(confidence)
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    @property
    def is_observed_only(self) -> bool:
        return self.confidence is None

    def log_prob(self, value: SparseCounts) -> jax.Array:
        self.check_counts(value)
        squared_errors = self.squared_errors(value, (self.user_factors, self.item_factors))
        return self.log_prob_of(value, squared_errors, self.precision, self.precision)

    def log_prob_of(
        self, value: SparseCounts, squared_errors: jax.Array, geometric: jax.Array, arithmetic: jax.Array
    ) -> jax.Array:
        """Each user's E[log_prob], from their expected squared errors and the precision's two means."""
        n_users, n_items = value.shape
        log_normaliser = jnp.log(geometric / (2 * math.pi))
        if self.confidence is None:
            log_normalisers = log_normaliser * entry_sums(value.by_user, n_users, jnp.ones_like)
        else:
            log_confidences = entry_sums(value.by_user, n_users, lambda x: jnp.log1p(self.confidence * x))
            log_normalisers = log_normaliser * n_items + log_confidences
        return (log_normalisers - arithmetic * squared_errors) / 2

    def squared_errors(self, value: SparseCounts, factors: Factors) -> jax.Array:
        """Each user's sum of them, with each pair's confidence as its weight."""
        theta, beta = factors
        of_entries = -2 * term_sums(partial(used_term, self.confidence), value, theta, beta)
        if self.confidence is None:
            return of_entries
        as_if_all_zero = (jnp.matmul(theta, gram(beta), precision="highest") * theta).sum(1)
        return of_entries + as_if_all_zero

    def score_variances(self, value: SparseCounts, means: Factors, variances: Factors) -> jax.Array:
        """What uncorrelated factors add to the expected `squared_errors` of their means."""
        (theta, beta), (theta_variance, beta_variance) = means, variances
        # Var(θ · β) = Σ Var θ E β² + (E θ)² Var β, which is itself a product of two vectors.
        users = jnp.concatenate([theta_variance, theta**2], axis=1)
        items = jnp.concatenate([beta_variance + beta**2, beta_variance], axis=1)
        of_entries = term_sums(partial(_weighted_score, self.confidence), value, users, items)
        if self.confidence is None:
            return of_entries
        return of_entries + (users * column_sums(items)).sum(1)

    # Single pairs

    def pair(self, score: jax.Array) -> Distribution:
        return dist.Normal(score, self.precision**-0.5)

    def observed(self, values: jax.Array, levels: Levels) -> jax.Array:
        return values if self.confidence is None else jnp.sign(values)

    def pair_log_prob(self, scores: jax.Array, values: jax.Array, levels: Levels) -> jax.Array:
        precisions = self.precision * (1 + (self.confidence or 0) * values)
        return dist.Normal(scores, precisions**-0.5).log_prob(self.observed(values, levels))

    def _draw(self, key: jax.Array) -> SparseCounts:
        if self.confidence is not None:
            raise InputError("A pair's confidence depends on its count, so the counts cannot be simulated.")
        return super()._draw(key)


def tile_entries(values: jax.Array, confidence: float | None) -> Entries[jax.Array]:
    """A tile's values are counts or, with no `confidence`, ratings. A 0 is padding."""
    is_entry = (values != 0).astype(values.dtype)
    if confidence is None:
        return rating_entries(values, precision=is_entry)
    return count_entries(values, is_entry, confidence)


def used_term(confidence: float | None, values: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For `term_sums`: what an entry adds to the log likelihood at a precision of 1, and its slope."""
    entries = tile_entries(values, confidence)
    return entries.log_likelihood(scores), entries.slope(scores)


def _weighted_score(
    confidence: float | None, values: jax.Array, scores: jax.Array
) -> tuple[jax.Array, jax.Array]:
    weights = tile_entries(values, confidence).precision
    return weights * scores, weights


def gram(factors: jax.Array) -> jax.Array:
    """Factors × factors, from rows × factors."""
    return jnp.matmul(factors.T, factors, precision="highest")
