"""Drawing a Poisson matrix event by event, in time that follows the events and not users × items.

A sum of Poissons is Poisson, so a user has Poisson(θ_uk Σ_i β_ik) events in factor k, and each of them
picks an item in proportion to β_ik.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from probrec.errors import InputError
from probrec.sparse.counts import SparseCounts
from probrec.sparse.tiles import Tiles

MOST_EVENTS = 1 << 28


def simulate(key: jax.Array, theta: jax.Array, beta: jax.Array, capacity: int | None) -> SparseCounts:
    """Counts with rates θ βᵀ. If they add up to more than `capacity`, they are all NaN."""
    events_key, items_key = jax.random.split(key)
    events = jax.random.poisson(events_key, jnp.minimum(theta * beta.sum(0), MOST_EVENTS + 2.0**20))
    if capacity is None and isinstance(events, jax.core.Tracer):
        capacity = min(256 * (len(theta) + len(beta)) + 4096, 1 << 22)
    elif capacity is None:
        capacity = 1 << int(events.sum(dtype=float)).bit_length()  # few sizes, so few compilations
    if capacity > MOST_EVENTS:
        raise InputError(f"A simulation is limited to {MOST_EVENTS:,} events, and this needs {capacity:,}.")
    return _place(items_key, events, beta, capacity)


@partial(jax.jit, static_argnums=3)
def _place(key: jax.Array, events: jax.Array, beta: jax.Array, capacity: int) -> SparseCounts:
    n_users, factors = events.shape
    cells = jnp.repeat(jnp.arange(events.size), events.ravel(), total_repeat_length=capacity)
    users = jnp.where(jnp.arange(capacity) < events.sum(), cells // factors, n_users)
    items = _pick_items(key, beta, cells % factors)

    users, items = jax.lax.sort((users, items), num_keys=2, is_stable=False)
    is_new_pair = (jnp.diff(users, prepend=-1) != 0) | (jnp.diff(items, prepend=-1) != 0)
    first_of_pair = jax.lax.cummax(jnp.where(is_new_pair, jnp.arange(capacity), 0))
    values = jnp.zeros(capacity).at[first_of_pair].add(users < n_users)
    values = jnp.where(events.sum(dtype=float) > capacity, jnp.nan, values)
    users = jnp.minimum(users, n_users - 1)

    def one_entry_a_tile(rows: jax.Array, columns: jax.Array) -> Tiles:
        return Tiles(rows[None], columns[None, :, None], values[None, :, None])

    return SparseCounts(
        by_user=one_entry_a_tile(users, items),
        by_item=one_entry_a_tile(items, users),
        user_totals=jax.ops.segment_sum(values, users, n_users),
        item_totals=jax.ops.segment_sum(values, items, len(beta)),
        log_factorials=jax.ops.segment_sum(jnp.where(values > 1, gammaln(values + 1), 0), users, n_users),
        shape=(n_users, len(beta)),
    )


def _pick_items(key: jax.Array, beta: jax.Array, factor: jax.Array) -> jax.Array:
    """Bisect each event's own column of the cumulative weights."""
    cumulative = jnp.cumsum(beta, axis=0)
    targets = (1 - jax.random.uniform(key, factor.shape)) * cumulative[-1, factor]

    def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) // 2
        above = cumulative[middle, factor] < targets
        return jnp.where(above, middle + 1, low), jnp.where(above, high, middle)

    everything = jnp.zeros_like(factor), jnp.full_like(factor, len(beta) - 1)
    return jax.lax.fori_loop(0, len(beta).bit_length(), halve, everything)[1]
