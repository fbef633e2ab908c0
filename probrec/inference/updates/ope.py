"""Online maximum a posteriori estimation (Than and Doan 2015) of all items' topic shares at once.

The objective has two parts. Each step tosses a coin for one of them, weighs the parts by their tosses so
far, and moves toward the vertex of the simplex where that weighted sum has the steepest slope.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

_MIN_SHARE = 1e-8


class Objective(NamedTuple):
    """Of an item's shares π. The text part is (α − 1) Σ log π + Σ_v words[v] log(topics[v] · π).

    The factor part is −precision ‖π − item_factors‖² / 2.
    """

    words: SparseCounts  # items × words
    topics: jax.Array  # words × topics
    alpha: float
    item_factors: jax.Array  # items × topics
    precision: float


class State(NamedTuple):
    shares: jax.Array  # items × topics
    heads: jax.Array  # by item: how often the coin has picked the text part
    tosses: jax.Array


def init(shares: jax.Array, tosses: int = 1) -> State:
    """The state as if after so many tosses, which set the size of the next step."""
    heads = jnp.full(len(shares), (tosses + 1) // 2, shares.dtype)
    return State(shares, heads, jnp.asarray(tosses, shares.dtype))


def step(state: State, objective: Objective, key: jax.Array) -> tuple[State, jax.Array]:
    """The next state, and each item's Σ words × log(topics · π) before the step."""
    shares = state.shares
    tosses = state.tosses + 1
    heads = state.heads + jax.random.bernoulli(key, jnp.float32(0.5), shape=state.heads.shape)
    tails = tosses - heads

    word_sums = ratio_pass(objective.words.by_user, shares, objective.topics)
    text_slopes = word_sums.gradient + (objective.alpha - 1) / shares
    slopes = heads[:, None] * text_slopes
    slopes += tails[:, None] * objective.precision * (objective.item_factors - shares)

    # A maximum and a comparison are vectorised, as argmax is not. Ties share the step.
    is_steepest = slopes == slopes.max(1, keepdims=True)
    vertex = is_steepest / is_steepest.sum(1, keepdims=True, dtype=shares.dtype)
    moved = shares + (vertex - shares) / tosses
    return State(jnp.maximum(moved, _MIN_SHARE), heads, tosses), word_sums.terms


def run(state: State, objective: Objective, key: jax.Array, steps: int) -> tuple[State, jax.Array]:
    """The state after so many steps, and each item's Σ words × log(topics · π) before the first."""

    def body(index: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, first_terms = carry
        state, terms = step(state, objective, jax.random.fold_in(key, index))
        return state, jnp.where(index == 0, terms, first_terms)

    no_terms = jnp.zeros(len(state.shares), objective.topics.dtype)
    return jax.lax.fori_loop(0, steps, body, (state, no_terms))
