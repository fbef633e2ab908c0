"""Differentiable sums over each row of a sparse matrix, most of them of a function of the rates θ_u · β_i."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from probrec.errors import InputError
from probrec.sparse.blocks import ceil_div
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import MIN_RATE, Term, product, sparse_pass
from probrec.sparse.tiles import Block, Tiles

MAX_DENSE_PAIRS = 10**10
_PAIRS_PER_BLOCK = 1 << 20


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


@jax.custom_vjp
def matmul(matrix: SparseCounts, dense: jax.Array) -> jax.Array:
    """The sparse matrix times a dense one."""
    return product(matrix.by_user, matrix.shape[0], dense)


def _matmul_forward(matrix: SparseCounts, dense: jax.Array) -> tuple[jax.Array, SparseCounts]:
    return matmul(matrix, dense), matrix


def _matmul_backward(matrix: SparseCounts, cotangents: jax.Array) -> tuple[None, jax.Array]:
    return None, product(matrix.by_item, matrix.shape[1], cotangents)


matmul.defvjp(_matmul_forward, _matmul_backward)


def nonzero_sums(
    function: Callable[[jax.Array, jax.Array], jax.Array],
    counts: SparseCounts,
    theta: jax.Array,
    beta: jax.Array,
) -> jax.Array:
    """Each user's sum of any `function(values, rates)` over the non-zeros, by automatic differentiation."""
    if not isinstance(counts.by_user, Tiles):
        raise InputError("A likelihood of your own cannot be streamed.")

    # Without the checkpoint, the gradient would keep non-zeros × factors numbers.
    @jax.checkpoint
    def add_block(sums: jax.Array, block: Block) -> jax.Array:
        rates = (beta[block.columns] * theta[block.rows][:, None]).sum(-1)
        rates = jnp.maximum(rates, MIN_RATE)
        terms = function(block.values.astype(rates.dtype), rates)
        terms = terms * counts.dropout_weights(block.rows[:, None], block.columns)
        tile_sums = jnp.where(block.values != 0, terms, 0).sum(1)
        return sums.at[block.rows].add(tile_sums)

    return counts.by_user.scan(add_block, jnp.zeros(len(theta)))


def dense_sums(function: Callable[[jax.Array], jax.Array], theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Each user's sum of any `function(rates)` over all items, a block of users at a time."""
    n_users, n_factors = theta.shape
    n_items = len(beta)
    if n_users * n_items > MAX_DENSE_PAIRS:
        raise InputError(
            f"This likelihood visits every pair, and is limited to {MAX_DENSE_PAIRS:.0e} of them, "
            f"not {n_users:,} × {n_items:,}. The Poisson and Bernoulli-Poisson ones have no such limit."
        )

    # Without the checkpoint, the gradient would keep users × items numbers.
    @jax.checkpoint
    def block_sums(block: jax.Array) -> jax.Array:
        rates = jnp.maximum(jnp.matmul(block, beta.T, precision="highest"), MIN_RATE)
        return function(rates).sum(1)

    n_blocks = min(n_users, ceil_div(n_users * n_items, _PAIRS_PER_BLOCK))
    extra_users = -n_users % n_blocks
    # The extra users have factors of 1, since at a rate of 0 the function or its gradient may be infinite.
    padded = jnp.pad(theta, ((0, extra_users), (0, 0)), constant_values=1)
    sums = jax.lax.map(block_sums, padded.reshape(n_blocks, -1, n_factors))
    return sums.ravel()[:n_users]
