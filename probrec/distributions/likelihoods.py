"""Likelihoods of a whole sparse matrix whose rates are a product of factors, as NumPyro distributions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints

from probrec.errors import InputError
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import MIN_RATE, poisson_term
from probrec.sparse.simulate import simulate, simulate_densely
from probrec.sparse.sums import dense_sums, nonzero_sums, term_sums

ARGUMENTS = ("user_factors", "item_factors")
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

    def __init__(self, user_factors: Any, item_factors: Any, *, validate_args: bool | None = None) -> None:
        shapes = jnp.shape(user_factors), jnp.shape(item_factors)
        if not (len(shapes[0]) == len(shapes[1]) == 2 and shapes[0][1] == shapes[1][1]):
            raise InputError(
                f"Expected users × factors and items × factors, not {shapes[0]} and {shapes[1]}."
            )
        self.user_factors, self.item_factors = map(_as_floats, (user_factors, item_factors))
        super().__init__(shapes[0][:1], shapes[1][:1], validate_args=validate_args)

    @property
    def parameters(self) -> dict[str, jax.Array]:
        """The arguments beside the factors."""
        return {name: getattr(self, name) for name in self.arg_constraints if name not in ARGUMENTS}

    def pair(self, rate: jax.Array) -> Distribution:
        """The distribution of single counts."""
        raise NotImplementedError

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        """A lower bound on E[log_prob], from the factors' two means. It is exact where the two are equal."""
        raise NotImplementedError

    def log_prob(self, value: SparseCounts) -> jax.Array:
        self.check_counts(value)
        factors = self.user_factors, self.item_factors
        return self.bound(value, factors, factors)

    def check_counts(self, value: Any) -> None:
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
        draws = jax.lax.map(self._draw, jax.random.split(key, math.prod(sample_shape)))
        return jax.tree.map(lambda x: x.reshape(*sample_shape, *x.shape[1:]), draws)

    def _draw(self, key: jax.Array) -> SparseCounts:
        return simulate_densely(
            lambda rate: self.pair(rate).sample(key), self.user_factors, self.item_factors
        )

    # Any other shape would count the matrix once for each place in a plate.

    def expand(self, batch_shape: Sequence[int]) -> Self:
        if tuple(batch_shape) != self.batch_shape:
            raise InputError(
                f"The counts belong in the user plate alone, not in plates of shape {batch_shape}."
            )
        return self

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Self:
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

    def __init__(self, user_factors: Any, item_factors: Any, *, capacity: int | None = None, **options: Any):
        self.capacity = capacity
        super().__init__(user_factors, item_factors, **options)

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.Poisson(rate)

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        return term_sums(poisson_term, value, *geometric) - _total_rates(*arithmetic) - value.log_factorials

    def _draw(self, key: jax.Array) -> SparseCounts:
        return simulate(key, self.user_factors, self.item_factors, self.capacity)


class BernoulliPoissonFactorization(PoissonFactorization):
    """Whether a Poisson count is above 0, for data that only says who used what. Any value counts as 1."""

    kind = "bernoulli"

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.Bernoulli(logits=_log_odds(rate))

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        return term_sums(_bernoulli_term, value, *geometric) - _total_rates(*arithmetic)

    def _draw(self, key: jax.Array) -> SparseCounts:
        return simulate(key, self.user_factors, self.item_factors, self.capacity, binary=True)


class NegativeBinomialFactorization(FactorLikelihood):
    """Counts with the variance rate + rate² / concentration, so that one bulk order weighs less.

    The zeros are summed by blocks, at a cost of users × items.
    """

    kind = "negative-binomial"
    arg_constraints: ClassVar = FactorLikelihood.arg_constraints | {"concentration": constraints.positive}

    def __init__(self, user_factors: Any, item_factors: Any, concentration: Any, **options: Any) -> None:
        if jnp.ndim(concentration):
            raise InputError(f"The concentration is one number, not of shape {jnp.shape(concentration)}.")
        self.concentration = _as_floats(concentration)
        super().__init__(user_factors, item_factors, **options)

    def pair(self, rate: jax.Array) -> Distribution:
        return dist.NegativeBinomial2(rate, self.concentration)

    def bound(self, value: SparseCounts, geometric: Factors, arithmetic: Factors) -> jax.Array:
        shape = self.concentration

        def rest(count: jax.Array, rate: jax.Array) -> jax.Array:
            return gammaln(count + shape) - gammaln(shape) - count * jnp.log(shape + rate)

        zeros = -shape * dense_sums(lambda rate: jnp.log1p(rate / shape), *arithmetic)
        nonzeros = term_sums(poisson_term, value, *geometric) + nonzero_sums(rest, value, *arithmetic)
        return zeros + nonzeros - value.log_factorials


class Factorization(FactorLikelihood):
    """Any likelihood, at a cost of users × items: `family` turns an array of rates into a distribution.

    Its other arguments are single numbers, as in `lambda rate: dist.ZeroInflatedPoisson(gate, rate)`.
    """

    kind = "custom"
    pytree_aux_fields = ("family",)

    def __init__(
        self, user_factors: Any, item_factors: Any, family: Callable[[Any], Distribution], **options: Any
    ) -> None:
        self.family = family
        if shape := family(jnp.ones(())).shape():
            raise InputError(f"For one rate, the family must describe one count, not the shape {shape}.")
        super().__init__(user_factors, item_factors, **options)

    def pair(self, rate: jax.Array) -> Distribution:
        return self.family(rate)

    def log_prob(self, value: SparseCounts) -> jax.Array:
        def of_zero(rate: jax.Array) -> jax.Array:
            return self.pair(rate).log_prob(jnp.zeros(()))

        def excess(count: jax.Array, rate: jax.Array) -> jax.Array:
            return self.pair(rate).log_prob(count) - of_zero(rate)

        self.check_counts(value)
        factors = self.user_factors, self.item_factors
        return dense_sums(of_zero, *factors) + nonzero_sums(excess, value, *factors)


LIKELIHOODS: dict[str, Any] = {
    likelihood.kind: likelihood
    for likelihood in (PoissonFactorization, BernoulliPoissonFactorization, NegativeBinomialFactorization)
}


def _as_floats(x: Any) -> jax.Array:
    """The very same array if it can be, so that engines recognise a site's value."""
    return x if isinstance(x, jax.Array) and x.dtype == jnp.result_type(float) else jnp.asarray(x, float)


def _total_rates(theta: jax.Array, beta: jax.Array) -> jax.Array:
    return (theta * column_sums(beta)).sum(1)


def _log_odds(rate: jax.Array) -> jax.Array:
    return rate + jnp.log(-jnp.expm1(-rate))


def _bernoulli_term(values: jax.Array, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
    rates, used = jnp.maximum(rates, MIN_RATE), jnp.sign(values)
    return used * _log_odds(rates), -used / jnp.expm1(-rates)
