"""Likelihoods of a whole sparse matrix whose rates are a product of factors, as NumPyro distributions."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from probrec.errors import InputError
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import MIN_RATE, poisson_term
from probrec.sparse.simulate import simulate, simulate_densely
from probrec.sparse.sums import dense_sums, nonzero_sums, term_sums

# The arguments that every likelihood has.
ARGUMENTS = ("user_factors", "item_factors")

# Users × factors, and items × factors.
Factors = tuple[jax.Array, jax.Array]


class FactorLikelihood(Distribution):
    """counts[u, i] ~ pair(user_factors[u] · item_factors[i]) for every pair, zeros included.

    Its values are `SparseCounts`, such as `data.counts`. A user's row is one event, so the site belongs
    in the user plate, and `log_prob` has one entry a user.
    """

    kind: ClassVar[str]
    arg_constraints: ClassVar = {
        "user_factors": constraints.independent(constraints.nonnegative, 1),
        "item_factors": constraints.independent(constraints.nonnegative, 2),
    }
    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(
        self, user_factors: ArrayLike, item_factors: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        user_shape = jnp.shape(user_factors)
        item_shape = jnp.shape(item_factors)
        are_matrices = len(user_shape) == len(item_shape) == 2
        if not are_matrices or user_shape[1] != item_shape[1]:
            raise InputError(
                f"Expected users × factors and items × factors, not {user_shape} and {item_shape}."
            )
        self.user_factors = _as_floats(user_factors)
        self.item_factors = _as_floats(item_factors)
        super().__init__(batch_shape=user_shape[:1], event_shape=item_shape[:1], validate_args=validate_args)

    @property
    def parameters(self) -> dict[str, jax.Array]:
        """The arguments beside the factors."""
        return {name: getattr(self, name) for name in self.arg_constraints if name not in ARGUMENTS}

    def pair(self, rate: jax.Array) -> Distribution:
        """The distribution of single counts."""
        raise NotImplementedError

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        """A lower bound on each user's E[log_prob], from the factors' means exp E[log x] and E[x].

        The bound is exact where the two means are equal.
        """
        raise NotImplementedError

    def log_prob(self, value: SparseCounts) -> jax.Array:
        self.check_counts(value)
        factors = (self.user_factors, self.item_factors)
        return self.bound(value, geometric=factors, arithmetic=factors)

    def check_counts(self, value: object) -> None:
        """Refuse a value that this likelihood does not describe."""
        if not isinstance(value, SparseCounts):
            raise InputError(
                f"Observe data.counts or SparseCounts.from_scipy(...), not {type(value).__name__}."
            )
        if value.shape != self.shape():
            raise InputError(
                f"The factors describe a {self.shape()} matrix, but the counts are {value.shape}."
            )

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> SparseCounts:
        if not sample_shape:
            return self._draw(key)
        keys = jax.random.split(key, math.prod(sample_shape))
        draws = jax.lax.map(self._draw, keys)
        return jax.tree.map(lambda x: x.reshape(*sample_shape, *x.shape[1:]), draws)

    def _draw(self, key: jax.Array) -> SparseCounts:
        def draw_counts(rates: jax.Array) -> jax.Array:
            return self.pair(rates).sample(key)

        return simulate_densely(draw_counts, self.user_factors, self.item_factors)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """Refuse any other shape, which would count the matrix once for each place in a plate."""
        if tuple(batch_shape) != self.batch_shape:
            raise InputError(
                f"The counts belong in the user plate alone, not in plates of shape {batch_shape}."
            )
        return self

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Self:
        """Refuse to make one event of all users, which the user plate would then repeat."""
        if reinterpreted_batch_ndims != 0:
            raise InputError("A user's row of counts is already one event. Leave out to_event().")
        return self


class PoissonFactorization(FactorLikelihood):
    """Poisson counts. The cost follows the non-zeros.

    Args:
        capacity: The largest total count that a draw can hold. Outside `jit` the default always suffices.
    """

    kind = "poisson"
    pytree_aux_fields = ("capacity",)

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        *,
        capacity: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.capacity = capacity
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.Poisson(rate)

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        nonzeros = term_sums(poisson_term, value, *geometric)
        return nonzeros - _total_rates(*arithmetic) - value.log_factorials

    def _draw(self, key: jax.Array) -> SparseCounts:
        return simulate(key, self.user_factors, self.item_factors, self.capacity)


class BernoulliPoissonFactorization(PoissonFactorization):
    """Whether a Poisson count is above 0, for data that only says who used what. Any value counts as 1."""

    kind = "bernoulli"

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.Bernoulli(logits=_log_odds(rate))

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        nonzeros = term_sums(_bernoulli_term, value, *geometric)
        return nonzeros - _total_rates(*arithmetic)

    def _draw(self, key: jax.Array) -> SparseCounts:
        return simulate(key, self.user_factors, self.item_factors, self.capacity, binary=True)


class NegativeBinomialFactorization(FactorLikelihood):
    """Counts with the variance rate + rate² / concentration, so that one bulk order weighs less.

    The zeros are summed by blocks, at a cost of users × items.
    """

    kind = "negative-binomial"
    arg_constraints: ClassVar = FactorLikelihood.arg_constraints | {"concentration": constraints.positive}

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
        self.concentration = _as_floats(concentration)
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.NegativeBinomial2(rate, self.concentration)

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        concentration = self.concentration

        def log_one_plus(rate: jax.Array) -> jax.Array:
            return jnp.log1p(rate / concentration)

        def dispersion_term(count: jax.Array, rate: jax.Array) -> jax.Array:
            """What a non-zero adds beside the Poisson's count · log rate − log count!."""
            log_rising_factorial = gammaln(count + concentration) - gammaln(concentration)
            return log_rising_factorial - count * jnp.log(concentration + rate)

        # Every pair is scored as a zero, and the non-zeros then add their difference from one.
        zeros = -concentration * dense_sums(log_one_plus, *arithmetic)
        poisson_terms = term_sums(poisson_term, value, *geometric)
        nonzeros = poisson_terms + nonzero_sums(dispersion_term, value, *arithmetic)
        return zeros + nonzeros - value.log_factorials


class Factorization(FactorLikelihood):
    """Any likelihood, at a cost of users × items: `family` turns an array of rates into a distribution.

    Its other arguments are single numbers, as in `lambda rate: dist.ZeroInflatedPoisson(gate, rate)`.
    """

    kind = "custom"
    pytree_aux_fields = ("family",)

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        family: Callable[[jax.Array], Distribution],
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.family = family
        shape = family(jnp.ones(())).shape()
        if shape:
            raise InputError(f"For one rate, the family must describe one count, not the shape {shape}.")
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    def pair(self, rate: jax.Array) -> Distribution:
        return self.family(rate)

    def log_prob(self, value: SparseCounts) -> jax.Array:
        def zero_log_prob(rate: jax.Array) -> jax.Array:
            return self.pair(rate).log_prob(jnp.zeros(()))

        def excess_over_zero(count: jax.Array, rate: jax.Array) -> jax.Array:
            return self.pair(rate).log_prob(count) - zero_log_prob(rate)

        self.check_counts(value)
        zeros = dense_sums(zero_log_prob, self.user_factors, self.item_factors)
        nonzeros = nonzero_sums(excess_over_zero, value, self.user_factors, self.item_factors)
        return zeros + nonzeros


# The likelihoods that a setting or a saved fit can name.
LIKELIHOODS: dict[str, type[FactorLikelihood]] = {
    likelihood.kind: likelihood
    for likelihood in (PoissonFactorization, BernoulliPoissonFactorization, NegativeBinomialFactorization)
}


def _as_floats(x: ArrayLike) -> jax.Array:
    """An array of floats stays the very same object, by which engines recognise a site's value."""
    if isinstance(x, jax.Array) and x.dtype == jnp.result_type(float):
        return x
    return jnp.asarray(x, float)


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
