"""Online maximum a posteriori estimation (Than and Doan 2015) of all items' topic shares at once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

SMALLEST_SHARE = 1e-8


class Objective(NamedTuple):
    """Of π: (α − 1) Σ log π + Σ_v words[v] log(topics[v] · π), and then −precision ‖π − beta‖² / 2."""

    words: SparseCounts
    topics: jax.Array  # words × topics
    alpha: float
    beta: jax.Array
    precision: float


class Walk(NamedTuple):
    shares: jax.Array  # items × topics
    heads: jax.Array  # by item: how often the coin has picked the objective's first part
    tosses: Any

    @classmethod
    def at(cls, shares: jax.Array, tosses: int = 1) -> "Walk":
        """As if after so many tosses, which set the size of the next step."""
        heads = jnp.full(len(shares), (tosses + 1) // 2, shares.dtype)
        return cls(shares, heads, jnp.asarray(tosses, shares.dtype))


def step(walk: Walk, objective: Objective, key: jax.Array) -> tuple[Walk, jax.Array]:
    """Toward the vertex with the steepest slope. Also each item's Σ words × log(topics · π) before it."""
    shares, tosses = walk.shares, walk.tosses + 1
    heads = walk.heads + jax.random.bernoulli(key, jnp.float32(0.5), shape=walk.heads.shape)
    sums, logs = ratio_pass(objective.words.by_user, shares, objective.topics)
    slopes = heads[:, None] * (sums + (objective.alpha - 1) / shares)
    slopes += (tosses - heads)[:, None] * objective.precision * (objective.beta - shares)
    # A maximum and a comparison are vectorised, as argmax is not. Ties share the step.
    vertex = slopes == slopes.max(1, keepdims=True)
    moved = shares + (vertex / vertex.sum(1, keepdims=True, dtype=shares.dtype) - shares) / tosses
    return Walk(jnp.maximum(moved, SMALLEST_SHARE), heads, tosses), logs
