"""Differentiable sums over each row of a sparse matrix, most of them of a function of the rates θ_u · β_i."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from probrec.errors import InputError
from probrec.sparse.blocks import ceil_div
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import MIN_RATE, Term, sparse_pass
from probrec.sparse.tiles import Block, Tiles

MAX_DENSE_PAIRS = 10**10
_PAIRS_PER_BLOCK = 1 << 21


class Pairs(NamedTuple):
    """The three arrays broadcast."""

    users: jax.Array
    items: jax.Array
    values: jax.Array


PairTerm = Callable[[Pairs, jax.Array], jax.Array]  # from some pairs and their rates, a number for each


class _Residuals(NamedTuple):
    """What the forward pass of `term_sums` keeps for the backward one."""

    counts: SparseCounts
    theta: jax.Array
    beta: jax.Array
    row_gradients: jax.Array  # The gradient of each user's sum in that user's factors.


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def term_sums(term: Term, counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Each user's sum of `term` over the non-zeros, on the tuned kernel.

    `term` must close over no traced value.
    """
    sums, _ = _term_sums_forward(term, counts, theta, beta)
    return sums


def _term_sums_forward(
    term: Term, counts: SparseCounts, theta: jax.Array, beta: jax.Array
) -> tuple[jax.Array, _Residuals]:
    sums = sparse_pass(counts.by_user, theta, beta, term, counts.dropout_weights, scale_terms=True)
    return sums.terms, _Residuals(counts, theta, beta, sums.gradient)


def _term_sums_backward(
    term: Term, residuals: _Residuals, cotangents: jax.Array
) -> tuple[None, jax.Array, jax.Array]:
    counts, theta, beta, row_gradients = residuals

    def scale(items: jax.Array, users: jax.Array) -> jax.Array:
        return jnp.take(cotangents, users, mode="clip") * counts.dropout_weights(users, items)

    theta_gradient = cotangents[:, None] * row_gradients
    beta_gradient = sparse_pass(counts.by_item, beta, theta, term, scale).gradient
    return None, theta_gradient.astype(theta.dtype), beta_gradient.astype(beta.dtype)


term_sums.defvjp(_term_sums_forward, _term_sums_backward)


def nonzero_sums(function: PairTerm, counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Each user's sum of any function over the non-zeros, by automatic differentiation.

    The function also sees the padding, whose values are 0. Its slope there must be finite.
    """
    if not isinstance(counts.by_user, Tiles):
        raise InputError("A likelihood of your own cannot be streamed.")

    # Without the checkpoint, the gradient would keep non-zeros × factors numbers.
    @jax.checkpoint
    def add_block(sums: jax.Array, block: Block) -> jax.Array:
        rates = (beta[block.columns] * theta[block.rows][:, None]).sum(-1)
        pairs = Pairs(block.rows[:, None], block.columns, block.values.astype(rates.dtype))
        terms = function(pairs, off_zero(rates)) * counts.dropout_weights(pairs.users, pairs.items)
        tile_sums = jnp.where(block.values != 0, terms, 0).sum(1)
        return sums.at[block.rows].add(tile_sums)

    return counts.by_user.scan(add_block, jnp.zeros(len(theta)))


def dense_sums(function: PairTerm, theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Each user's sum of any function over all items, as if every value were 0."""

    def row_sums(users: jax.Array, rates: jax.Array) -> jax.Array:
        pairs = Pairs(users[:, None], jnp.arange(len(beta))[None], jnp.zeros(()))
        return function(pairs, off_zero(rates)).sum(1)

    return reduce_rows(row_sums, theta, beta)


def reduce_rows(
    function: Callable[[jax.Array, jax.Array], jax.Array], theta: jax.Array, beta: jax.Array
) -> jax.Array:
    """One number for each user: `function(users, their rates for all items)`, a block of users at a time."""
    n_users = len(theta)
    n_items = len(beta)
    if n_users * n_items > MAX_DENSE_PAIRS:
        raise InputError(
            f"This likelihood visits every pair, and is limited to {MAX_DENSE_PAIRS:.0e} of them, "
            f"not {n_users:,} × {n_items:,}. The Poisson and Gaussian ones have no such limit."
        )

    def of_block(users: jax.Array) -> jax.Array:
        return function(users, jnp.matmul(theta[users], beta.T, precision="highest"))

    n_blocks = min(n_users, ceil_div(n_users * n_items, _PAIRS_PER_BLOCK))
    if n_blocks == 1:
        return of_block(jnp.arange(n_users))
    # The last user fills the last block. Without the checkpoint, the gradient would keep every rate.
    users = jnp.minimum(jnp.arange(n_blocks * ceil_div(n_users, n_blocks)), n_users - 1)
    return jax.lax.map(jax.checkpoint(of_block), users.reshape(n_blocks, -1)).ravel()[:n_users]


def off_zero(rates: jax.Array) -> jax.Array:
    """Small positive factors may underflow to a rate of 0, whose log is infinite."""
    return jnp.where(jnp.abs(rates) < MIN_RATE, MIN_RATE, rates)
