"""The one pass over the non-zeros that fitting and scoring share.

`own` holds the factors of the matrix's rows, and `other` those of its columns. So the rate of an entry is
rate[r, c] = own[r] · other[c], whether the rows are users or items.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from probrec.sparse.blocks import ceil_div
from probrec.sparse.compiler import padded_rows
from probrec.sparse.tiles import AXIS, Block, TileSource

# From row indices and column indices to a multiplier for each entry.
EntryScale = Callable[[jax.Array, jax.Array], jax.Array | float]

# From values and rates to each entry's term, and its slope in the rate. Both are 0 where the value is.
Term = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

# The same, from a whole block and its rates.
BlockTerm = Callable[[Block, jax.Array], tuple[jax.Array, jax.Array]]

MIN_RATE = 1e-30

_MAX_CACHED_ROWS = 1 << 16
_MAX_UNPADDED_FACTORS = 20
_MIN_VECTORISED_FACTORS = 64
_FACTORS_PER_VECTOR = 16


class RowSums(NamedTuple):
    """Two sums over each row's entries. Under `jit`, one that is not used costs nothing."""

    gradient: jax.Array  # Σ_c slope · other[c], the gradient of the terms in `own`: rows × factors
    terms: jax.Array  # Σ_c term


def sparse_pass(
    tiles: TileSource,
    own: jax.Array,
    other: jax.Array,
    term: Term,
    scale: EntryScale | None = None,
    scale_terms: bool = False,
) -> RowSums:
    """Sum a term and its gradient over each row's entries.

    `scale` multiplies each entry's slope and, with `scale_terms`, its term too.
    """

    def scaled_term(block: Block, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
        terms, slopes = term(block.values, rates)
        if scale is None:
            return terms, slopes
        scales = scale(block.rows[:, None], block.columns)
        if scale_terms:
            terms = terms * scales
        return terms, slopes * scales

    sums = entry_pass(tiles, own, other, scaled_term)
    # The terms are summed across a tile only here, because a log inside a sum is not vectorised.
    return RowSums(sums.gradient, sums.terms.sum(1))


def entry_pass(
    tiles: TileSource, own: jax.Array, other: jax.Array, term: BlockTerm, terms_per_tile: int | None = None
) -> RowSums:
    """Like `sparse_pass`, where `term` sees a whole block, and the terms come back as rows × terms_per_tile.

    By default a tile has one term for each of its entries.
    """
    if terms_per_tile is None:
        terms_per_tile = tiles.shape[-1]
    if tiles.mesh is None:
        return _local_pass(tiles, own, other, term, terms_per_tile)
    if tiles.by_user:
        sums = _sharded_user_pass(tiles, own, other, term, terms_per_tile, tiles.mesh)
    else:
        sums = _sharded_item_pass(tiles, own, other, term, terms_per_tile, tiles.mesh)
    return RowSums(sums.gradient[: len(own)], sums.terms[: len(own)])


def _sharded_user_pass(
    tiles: TileSource, users: jax.Array, items: jax.Array, term: BlockTerm, terms_per_tile: int, mesh: Mesh
) -> RowSums:
    """A device has all the entries of its users, so their sums stay where they are."""

    def on_device(tiles: TileSource, users: jax.Array, items: jax.Array) -> RowSums:
        first_user = jax.lax.axis_index(AXIS) * len(users)
        return _local_pass(tiles, users, items, term, terms_per_tile, first_row=first_user)

    in_specs = (tiles.spec, PartitionSpec(AXIS), PartitionSpec())
    run = jax.shard_map(
        on_device, mesh=mesh, in_specs=in_specs, out_specs=PartitionSpec(AXIS), check_vma=False
    )
    return run(tiles, padded_rows(users, mesh.size), items)


def _sharded_item_pass(
    tiles: TileSource, items: jax.Array, users: jax.Array, term: BlockTerm, terms_per_tile: int, mesh: Mesh
) -> RowSums:
    """A device has some entries of every item, so the sums are added up over the devices."""

    def on_device(tiles: TileSource, items: jax.Array, users: jax.Array) -> RowSums:
        first_user = jax.lax.axis_index(AXIS) * len(users)
        sums = _local_pass(tiles, items, users, term, terms_per_tile, first_column=first_user)
        return jax.lax.psum(sums, AXIS)

    in_specs = (tiles.spec, PartitionSpec(), PartitionSpec(AXIS))
    run = jax.shard_map(on_device, mesh=mesh, in_specs=in_specs, out_specs=PartitionSpec(), check_vma=False)
    return run(tiles, items, padded_rows(users, mesh.size))


def _local_pass(
    tiles: TileSource,
    own: jax.Array,
    other: jax.Array,
    term: BlockTerm,
    terms_per_tile: int,
    first_row: jax.Array | int = 0,
    first_column: jax.Array | int = 0,
) -> RowSums:
    """The pass on one device. On a mesh, `own` starts at `first_row` and `other` at `first_column`."""
    n_factors = own.shape[1]
    dtype = jnp.result_type(own, other)  # This is float32, unless 64-bit JAX gives wider factors.
    padding = _padded_factor_count(n_factors, max(len(own), len(other))) - n_factors
    own = jnp.pad(own.astype(dtype), ((0, 0), (0, padding)))
    other = jnp.pad(other.astype(dtype), ((0, 0), (0, padding)))

    def add_block(totals: RowSums, block: Block) -> RowSums:
        rows = block.rows
        columns = block.columns
        if tiles.mesh is not None:
            rows = rows - first_row
            columns = columns - first_column
        rates = (_take_rows(other, columns) * _take_rows(own, rows)[:, None]).sum(-1)
        terms, slopes = term(block, rates)
        # Unrolled, the sum over a tile becomes one loop that never stores the rows that it gathers.
        slots = range(slopes.shape[1])
        gradient = sum(_take_rows(other, columns[:, slot]) * slopes[:, slot, None] for slot in slots)
        return RowSums(_add_rows(totals.gradient, rows, gradient), _add_rows(totals.terms, rows, terms))

    zeros = RowSums(terms=jnp.zeros((len(own), terms_per_tile), dtype), gradient=jnp.zeros_like(own))
    totals = tiles.scan(add_block, zeros)
    return RowSums(totals.gradient[:, :n_factors], totals.terms)


def poisson_term(values: jax.Array, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The term value · log rate, and its slope."""
    rates = jnp.maximum(rates, MIN_RATE)
    return values * jnp.log(rates), values / rates


def ratio_pass(
    tiles: TileSource, own: jax.Array, other: jax.Array, scale: EntryScale | None = None
) -> RowSums:
    """The Poisson sums: Σ_c scale · value / rate · other[c], and Σ_c value · log rate."""
    return sparse_pass(tiles, own, other, poisson_term, scale)


def product(tiles: TileSource, n_rows: int, other: jax.Array, scale: EntryScale | None = None) -> jax.Array:
    """The sparse matrix times a dense one."""

    def value_as_slope(values: jax.Array, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
        return values, values

    unused_factors = jnp.zeros((n_rows, other.shape[1]), other.dtype)
    return sparse_pass(tiles, unused_factors, other, value_as_slope, scale).gradient


def entry_sums(tiles: TileSource, n_rows: int, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Each row's sum of a function of its entries' values."""

    def term(values: jax.Array, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.where(values != 0, function(values), 0), jnp.zeros_like(values)

    return sparse_pass(tiles, jnp.zeros((n_rows, 1)), jnp.zeros((1, 1)), term).terms


def _padded_factor_count(n_factors: int, n_rows: int) -> int:
    """LLVM unrolls a sum of under 64 terms instead of vectorising it, so in the cache 64 factors beat 24."""
    if n_factors <= _MAX_UNPADDED_FACTORS:
        return n_factors
    whole_vectors = ceil_div(n_factors, _FACTORS_PER_VECTOR) * _FACTORS_PER_VECTOR
    if n_rows > _MAX_CACHED_ROWS:
        return whole_vectors
    return max(whole_vectors, _MIN_VECTORISED_FACTORS)


def _take_rows(x: jax.Array, rows: jax.Array) -> jax.Array:
    """The same as x[rows], which would take several times as long to trace."""
    axes = jax.lax.GatherDimensionNumbers(
        offset_dims=(rows.ndim,), collapsed_slice_dims=(0,), start_index_map=(0,)
    )
    indices = jax.lax.expand_dims(rows, [-1])
    return jax.lax.gather(x, indices, axes, slice_sizes=(1, x.shape[1]), mode="promise_in_bounds")


def _add_rows(x: jax.Array, rows: jax.Array, terms: jax.Array | int) -> jax.Array:
    return x.at[rows].add(jnp.astype(terms, x.dtype), mode="promise_in_bounds", wrap_negative_indices=False)
