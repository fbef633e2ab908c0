"""One sweep over MF's variables: each is set to its conditional mean, or drawn from its conditional.

A side's columns are its factors and then its bias. Arrays have the rows last, so that the scan of a column
is one vector operation over all the rows.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.distributions.gaussian import tile_entries
from probrec.inference.svi.distributions import QuickGamma
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import product
from probrec.sparse.tiles import Tiles, TileSource

_SCANS_PER_SWEEP = 2  # of a row's columns, which cost little beside the pass that sets them up


class StandardRatings(NamedTuple):
    values: SparseCounts
    n_pairs: float
    sum_of_squares: float


class Side(NamedTuple):
    rows: jax.Array  # columns × rows
    centre: jax.Array  # by column, of the rows' prior
    precision: jax.Array  # likewise


class Draw(NamedTuple):
    """A value of every variable."""

    users: Side
    items: Side
    noise_precision: jax.Array


def ascent_sweep(draw: Draw, ratings: StandardRatings, biases: bool) -> tuple[Draw, jax.Array]:
    """Move the users and then the items toward the mode. Also return the log joint before that."""
    users = _scan_users(draw, ratings, biases, key=None)
    items = _scan_items(draw, users.rows, ratings, biases, key=None)
    moved = draw._replace(
        users=draw.users._replace(rows=users.rows), items=draw.items._replace(rows=items.rows)
    )
    return moved, _log_joint(draw, ratings, users.error_before)


def gibbs_sweep(
    draw: Draw, ratings: StandardRatings, biases: bool, keys: jax.Array
) -> tuple[Draw, jax.Array]:
    """Draw the users, the items, their priors and the noise. Also return the log joint before that."""
    users_key, items_key, user_prior_key, item_prior_key, noise_key = keys
    users = _scan_users(draw, ratings, biases, users_key)
    items = _scan_items(draw, users.rows, ratings, biases, items_key)
    drawn = Draw(
        users=_draw_prior(user_prior_key, users.rows, draw.users.precision),
        items=_draw_prior(item_prior_key, items.rows, draw.items.precision),
        noise_precision=_draw_precision(noise_key, ratings.n_pairs, items.error_after),
    )
    return drawn, _log_joint(draw, ratings, users.error_before) + _log_hyperprior(draw)


# The rows


class _Equations(NamedTuple):
    """Sums over each row's ratings, where z is what the other side multiplies the row by."""

    precision: jax.Array  # Σ z zᵀ, as columns × columns × rows
    rhs: jax.Array  # Σ rating × z, as columns × rows


class _Scanned(NamedTuple):
    rows: jax.Array
    error_before: jax.Array  # the sum of the squared errors of all the ratings
    error_after: jax.Array


def _scan_users(draw: Draw, ratings: StandardRatings, biases: bool, key: jax.Array | None) -> _Scanned:
    n_users, _ = ratings.values.shape
    equations = _equations(ratings.values.by_user, n_users, draw.items.rows, biases)
    return _scan(draw.users, equations, draw.noise_precision, ratings.sum_of_squares, key)


def _scan_items(
    draw: Draw, users: jax.Array, ratings: StandardRatings, biases: bool, key: jax.Array | None
) -> _Scanned:
    _, n_items = ratings.values.shape
    equations = _equations(ratings.values.by_item, n_items, users, biases)
    return _scan(draw.items, equations, draw.noise_precision, ratings.sum_of_squares, key)


def _equations(tiles: TileSource, n_rows: int, other: jax.Array, biases: bool) -> _Equations:
    """With biases, z is (factors, 1, bias), and it multiplies the row (factors, bias, 1)."""
    assert isinstance(tiles, Tiles)
    z = jnp.concatenate([other[:-1], jnp.ones_like(other[:1]), other[-1:]]) if biases else other
    entries = tile_entries(tiles.values, confidence=None)

    # z zᵀ is symmetric, so only its upper triangle goes through the sparse pass.
    first, second = np.triu_indices(len(z))
    triangles = product(replace(tiles, values=entries.precision), n_rows, (z[first] * z[second]).T)
    place_in_triangle = np.zeros((len(z), len(z)), np.int32)
    place_in_triangle[first, second] = np.arange(len(first))
    place_in_triangle[second, first] = np.arange(len(first))

    rhs = product(replace(tiles, values=entries.rhs), n_rows, z.T)
    return _Equations(triangles.T[place_in_triangle], rhs.T)


def _scan(
    side: Side,
    equations: _Equations,
    noise_precision: jax.Array,
    sum_of_squares: float,
    key: jax.Array | None,
) -> _Scanned:
    """Set each column in turn to its conditional mean, and with a `key` add its conditional noise."""
    width = len(side.rows)
    if key is None:
        normals = jnp.zeros((_SCANS_PER_SWEEP, 1, 1), side.rows.dtype)
    else:
        normals = jax.random.normal(key, (_SCANS_PER_SWEEP, *side.rows.shape), side.rows.dtype)

    def update_column(step: jax.Array, rows: jax.Array) -> jax.Array:
        scan, k = jnp.divmod(step, width)
        precision = noise_precision * equations.precision[k, k] + side.precision[k]
        residual = equations.rhs[k] - (equations.precision[k] * rows).sum(0)
        slope = noise_precision * residual + side.precision[k] * (side.centre[k] - rows[k])
        return rows.at[k].add(slope / precision + normals[scan, k] * jax.lax.rsqrt(precision))

    def squared_error(rows: jax.Array) -> jax.Array:
        by_row = (rows * ((equations.precision * rows).sum(1) - 2 * equations.rhs)).sum(0)
        return sum_of_squares + column_sums(by_row)

    # The column of ones, which meets the other side's bias, is never updated.
    constant_columns = len(equations.rhs) - width
    old = jnp.pad(side.rows, ((0, constant_columns), (0, 0)), constant_values=1)
    new = jax.lax.fori_loop(0, _SCANS_PER_SWEEP * width, update_column, old)
    return _Scanned(new[:width], squared_error(old), squared_error(new))


# The priors and the noise


def _draw_prior(key: jax.Array, rows: jax.Array, old_precision: jax.Array) -> Side:
    """Each column's centre under its Normal(0, 1) prior, and then the column's precision."""
    centre_key, precision_key = jax.random.split(key)
    n_rows = rows.shape[1]
    centre_precision = 1 + n_rows * old_precision
    centre_mean = old_precision * column_sums(rows.T) / centre_precision
    normals = jax.random.normal(centre_key, centre_mean.shape, centre_precision.dtype)
    centre = centre_mean + normals / jnp.sqrt(centre_precision)
    precision = _draw_precision(precision_key, n_rows, column_sums((rows.T - centre) ** 2))
    return Side(rows, centre, precision)


def _draw_precision(key: jax.Array, count: float, squares: jax.Array) -> jax.Array:
    """Under its Gamma(1, 1) prior, given so many deviations with this sum of squares."""
    conditional = QuickGamma(1 + count / 2, 1 + jnp.maximum(squares, 0) / 2, validate_args=False)
    return conditional.sample(key).astype(squares.dtype)


# The log density


def _log_joint(draw: Draw, ratings: StandardRatings, squared_error: jax.Array) -> jax.Array:
    """Of the ratings and the rows, given the priors and the noise."""
    log_joint = _log_normals(ratings.n_pairs, squared_error, draw.noise_precision)
    for side in (draw.users, draw.items):
        squares = column_sums((side.rows.T - side.centre) ** 2)
        log_joint += _log_normals(side.rows.shape[1], squares, side.precision)
    return log_joint


def _log_hyperprior(draw: Draw) -> jax.Array:
    """The log density of a Gamma(1, 1) is minus its value."""
    log_density = -draw.noise_precision
    for side in (draw.users, draw.items):
        log_density += _log_normals(1, side.centre**2, 1.0) - side.precision.sum()
    return log_density


def _log_normals(count: float, squares: jax.Array, precision: jax.Array | float) -> jax.Array:
    """The log density of groups of `count` Normal deviations, from each group's sum of squares."""
    return jnp.sum(count * jnp.log(precision / (2 * math.pi)) - precision * squares) / 2
