"""Differentiable sums over each row of a sparse matrix, most of them of a function of the rates θ_u · β_i."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from probrec.errors import InputError
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import MIN_RATE, Term, product, sparse_pass
from probrec.sparse.tiles import Tiles

MOST_DENSE_PAIRS = 10**10
_PAIRS_A_BLOCK = 1 << 20


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def term_sums(term: Term, counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Over the non-zeros, on the tuned kernel. `term` must close over no traced value."""
    return _forward(term, counts, theta, beta)[0]


def _forward(term: Term, counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> tuple[jax.Array, Any]:
    by_user, sums = sparse_pass(counts.by_user, theta, beta, term, counts.kept, scale_terms=True)
    return sums, (counts, theta, beta, by_user)


def _backward(term: Term, saved: Any, weights: jax.Array) -> tuple[None, jax.Array, jax.Array]:
    counts, theta, beta, by_user = saved

    def scale(items: jax.Array, users: jax.Array) -> jax.Array:
        return jnp.take(weights, users, mode="clip") * counts.kept(users, items)

    theta_slopes = weights[:, None] * by_user
    beta_slopes = sparse_pass(counts.by_item, beta, theta, term, scale)[0]
    return None, theta_slopes.astype(theta.dtype), beta_slopes.astype(beta.dtype)


term_sums.defvjp(_forward, _backward)


@jax.custom_vjp
def matmul(matrix: SparseCounts, dense: jax.Array) -> jax.Array:
    """The sparse matrix times a dense one."""
    return product(matrix.by_user, matrix.shape[0], dense)


matmul.defvjp(
    lambda matrix, dense: (matmul(matrix, dense), matrix),
    lambda matrix, slopes: (None, product(matrix.by_item, matrix.shape[1], slopes)),
)


def nonzero_sums(
    function: Callable[[jax.Array, jax.Array], jax.Array],
    counts: SparseCounts,
    theta: jax.Array,
    beta: jax.Array,
) -> jax.Array:
    """Of any `function(values, rates)` over the non-zeros, by automatic differentiation."""

    @jax.checkpoint
    def add_block(sums: jax.Array, block: Tiles) -> jax.Array:
        rates = jnp.maximum((beta[block.columns] * theta[block.rows][:, None]).sum(-1), MIN_RATE)
        terms = function(block.values.astype(rates.dtype), rates) * counts.kept(
            block.rows[:, None], block.columns
        )
        return sums.at[block.rows].add(jnp.where(block.values != 0, terms, 0).sum(1))

    if not isinstance(counts.by_user, Tiles):
        raise InputError("A likelihood of your own cannot be streamed.")
    return counts.by_user.scan(add_block, jnp.zeros(len(theta)))


def dense_sums(function: Callable[[jax.Array], jax.Array], theta: jax.Array, beta: jax.Array) -> jax.Array:
    """Of any `function(rates)` over all pairs, a block of users at a time."""
    if len(theta) * len(beta) > MOST_DENSE_PAIRS:
        raise InputError(
            f"This likelihood visits every pair, and is limited to {MOST_DENSE_PAIRS:.0e} of them, "
            f"not {len(theta):,} × {len(beta):,}. The Poisson and Bernoulli-Poisson ones have no such limit."
        )

    @jax.checkpoint
    def of_block(rows: jax.Array) -> jax.Array:
        return function(jnp.maximum(jnp.matmul(rows, beta.T, precision="highest"), MIN_RATE)).sum(1)

    blocks = min(len(theta), -(-len(theta) * len(beta) // _PAIRS_A_BLOCK))
    padded = jnp.pad(theta, ((0, -len(theta) % blocks), (0, 0)), constant_values=1)
    return jax.lax.map(of_block, padded.reshape(blocks, -1, theta.shape[1])).ravel()[: len(theta)]
