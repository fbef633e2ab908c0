"""Pairs of a used and an unused item: drawing the latter, and the sum of log σ(difference) over the pairs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import entry_pass
from probrec.sparse.tiles import Tiles


class Unused(NamedTuple):
    """Finds a user's n-th unused item by bisecting their used ones."""

    starts: Any
    unused_before: Any  # by non-zero: how many of its user's unused items have a lower index
    sizes: Any  # by user
    halvings: Any

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Unused":
        lengths = np.diff(matrix.indptr)
        before = matrix.indices - (np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], lengths))
        arrays = matrix.indptr, before, matrix.shape[1] - lengths, np.array(int(lengths.max()).bit_length())
        return cls(*jax.device_put([x.astype(np.int32) for x in arrays]))

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Users × count, uniformly. A user who has used every item gets an index past the last."""
        places = (jax.random.uniform(key, (len(self.sizes), count)) * self.sizes[:, None]).astype(int)

        def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = bounds
            middle = (low + high) // 2
            is_below = (self.unused_before.at[middle].get(mode="clip") <= places) & (low < high)
            return jnp.where(is_below, middle + 1, low), jnp.where(is_below, high, middle)

        first, last = (
            jnp.broadcast_to(x[:, None], places.shape) for x in (self.starts[:-1], self.starts[1:])
        )
        return places + jax.lax.fori_loop(0, self.halvings, halve, (first, last))[0] - first


@jax.custom_vjp
def preference_sum(
    counts: SparseCounts, negatives: jax.Array, theta: jax.Array, beta: jax.Array
) -> jax.Array:
    """Over the non-zeros (u, i), the mean over u's negatives j of log σ(θ_u · (β_i − β_j))."""
    return _forward(counts, negatives, theta, beta)[0]


def _forward(
    counts: SparseCounts, negatives: jax.Array, theta: jax.Array, beta: jax.Array
) -> tuple[Any, Any]:
    width = negatives.shape[1]
    rivals = jnp.take(beta, negatives, 0, mode="clip")
    rival_odds = jnp.where(negatives < len(beta), _odds((rivals * theta[:, None]).sum(-1)), 0)

    def by_user(block: Tiles, scores: jax.Array) -> tuple[jax.Array, Any]:
        odds, theirs, used = _odds(scores), rival_odds[block.rows], block.values != 0
        ratios = [used * theirs[:, [at]] / odds for at in range(width)]
        upsets = [ratio / (width + width * ratio) for ratio in ratios]
        logs: Any = -sum(jnp.log(1 + ratio) for ratio in ratios) / width
        return jnp.stack([x.sum(1) for x in (logs, *upsets)], 1), sum(upsets)

    def by_item(block: Tiles, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        theirs = rival_odds.at[block.columns].get(mode="promise_in_bounds")
        slopes = (theirs / (theirs + _odds(scores)[..., None])).mean(-1) * (block.values != 0)
        return slopes, slopes

    user_slopes, totals = entry_pass(counts.by_user, theta, beta, by_user, 1 + width)
    pushes = totals[:, 1:, None]
    item_slopes = entry_pass(counts.by_item, beta, theta, by_item)[0]
    item_slopes = item_slopes.at[negatives].add(-pushes * theta[:, None], mode="drop")
    return totals[:, 0].sum(), (user_slopes - (pushes * rivals).sum(1), item_slopes)


preference_sum.defvjp(_forward, lambda slopes, weight: (None, None, *(weight * x for x in slopes)))


def _odds(scores: jax.Array) -> jax.Array:
    """With these, a pair's σ costs a division and no exp."""
    return jnp.exp(jnp.clip(scores, -40, 40))
