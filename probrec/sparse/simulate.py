"""Drawing a Poisson matrix event by event, in time that follows the events and not users × items.

A sum of Poissons is Poisson, so a user has Poisson(θ_uk Σ_i β_ik) events in factor k, and each of them
picks an item in proportion to β_ik.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from probrec.errors import InputError
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import MIN_RATE
from probrec.sparse.tiles import Tiles

MOST_EVENTS = 1 << 28
MOST_PAIRS = 1 << 25


def simulate(
    key: jax.Array, theta: jax.Array, beta: jax.Array, capacity: int | None, binary: bool = False
) -> SparseCounts:
    """Counts with rates θ βᵀ. If they add up to more than `capacity`, they are all NaN."""
    events_key, items_key = jax.random.split(key)
    events = jax.random.poisson(events_key, jnp.minimum(theta * beta.sum(0), MOST_EVENTS + 2.0**20))
    if capacity is None and isinstance(events, jax.core.Tracer):
        capacity = min(256 * (len(theta) + len(beta)) + 4096, 1 << 22)
    elif capacity is None:
        capacity = 1 << int(events.sum(dtype=float)).bit_length()  # few sizes, so few compilations
    if capacity > MOST_EVENTS:
        raise InputError(f"A simulation is limited to {MOST_EVENTS:,} events, and this needs {capacity:,}.")
    return _place(items_key, events, beta, capacity, binary)


def simulate_densely(
    draw: Callable[[jax.Array], jax.Array], theta: jax.Array, beta: jax.Array
) -> SparseCounts:
    """For likelihoods with no such shortcut. `draw` turns rates into counts."""
    shape = len(theta), len(beta)
    if shape[0] * shape[1] > MOST_PAIRS:
        raise InputError(f"Simulating this likelihood is limited to {MOST_PAIRS:,} pairs, not {shape}.")
    values = draw(jnp.maximum(jnp.matmul(theta, beta.T, precision="highest"), MIN_RATE))
    users, items = jnp.indices(shape).reshape(2, -1)
    return _from_entries(users, items, values.ravel().astype(float), shape)


@partial(jax.jit, static_argnums=(3, 4))
def _place(key: jax.Array, events: jax.Array, beta: jax.Array, capacity: int, binary: bool) -> SparseCounts:
    n_users, factors = events.shape
    cells = jnp.repeat(jnp.arange(events.size), events.ravel(), total_repeat_length=capacity)
    users = jnp.where(jnp.arange(capacity) < events.sum(), cells // factors, n_users)
    items = _pick_items(key, beta, cells % factors)

    users, items = jax.lax.sort((users, items), num_keys=2, is_stable=False)
    is_new_pair = (jnp.diff(users, prepend=-1) != 0) | (jnp.diff(items, prepend=-1) != 0)
    first_of_pair = jax.lax.cummax(jnp.where(is_new_pair, jnp.arange(capacity), 0))
    values = jnp.zeros(capacity).at[first_of_pair].add(users < n_users)
    values = jnp.where(events.sum(dtype=float) > capacity, jnp.nan, jnp.sign(values) if binary else values)
    return _from_entries(jnp.minimum(users, n_users - 1), items, values, (n_users, len(beta)))


def _from_entries(
    users: jax.Array, items: jax.Array, values: jax.Array, shape: tuple[int, int]
) -> SparseCounts:
    def one_entry_a_tile(rows: jax.Array, columns: jax.Array) -> Tiles:
        return Tiles(rows[None], columns[None, :, None], values[None, :, None])

    return SparseCounts(
        by_user=one_entry_a_tile(users, items),
        by_item=one_entry_a_tile(items, users),
        user_totals=jax.ops.segment_sum(values, users, shape[0]),
        item_totals=jax.ops.segment_sum(values, items, shape[1]),
        log_factorials=jax.ops.segment_sum(jnp.where(values > 1, gammaln(values + 1), 0), users, shape[0]),
        shape=shape,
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
