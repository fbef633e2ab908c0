"""The factorizations of counts, whose factors are never negative and whose ELBO has a closed-form bound."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from probrec.distributions.base import FactorLikelihood, Factors, Levels, as_floats
from probrec.errors import InputError
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.extra_rate import SparseRate
from probrec.sparse.kernel import MIN_RATE, Term, poisson_term
from probrec.sparse.simulate import simulate
from probrec.sparse.sums import Pairs, dense_sums, nonzero_sums, term_sums


class CountLikelihood(FactorLikelihood):
    arg_constraints: ClassVar = {
        "user_factors": constraints.independent(constraints.nonnegative, 1),
        "item_factors": constraints.independent(constraints.nonnegative, 2),
    }
    support = constraints.independent(constraints.nonnegative_integer, 1)

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        """A lower bound on each user's E[log_prob], from the factors' means exp E[log x] and E[x].

        The bound is exact where the two means are equal.
        """
        raise NotImplementedError

    def log_prob(self, value: SparseCounts) -> jax.Array:
        self.check_counts(value)
        factors = (self.user_factors, self.item_factors)
        return self.bound(value, geometric=factors, arithmetic=factors)


class PoissonFactorization(CountLikelihood):
    """Poisson counts. The cost follows the non-zeros.

    Args:
        extra: A sparse rate to add to the product, from `data.sparse_rate(name).weighted(weights)`.
        capacity: The largest total count that a draw can hold. Outside `jit` the default always suffices.
    """

    kind = "poisson"
    pytree_data_fields = ("extra",)
    pytree_aux_fields = ("capacity",)

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        *,
        extra: SparseRate | None = None,
        capacity: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(extra, SparseRate | None):
            raise InputError("extra must come from data.sparse_rate(name), with .weighted(weights).")
        self.extra = extra
        self.capacity = capacity
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    @property
    def extra_weights(self) -> jax.Array | None:
        return None if self.extra is None else self.extra.weights

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.Poisson(rate)

    def bound(
        self,
        value: SparseCounts,
        geometric: Factors,
        arithmetic: Factors,
        weights: tuple[jax.Array, jax.Array] | None = None,
    ) -> jax.Array:
        """`weights` are the geometric and the arithmetic means of those of the extra rate."""
        constants = self._log_constants(value)
        if self.extra is None:
            return term_sums(self._term, value, *geometric) - _total_rates(*arithmetic) + constants

        geometric_weights, arithmetic_weights = weights or (self.extra.weights, self.extra.weights)
        extra_rates = self.extra.weighted(geometric_weights).by_pair()

        def term(pairs: Pairs, rates: jax.Array) -> jax.Array:
            terms, _ = self._term(pairs.values, rates + extra_rates.at(pairs.users, pairs.items))
            return terms

        extra_totals = self.extra.weighted(arithmetic_weights).by_user(value.shape[0])
        return nonzero_sums(term, value, *geometric) - _total_rates(*arithmetic) - extra_totals + constants

    @property
    def _term(self) -> Term:
        return poisson_term

    def _log_constants(self, value: SparseCounts) -> jax.Array:
        return -value.log_factorials

    def _draw(self, key: jax.Array) -> SparseCounts:
        if self.extra is not None:
            raise InputError("An extra rate may hold the counts themselves, so it cannot be simulated.")
        is_binary = self.kind == BernoulliPoissonFactorization.kind
        return simulate(key, self.user_factors, self.item_factors, self.capacity, is_binary)


class BernoulliPoissonFactorization(PoissonFactorization):
    """Whether a Poisson count is above 0, for data that only says who used what. Any value counts as 1."""

    kind = "bernoulli"

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.Bernoulli(logits=_log_odds(rate))

    def observed(self, values: jax.Array, levels: Levels) -> jax.Array:
        return jnp.sign(values)

    @property
    def _term(self) -> Term:
        return _bernoulli_term

    def _log_constants(self, value: SparseCounts) -> jax.Array:
        return jnp.zeros(())


class NegativeBinomialFactorization(CountLikelihood):
    """Counts with the variance rate + rate² / concentration, so that one bulk order weighs less.

    The zeros are summed by blocks, at a cost of users × items.
    """

    kind = "negative-binomial"
    arg_constraints: ClassVar = CountLikelihood.arg_constraints | {"concentration": constraints.positive}
    parameter_names = ("concentration",)

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        concentration: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if jnp.ndim(concentration):
            raise InputError(f"The concentration is one number, not of shape {jnp.shape(concentration)}.")
        self.concentration = as_floats(concentration)
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.NegativeBinomial2(rate, self.concentration)

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        concentration = self.concentration

        def log_one_plus(pairs: Pairs, rate: jax.Array) -> jax.Array:
            return jnp.log1p(rate / concentration)

        def dispersion_term(pairs: Pairs, rate: jax.Array) -> jax.Array:
            """What a non-zero adds beside the Poisson's count · log rate − log count!."""
            count = pairs.values
            log_rising_factorial = gammaln(count + concentration) - gammaln(concentration)
            return log_rising_factorial - count * jnp.log(concentration + rate)

        # Every pair is scored as a zero, and the non-zeros then add their difference from one.
        zeros = -concentration * dense_sums(log_one_plus, *arithmetic)
        poisson_terms = term_sums(poisson_term, value, *geometric)
        nonzeros = poisson_terms + nonzero_sums(dispersion_term, value, *arithmetic)
        return zeros + nonzeros - value.log_factorials


# By the name that a setting or a saved fit gives them.
COUNT_LIKELIHOODS: dict[str, type[CountLikelihood]] = {
    likelihood.kind: likelihood
    for likelihood in (PoissonFactorization, BernoulliPoissonFactorization, NegativeBinomialFactorization)
}


def _total_rates(theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Each user's Σ_i θ_u · β_i, without visiting the pairs."""
    return (theta * column_sums(beta)).sum(1)


def _log_odds(rate: jax.Array) -> jax.Array:
    """The log odds that a Poisson count is above 0, which are log(exp(rate) − 1)."""
    return rate + jnp.log(-jnp.expm1(-rate))


def _bernoulli_term(values: jax.Array, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The log odds of each used pair, and their slope in the rate."""
    rates = jnp.maximum(rates, MIN_RATE)
    is_used = jnp.sign(values)
    return is_used * _log_odds(rates), -is_used / jnp.expm1(-rates)
