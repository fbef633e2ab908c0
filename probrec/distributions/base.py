"""The likelihood of a sparse matrix whose scores are a product of factors, as a NumPyro distribution."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from probrec.errors import InputError
from probrec.sparse.counts import SparseCounts
from probrec.sparse.simulate import simulate_densely

ARGUMENTS = ("user_factors", "item_factors")  # that every likelihood has

Factors = tuple[jax.Array, jax.Array]  # users × factors, and items × factors
Levels = tuple[float, ...] | None  # as in `SparseCounts`


class FactorLikelihood(Distribution):
    """counts[u, i] ~ pair(user_factors[u] · item_factors[i]).

    Its values are `SparseCounts`, such as `data.counts`. A user's row is one event, so the site belongs
    in the user plate, and `log_prob` has one entry a user.
    """

    kind: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]] = ()  # of its arguments beside the factors
    arg_constraints: ClassVar = {
        "user_factors": constraints.independent(constraints.real, 1),
        "item_factors": constraints.independent(constraints.real, 2),
    }
    support = constraints.independent(constraints.real, 1)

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
        self.user_factors = as_floats(user_factors)
        self.item_factors = as_floats(item_factors)
        super().__init__(batch_shape=user_shape[:1], event_shape=item_shape[:1], validate_args=validate_args)

    @property
    def parameters(self) -> dict[str, jax.Array]:
        """The arguments beside the factors."""
        given = {name: getattr(self, name) for name in self.parameter_names}
        return {name: as_floats(value) for name, value in given.items() if value is not None}

    @property
    def is_observed_only(self) -> bool:
        """Whether a pair with no entry says nothing. Otherwise it is an observed 0."""
        return False

    @property
    def extra_weights(self) -> jax.Array | None:
        """Those of a rate that is added to the product."""
        return None

    @property
    def hidden_arguments(self) -> list[jax.Array]:
        """Arrays that depend on whatever its functions close over."""
        return []

    # Single pairs

    def pair(self, score: jax.Array) -> Distribution:
        """The distribution of single pairs, if they are independent."""
        raise NotImplementedError

    def observed(self, values: jax.Array, levels: Levels) -> jax.Array:
        """The pairs' values as the likelihood takes them, on the scale of `pair_draws`."""
        return values

    def pair_log_prob(self, scores: jax.Array, values: jax.Array, levels: Levels) -> jax.Array:
        return self.pair(scores).log_prob(self.observed(values, levels))

    def pair_draws(self, key: jax.Array, scores: jax.Array, levels: Levels) -> jax.Array:
        return self.pair(scores).sample(key)

    def pair_means(self, scores: jax.Array, levels: Levels) -> jax.Array | None:
        """What `predict` gives for these scores, or None if that is no other function of one score."""
        return None

    def allows(self, values: jax.Array, levels: Levels) -> jax.Array:
        """Whether a pair may have each of these values."""
        return jnp.ones(values.shape, bool)

    # The whole matrix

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
            return self.pair_draws(key, rates, None)

        return simulate_densely(draw_counts, self.user_factors, self.item_factors)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """Refuse any other shape, which would count the matrix once for each place in a plate."""
        if tuple(batch_shape) != self.batch_shape:
            raise InputError(
                f"The counts belong in the user plate alone, not in plates of shape {batch_shape}."
            )
        return self

    def mask(self, mask: ArrayLike) -> Distribution:
        if jnp.ndim(mask):
            raise InputError("Of the likelihoods, only Factorization takes a mask or weights.")
        return super().mask(mask)

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Self:
        """Refuse to make one event of all users, which the user plate would then repeat."""
        if reinterpreted_batch_ndims != 0:
            raise InputError("A user's row of counts is already one event. Leave out to_event().")
        return self


def as_floats(x: ArrayLike) -> jax.Array:
    """An array of floats stays the very same object, by which engines recognise a site's value."""
    if isinstance(x, jax.Array) and x.dtype == jnp.result_type(float):
        return x
    return jnp.asarray(x, float)
