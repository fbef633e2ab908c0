"""A factorization under any family of NumPyro's, on all the pairs or on the stored ones."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from probrec.distributions.base import FactorLikelihood, Levels
from probrec.errors import InputError, check_flag
from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import unmarked_zeros
from probrec.sparse.sums import Pairs, dense_sums, nonzero_sums

_DRAWS_FOR_A_MEAN = 2000

# A sparse matrix, an array that broadcasts to users × items, or a function of users, items and values.
Weights: TypeAlias = SparseCounts | ArrayLike | Callable[[jax.Array, jax.Array, jax.Array], ArrayLike]


class Factorization(FactorLikelihood):
    """Any likelihood: `family` turns an array of scores, which may be signed, into a distribution.

    The family's other arguments are the same for all pairs, as in `lambda s: dist.Normal(s, scale)`, and its
    mean must rise with the score. `predict` gives that mean.

    Args:
        observed_only: Only the stored pairs are observed, as for ratings, and the cost follows them.
            Otherwise every other pair is a 0, and the cost is users × items.
        weights: Multiply each pair's log density. A sparse matrix leaves out the pairs that it lacks.
    """

    kind = "custom"
    pytree_data_fields = ("weights",)
    pytree_aux_fields = ("family", "observed_only", "weight_function")

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        family: Callable[[jax.Array], Distribution],
        observed_only: bool = False,
        *,
        weights: Weights | None = None,
        validate_args: bool | None = None,
    ) -> None:
        check_flag("observed_only", observed_only)
        self.family = family
        self.observed_only = observed_only
        self.weight_function = weights if callable(weights) else None
        super().__init__(user_factors, item_factors, validate_args=validate_args)
        self.weights = None if weights is None or callable(weights) else self._checked(weights)
        shape = self._example.shape()
        if shape:
            raise InputError(f"For one rate, the family must describe one count, not the shape {shape}.")

    @property
    def is_observed_only(self) -> bool:
        return self.observed_only

    @property
    def hidden_arguments(self) -> list[jax.Array]:
        first_pair = Pairs(jnp.zeros(1, int), jnp.zeros(1, int), jnp.ones(1))
        return [*jax.tree.leaves(self._example), self._weight(first_pair)]

    def mask(self, mask: ArrayLike) -> Distribution:
        """A mask of the users, or of the pairs."""
        if not jnp.ndim(mask):
            return super().mask(mask)
        if self.weights is not None or self.weight_function is not None:
            raise InputError("Give a Factorization a mask or weights, and not both.")
        weights = jnp.asarray(mask)[:, None] if jnp.ndim(mask) == 1 else mask
        return Factorization(
            self.user_factors, self.item_factors, self.family, self.observed_only, weights=weights
        )

    def log_prob(self, value: SparseCounts) -> jax.Array:
        self.check_counts(value)

        def as_zero(pairs: Pairs, scores: jax.Array) -> jax.Array:
            zeros = pairs._replace(values=jnp.zeros(()))
            return self._weight(zeros) * self.pair_log_prob(scores, zeros.values, value.levels)

        def as_stored(pairs: Pairs, scores: jax.Array) -> jax.Array:
            stored = pairs._replace(values=unmarked_zeros(pairs.values))
            outcomes = self._outcomes(stored.values, value.levels)
            padding = self._example.support.feasible_like(outcomes).astype(outcomes.dtype)
            log_probs = self.pair(scores).log_prob(jnp.where(pairs.values != 0, outcomes, padding))
            return self._weight(stored) * log_probs

        def excess_over_zero(pairs: Pairs, scores: jax.Array) -> jax.Array:
            return as_stored(pairs, scores) - as_zero(pairs, scores)

        factors = self.user_factors, self.item_factors
        if self.observed_only:
            return nonzero_sums(as_stored, value, *factors)
        if isinstance(self.weights, SparseCounts):
            zeros = nonzero_sums(as_zero, self.weights, *factors)
        else:
            zeros = dense_sums(as_zero, *factors)
        return zeros + nonzero_sums(excess_over_zero, value, *factors)

    # Single pairs

    def pair(self, score: jax.Array) -> Distribution:
        with numpyro.validation_enabled(False):  # half stars are counts too
            return self.family(score)

    def observed(self, values: jax.Array, levels: Levels) -> jax.Array:
        return jnp.sign(values) if self._takes_any_count_as_one else values

    def pair_log_prob(self, scores: jax.Array, values: jax.Array, levels: Levels) -> jax.Array:
        return self.pair(scores).log_prob(self._outcomes(values, levels))

    def pair_draws(self, key: jax.Array, scores: jax.Array, levels: Levels) -> jax.Array:
        outcomes = self.pair(scores).sample(key)
        classes = self._classes(levels)
        return outcomes if classes is None else jnp.asarray(classes)[outcomes]

    def pair_means(self, scores: jax.Array, levels: Levels) -> jax.Array:
        family = self.pair(scores)
        classes = self._classes(levels)
        if classes is not None:
            chances = jnp.exp(family.log_prob(family.enumerate_support()))
            return jnp.tensordot(classes, chances, axes=1, precision="highest")
        try:
            return family.mean
        except NotImplementedError:  # one key for all the scores keeps the estimate smooth
            key = jax.random.key(0)
            return jax.vmap(lambda score: self.pair(score).sample(key, (_DRAWS_FOR_A_MEAN,)).mean())(scores)

    def allows(self, values: jax.Array, levels: Levels) -> jax.Array:
        values = self.observed(values, levels)
        classes = self._classes(levels)
        if classes is not None:
            return jnp.isin(values, classes)
        support = self._example.support
        return support.check(jnp.floor(values) if support.is_discrete else values)

    @property
    def _example(self) -> Distribution:
        return self.pair(jnp.ones(()))

    @property
    def _takes_any_count_as_one(self) -> bool:
        return not self.observed_only and type(self._example.support) is type(constraints.boolean)

    def _classes(self, levels: Levels) -> np.ndarray | None:
        """For a family of classes, the value that each stands for: its number, or else the data's level."""
        example = self._example
        if isinstance(example, dist.CategoricalProbs | dist.CategoricalLogits):
            numbers = np.arange(example.probs.shape[-1], dtype=np.float32)
        elif type(example.support) is type(constraints.boolean):
            numbers = np.arange(2, dtype=np.float32)
        else:
            return None
        has_a_level_each = self.observed_only and levels is not None and len(levels) == len(numbers)
        return np.array(levels, np.float32) if has_a_level_each else numbers

    def _outcomes(self, values: jax.Array, levels: Levels) -> jax.Array:
        """What the family's `log_prob` takes. A value goes to the nearest class."""
        values = self.observed(values, levels)
        classes = self._classes(levels)
        if classes is None:
            return values
        midpoints = (classes[1:] + classes[:-1]) / 2
        return jnp.searchsorted(midpoints, values, method="compare_all")

    # Weights

    def _checked(self, weights: SparseCounts | ArrayLike) -> SparseCounts | jax.Array:
        if isinstance(weights, SparseCounts):
            fits = weights.shape == self.shape()
        else:
            weights = jnp.asarray(weights, float)
            weights = weights if weights.ndim else weights.reshape(1, 1)
            fits = weights.ndim == 2 and all(
                weights.shape[axis] in (1, self.shape()[axis]) for axis in (0, 1)
            )
        if not fits:
            raise InputError(f"The weights have the shape {weights.shape}, and the pairs {self.shape()}.")
        return weights

    def _weight(self, pairs: Pairs) -> jax.Array:
        if self.weight_function is not None:
            return jnp.asarray(self.weight_function(*pairs), float)
        if self.weights is None:
            return jnp.ones(())
        if isinstance(self.weights, SparseCounts):
            return self.weights.at(pairs.users, pairs.items)
        return self.weights.at[pairs.users, pairs.items].get(mode="clip")  # clipping broadcasts an axis of 1
