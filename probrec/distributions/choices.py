"""Likelihoods of which items a user chooses, in which one item's gain is the others' loss."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from probrec.distributions.base import FactorLikelihood
from probrec.errors import InputError
from probrec.sparse.counts import SparseCounts
from probrec.sparse.pairs import preference_sum
from probrec.sparse.simulate import simulate_densely
from probrec.sparse.sums import reduce_rows


class SoftmaxFactorization(FactorLikelihood):
    """counts[u] ~ Multinomial(softmax(user_factors[u] @ item_factors.T)), given the user's total.

    The softmax is taken a block of users at a time. `predict` gives the total times the item's chance.

    Args:
        total_count: Each user's total, which only a simulation needs.
    """

    kind = "softmax"
    pytree_data_fields = ("total_count",)

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        *,
        total_count: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = total_count
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    def log_prob(self, value: SparseCounts) -> jax.Array:
        def log_normalisers(users: jax.Array, logits: jax.Array) -> jax.Array:
            return jax.nn.logsumexp(logits, axis=1)

        self.check_counts(value)
        totals = value.user_totals
        chosen_logits = (self.user_factors * (value @ self.item_factors)).sum(1)
        log_normaliser = reduce_rows(log_normalisers, self.user_factors, self.item_factors)
        return chosen_logits - totals * log_normaliser + gammaln(totals + 1) - value.log_factorials

    def _draw(self, key: jax.Array) -> SparseCounts:
        def draw_counts(logits: jax.Array) -> jax.Array:
            return jax.random.multinomial(key, totals, jax.nn.softmax(logits))

        if self.total_count is None:
            raise InputError("To simulate a SoftmaxFactorization, give each user's total_count=.")
        totals = jnp.round(self.total_count)
        return simulate_densely(draw_counts, self.user_factors, self.item_factors)


class PreferenceFactorization(FactorLikelihood):
    """BPR's likelihood: each used item i is preferred to an unused j, with the logit θ · (β_i − β_j).

    Args:
        negatives: Users × draws of j, over which each i is averaged: `data.unused.draw(key, count)`.
    """

    kind = "preference"
    pytree_data_fields = ("negatives",)

    def __init__(
        self,
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        negatives: jax.Array,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.negatives = negatives
        super().__init__(user_factors, item_factors, validate_args=validate_args)

    def log_prob(self, value: SparseCounts) -> jax.Array:
        """Only the sum is exact, as the kernel adds up the users. Each is given an equal share of it."""
        self.check_counts(value)
        total = preference_sum(value, self.negatives, self.user_factors, self.item_factors)
        return jnp.full(self.batch_shape, total / value.shape[0])

    def _draw(self, key: jax.Array) -> SparseCounts:
        raise InputError("Preferences say nothing of how many items a user has, so they cannot be simulated.")
