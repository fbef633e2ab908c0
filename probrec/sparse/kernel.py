"""The one pass over the non-zeros that fitting and scoring share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from probrec.sparse.compiler import padded_rows
from probrec.sparse.tiles import AXIS, Tiles

# (row indices, column indices) → a multiplier for each entry
EntryScale = Callable[[jax.Array, jax.Array], jax.Array]

# (values, rates) → each entry's term, and its slope in the rate. Both are 0 where the value is.
Term = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

MIN_RATE = 1e-30
_ROWS_IN_CACHE = 1 << 16


def sparse_pass(
    tiles: Tiles,
    own: jax.Array,
    other: jax.Array,
    term: Term,
    scale: EntryScale | None = None,
    scale_terms: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """With rate[r, c] = own[r] · other[c], two sums over each row's entries.

    Returns:
        Σ_c scale · slope · other[c], of shape rows × factors, and Σ_c term, of shape rows. The first is the
        second's gradient. An unused one costs nothing under `jit`.
    """

    def scaled_term(block: Tiles, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
        terms, slopes = term(block.values, rates)
        if scale is None:
            return terms, slopes
        scales = scale(block.rows[:, None], block.columns)
        return terms * scales if scale_terms else terms, slopes * scales

    sums, terms = entry_pass(tiles, own, other, scaled_term)
    return sums, terms.sum(1)  # only now: inside a sum, log is not vectorised


def entry_pass(
    tiles: Tiles,
    own: jax.Array,
    other: jax.Array,
    term: Callable[[Tiles, jax.Array], tuple[jax.Array, jax.Array]],
    width: int = 0,
) -> tuple[jax.Array, jax.Array]:
    """The same, where `term` sees a whole block. It may give `width` terms a tile, summed by row."""
    if tiles.mesh is None:
        return _local_pass(tiles, own, other, term, width, 0, 0)

    def on_device(tiles: Tiles, own: jax.Array, other: jax.Array) -> Any:
        """Users' sums stay where they are. Items' are added up over the devices."""
        first = jax.lax.axis_index(AXIS) * len(own if tiles.by_user else other)
        if tiles.by_user:
            return _local_pass(tiles, own, other, term, width, first, 0)
        return jax.lax.psum(_local_pass(tiles, own, other, term, width, 0, first), AXIS)

    sides, specs = [own, other], [PartitionSpec(), PartitionSpec()]
    sides[not tiles.by_user] = padded_rows(sides[not tiles.by_user], tiles.mesh.size)
    specs[not tiles.by_user] = PartitionSpec(AXIS)
    run = jax.shard_map(
        on_device, mesh=tiles.mesh, in_specs=(tiles.spec, *specs), out_specs=specs[0], check_vma=False
    )
    sums, terms = run(tiles, *sides)
    return sums[: len(own)], terms[: len(own)]


def _local_pass(
    tiles: Tiles, own: jax.Array, other: jax.Array, term: Any, width: int, first_row: Any, first_column: Any
) -> tuple[jax.Array, jax.Array]:
    factors = own.shape[1]
    dtype = jnp.result_type(own, other)  # float32, unless 64-bit JAX gives wider factors
    own, other = (_pad_factors(x.astype(dtype), max(len(own), len(other))) for x in (own, other))

    def add_block(totals: tuple[jax.Array, jax.Array], block: Tiles) -> tuple[jax.Array, jax.Array]:
        rows, columns = (
            (block.rows - first_row, block.columns - first_column)
            if tiles.mesh
            else (block.rows, block.columns)
        )
        terms, slopes = term(block, (_take(other, columns) * _take(own, rows)[:, None]).sum(-1))
        # Unrolled, the sum over a tile becomes one loop that never stores the rows it gathers.
        sums = sum(_take(other, columns[:, at]) * slopes[:, at, None] for at in range(slopes.shape[1]))
        return _add(totals[0], rows, sums), _add(totals[1], rows, terms)

    no_terms = jnp.zeros((len(own), width or tiles.shape[-1]), dtype)
    sums, terms = tiles.scan(add_block, (jnp.zeros_like(own), no_terms))
    return sums[:, :factors], terms


def poisson_term(values: jax.Array, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
    rates = jnp.maximum(rates, MIN_RATE)
    return values * jnp.log(rates), values / rates


def ratio_pass(
    tiles: Tiles, own: jax.Array, other: jax.Array, scale: EntryScale | None = None
) -> tuple[jax.Array, jax.Array]:
    """Σ_c scale · value / rate · other[c], and Σ_c value · log rate."""
    return sparse_pass(tiles, own, other, poisson_term, scale)


def product(tiles: Tiles, n_rows: int, other: jax.Array) -> jax.Array:
    """The sparse matrix times a dense one."""
    unused = jnp.zeros((n_rows, other.shape[1]), other.dtype)
    return sparse_pass(tiles, unused, other, lambda values, _: (values, values))[0]


def _pad_factors(x: jax.Array, rows: int) -> jax.Array:
    """LLVM unrolls a sum of under 64 terms instead of vectorising it, so in the cache 64 beats 24."""
    factors = x.shape[1]
    width = factors if factors <= 20 else max(64 * (rows <= _ROWS_IN_CACHE), -(-factors // 16) * 16)
    return jnp.pad(x, ((0, 0), (0, width - factors)))


def _take(x: jax.Array, rows: jax.Array) -> jax.Array:
    """x[rows], which would take several times as long to trace."""
    axes = jax.lax.GatherDimensionNumbers((rows.ndim,), (0,), (0,))
    return jax.lax.gather(x, jax.lax.expand_dims(rows, [-1]), axes, (1, x.shape[1]), mode="promise_in_bounds")


def _add(x: jax.Array, rows: jax.Array, terms: jax.Array | int) -> jax.Array:
    return x.at[rows].add(jnp.astype(terms, x.dtype), mode="promise_in_bounds", wrap_negative_indices=False)
