"""The Poisson likelihood of a whole sparse matrix, as a NumPyro distribution."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints

from probrec.errors import InputError
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass
from probrec.sparse.simulate import simulate


class PoissonFactorization(Distribution):
    """counts[u, i] ~ Poisson(user_factors[u] · item_factors[i]) for every pair, zeros included.

    Its values are `SparseCounts`, such as `data.counts`. A user's row is one event, so the site belongs
    in the user plate, and `log_prob` has one entry a user.

    Args:
        capacity: The largest total count that a draw can hold. Outside `jit` the default always suffices.
    """

    arg_constraints: ClassVar = {
        "user_factors": constraints.independent(constraints.nonnegative, 1),
        "item_factors": constraints.independent(constraints.nonnegative, 2),
    }
    support = constraints.independent(constraints.nonnegative_integer, 1)
    pytree_aux_fields = ("capacity",)

    def __init__(
        self,
        user_factors: jax.Array,
        item_factors: jax.Array,
        *,
        capacity: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        shapes = jnp.shape(user_factors), jnp.shape(item_factors)
        if not (len(shapes[0]) == len(shapes[1]) == 2 and shapes[0][1] == shapes[1][1]):
            raise InputError(
                f"Expected users × factors and items × factors, not {shapes[0]} and {shapes[1]}."
            )
        self.user_factors, self.item_factors = map(_as_floats, (user_factors, item_factors))
        self.capacity = capacity
        super().__init__(shapes[0][:1], shapes[1][:1], validate_args=validate_args)

    def check_counts(self, value: Any) -> None:
        if not isinstance(value, SparseCounts):
            raise InputError(
                f"Observe data.counts or SparseCounts.from_scipy(...), not {type(value).__name__}."
            )
        if value.shape != self.shape():
            raise InputError(
                f"The factors describe a {self.shape()} matrix, but the counts are {value.shape}."
            )

    def log_prob(self, value: SparseCounts) -> jax.Array:
        self.check_counts(value)
        theta, beta = self.user_factors, self.item_factors
        return weighted_log_rates(value, theta, beta) - theta @ column_sums(beta) - value.log_factorials

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> SparseCounts:
        def draw(key: jax.Array) -> SparseCounts:
            return simulate(key, self.user_factors, self.item_factors, self.capacity)

        if not sample_shape:
            return draw(key)
        draws = jax.lax.map(draw, jax.random.split(key, math.prod(sample_shape)))
        return jax.tree.map(lambda x: x.reshape(*sample_shape, *x.shape[1:]), draws)

    # Any other shape would count the matrix once for each place in a plate.

    def expand(self, batch_shape: Sequence[int]) -> "PoissonFactorization":
        if tuple(batch_shape) != self.batch_shape:
            raise InputError(
                f"The counts belong in the user plate alone, not in plates of shape {batch_shape}."
            )
        return self

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> "PoissonFactorization":
        if reinterpreted_batch_ndims != 0:
            raise InputError("A user's row of counts is already one event. Leave out to_event().")
        return self


def _as_floats(x: Any) -> jax.Array:
    """The very same array if it can be, so that engines recognise a site's value."""
    return x if isinstance(x, jax.Array) and x.dtype == jnp.result_type(float) else jnp.asarray(x, float)


@jax.custom_vjp
def weighted_log_rates(counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Σ_i r_ui log(θ_u · β_i) for each user."""
    return ratio_pass(counts.by_user, theta, beta)[1]


def _forward(counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> tuple[jax.Array, Any]:
    by_user, logs = ratio_pass(counts.by_user, theta, beta)
    return logs, (counts, theta, beta, by_user)


def _backward(saved: Any, weights: jax.Array) -> tuple[None, jax.Array, jax.Array]:
    counts, theta, beta, by_user = saved
    by_item, _ = ratio_pass(
        counts.by_item, beta, theta, lambda _, users: jnp.take(weights, users, mode="clip")
    )
    return None, weights[:, None] * by_user, by_item


weighted_log_rates.defvjp(_forward, _backward)
