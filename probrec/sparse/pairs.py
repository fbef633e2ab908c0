"""Pairs of a used and an unused item: drawing the latter, and the sum of log σ(difference) over the pairs."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import entry_rows
from probrec.sparse.kernel import entry_pass
from probrec.sparse.lookup import Lookup
from probrec.sparse.tiles import Block

_MAX_SCORE = 40  # The ratio of two odds then still fits a float32.


class Unused(NamedTuple):
    """The items that each user has not used. The n-th of them is found by bisecting the used ones."""

    used: Lookup  # For each non-zero, its key is how many of its user's unused items have a lower index.
    n_unused: jax.Array  # For each user.

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Unused":
        used_before = np.arange(matrix.nnz) - matrix.indptr[entry_rows(matrix)]
        by_rank = sp.csr_array((matrix.data, matrix.indices - used_before, matrix.indptr), matrix.shape)
        n_unused = matrix.shape[1] - np.diff(matrix.indptr)
        return cls(Lookup.of(by_rank), jax.device_put(n_unused.astype(np.int32)))

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Users × count items, drawn uniformly. A user with no unused item gets an index past the last."""
        n_users = len(self.n_unused)
        uniform = jax.random.uniform(key, (n_users, count))
        ranks = (uniform * self.n_unused[:, None]).astype(int)
        # An item's index is its rank among the unused ones, plus the number of used ones before it.
        return ranks + self.used.count_up_to(jnp.arange(n_users)[:, None], ranks)


class _Gradients(NamedTuple):
    theta: jax.Array
    beta: jax.Array


@jax.custom_vjp
def preference_sum(
    counts: SparseCounts, negatives: jax.Array, theta: jax.Array, beta: jax.Array
) -> jax.Array:
    """The sum over the non-zeros (u, i) of the mean over u's negatives j of log σ(θ_u · (β_i − β_j))."""
    total, _ = _forward(counts, negatives, theta, beta)
    return total


def _forward(
    counts: SparseCounts, negatives: jax.Array, theta: jax.Array, beta: jax.Array
) -> tuple[jax.Array, _Gradients]:
    """With ratio = odds_j / odds_i, a pair's term is −log(1 + ratio), and its slope ratio / (1 + ratio)."""
    n_negatives = negatives.shape[1]
    negative_factors = jnp.take(beta, negatives, 0, mode="clip")  # users × negatives × factors
    is_item = negatives < len(beta)
    negative_scores = (negative_factors * theta[:, None]).sum(-1)
    negative_odds = jnp.where(is_item, _odds(negative_scores), 0)

    def user_term(block: Block, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A tile has 1 + n_negatives terms: its sum of logs, and its sum of slopes for each negative."""
        odds = _odds(scores)
        tile_negative_odds = negative_odds[block.rows]
        weights = (block.values != 0) * counts.dropout_weights(block.rows[:, None], block.columns)
        ratios = [tile_negative_odds[:, [j]] / odds for j in range(n_negatives)]
        slopes = [weights * ratio / (n_negatives + n_negatives * ratio) for ratio in ratios]
        logs = -weights * _add_up(jnp.log(1 + ratio) for ratio in ratios) / n_negatives
        terms = jnp.stack([x.sum(1) for x in (logs, *slopes)], 1)
        return terms, _add_up(slopes)

    def item_term(block: Block, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Only the gradient of this pass is used, so the slopes stand in for the terms."""
        entry_negative_odds = negative_odds.at[block.columns].get(mode="promise_in_bounds")
        pair_slopes = entry_negative_odds / (entry_negative_odds + _odds(scores)[..., None])
        weights = (block.values != 0) * counts.dropout_weights(block.columns, block.rows[:, None])
        slopes = pair_slopes.mean(-1) * weights
        return slopes, slopes

    by_user = entry_pass(counts.by_user, theta, beta, user_term, terms_per_tile=1 + n_negatives)
    negative_slopes = by_user.terms[:, 1:, None]
    by_item = entry_pass(counts.by_item, beta, theta, item_term)

    # The passes give the gradients through the used items. The negatives pull the other way.
    beta_gradient = by_item.gradient.at[negatives].add(-negative_slopes * theta[:, None], mode="drop")
    total = by_user.terms[:, 0].sum()
    theta_gradient = by_user.gradient - (negative_slopes * negative_factors).sum(1)
    return total, _Gradients(theta_gradient, beta_gradient)


def _backward(gradients: _Gradients, cotangent: jax.Array) -> tuple[None, None, jax.Array, jax.Array]:
    return None, None, cotangent * gradients.theta, cotangent * gradients.beta


preference_sum.defvjp(_forward, _backward)


def _add_up(arrays: Iterable[jax.Array]) -> jax.Array:
    """An unrolled sum, which XLA fuses with the code that makes its terms."""
    return jnp.asarray(sum(arrays))


def _odds(scores: jax.Array) -> jax.Array:
    """From the odds of its two items, a pair's σ costs a division and no exp."""
    return jnp.exp(jnp.clip(scores, -_MAX_SCORE, _MAX_SCORE))
