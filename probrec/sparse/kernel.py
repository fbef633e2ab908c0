"""The one pass over the non-zeros that fitting and scoring share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from probrec.sparse.tiles import Tiles

# (row indices, column indices) → a multiplier for each entry
EntryScale = Callable[[jax.Array, jax.Array], jax.Array]

_SMALLEST_RATE = 1e-30


def ratio_pass(
    tiles: Tiles, own: jax.Array, other: jax.Array, scale: EntryScale | None = None
) -> tuple[jax.Array, jax.Array]:
    """With rate[r, c] = own[r] · other[c], two sums over each row's entries.

    Returns:
        Σ_c scale · value / rate · other[c], of shape rows × factors, and Σ_c value · log rate, of
        shape rows. The first is the second's gradient. An unused one costs nothing under `jit`.
    """
    factors = own.shape[1]
    own, other = _pad_factors(own), _pad_factors(other)

    def add_block(
        totals: tuple[jax.Array, jax.Array], block: Tiles
    ) -> tuple[tuple[jax.Array, jax.Array], None]:
        rates = (_take(other, block.columns) * _take(own, block.rows)[:, None]).sum(-1)
        rates = jnp.maximum(rates, _SMALLEST_RATE)
        ratios = block.values / rates
        if scale is not None:
            ratios *= scale(block.rows[:, None], block.columns)
        # Unrolled, the sum over a tile becomes one loop that never stores the rows it gathers.
        sums = sum(_take(other, block.columns[:, at]) * ratios[:, at, None] for at in range(ratios.shape[1]))
        logs = block.values * jnp.log(rates)  # summed at the end: inside a sum, log is not vectorised
        return (_add(totals[0], block.rows, sums), _add(totals[1], block.rows, logs)), None

    (sums, logs), _ = jax.lax.scan(
        add_block, (jnp.zeros_like(own), jnp.zeros((len(own), tiles.values.shape[-1]))), tiles
    )
    return sums[:, :factors], logs.sum(1)


def _pad_factors(x: jax.Array) -> jax.Array:
    """LLVM unrolls a sum of under 64 terms instead of vectorising it, so 64 is faster than 24."""
    factors = x.shape[1]
    width = factors if factors <= 20 else max(64, -(-factors // 16) * 16)
    return jnp.pad(x, ((0, 0), (0, width - factors)))


def _take(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(x: jax.Array, rows: jax.Array, terms: jax.Array | int) -> jax.Array:
    return x.at[rows].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
