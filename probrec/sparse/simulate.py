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
from probrec.sparse.sums import off_zero
from probrec.sparse.tiles import Tiles

MAX_EVENTS = 1 << 28
MAX_PAIRS = 1 << 25

# A draw at this rate is sure to be refused for passing `MAX_EVENTS`, and still fits an int32.
_MAX_EVENT_RATE = MAX_EVENTS + 2.0**20
_MAX_GUESSED_CAPACITY = 1 << 22


def simulate(
    key: jax.Array, theta: jax.Array, beta: jax.Array, capacity: int | None, binary: bool = False
) -> SparseCounts:
    """Counts with rates θ βᵀ. If they add up to more than `capacity`, they are all NaN."""
    events_key, items_key = jax.random.split(key)
    event_rates = jnp.minimum(theta * beta.sum(0), _MAX_EVENT_RATE)
    events = jax.random.poisson(events_key, event_rates)  # users × factors
    if capacity is None:
        capacity = _default_capacity(events, n_items=len(beta))
    if capacity > MAX_EVENTS:
        raise InputError(f"A simulation is limited to {MAX_EVENTS:,} events, and this needs {capacity:,}.")
    return _count_events(items_key, events, beta, capacity, binary)


def simulate_densely(
    draw: Callable[[jax.Array], jax.Array], theta: jax.Array, beta: jax.Array
) -> SparseCounts:
    """Counts from `draw(rates)` for all pairs at once, for likelihoods that are no sum of events."""
    shape = (len(theta), len(beta))
    if len(theta) * len(beta) > MAX_PAIRS:
        raise InputError(f"Simulating this likelihood is limited to {MAX_PAIRS:,} pairs, not {shape}.")
    rates = off_zero(jnp.matmul(theta, beta.T, precision="highest"))
    values = draw(rates)
    users, items = jnp.indices(shape).reshape(2, -1)
    return _from_entries(users, items, values.ravel().astype(float), shape)


def _default_capacity(events: jax.Array, n_items: int) -> int:
    try:
        total = int(events.sum(dtype=float))
    except jax.errors.ConcretizationTypeError:
        # Under `jit` the total is not known, so the room follows from the size of the matrix.
        return min(256 * (len(events) + n_items) + 4096, _MAX_GUESSED_CAPACITY)
    # Powers of two make few sizes, and so few compilations.
    return 1 << total.bit_length()


@partial(jax.jit, static_argnames=("capacity", "binary"))
def _count_events(
    key: jax.Array, events: jax.Array, beta: jax.Array, capacity: int, binary: bool
) -> SparseCounts:
    """Give each event a slot and an item, and count the events of each pair."""
    n_users, n_factors = events.shape
    cells = jnp.repeat(jnp.arange(events.size), events.ravel(), total_repeat_length=capacity)
    # The spare slots go to a user past the last, so they sort to the end.
    has_event = jnp.arange(capacity) < events.sum()
    users = jnp.where(has_event, cells // n_factors, n_users)
    items = _pick_items(key, beta, cells % n_factors)

    # A pair's count goes in the first of its slots, and the others keep a 0.
    users, items = jax.lax.sort((users, items), num_keys=2, is_stable=False)
    is_new_pair = (jnp.diff(users, prepend=-1) != 0) | (jnp.diff(items, prepend=-1) != 0)
    first_slot = jax.lax.cummax(jnp.where(is_new_pair, jnp.arange(capacity), 0))
    values = jnp.zeros(capacity).at[first_slot].add(users < n_users)

    overflows = events.sum(dtype=float) > capacity
    if binary:
        values = jnp.sign(values)
    values = jnp.where(overflows, jnp.nan, values)
    return _from_entries(jnp.minimum(users, n_users - 1), items, values, (n_users, len(beta)))


def _pick_items(key: jax.Array, beta: jax.Array, factors: jax.Array) -> jax.Array:
    """An item for each event, by bisecting the cumulative weights of the event's factor."""
    cumulative = jnp.cumsum(beta, axis=0)
    # The targets are above 0, so an item without weight is never picked.
    targets = (1 - jax.random.uniform(key, factors.shape)) * cumulative[-1, factors]

    def bisect(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) // 2
        is_later = cumulative[middle, factors] < targets
        low = jnp.where(is_later, middle + 1, low)
        high = jnp.where(is_later, high, middle)
        return low, high

    first_item = jnp.zeros_like(factors)
    last_item = jnp.full_like(factors, len(beta) - 1)
    _, items = jax.lax.fori_loop(0, len(beta).bit_length(), bisect, (first_item, last_item))
    return items


def _from_entries(
    users: jax.Array, items: jax.Array, values: jax.Array, shape: tuple[int, int]
) -> SparseCounts:
    """Counts in one block of tiles of width 1, a layout whose shape does not depend on the entries."""
    n_users, n_items = shape

    def tiles(rows: jax.Array, columns: jax.Array) -> Tiles:
        return Tiles(rows[None], columns[None, :, None], values[None, :, None])

    return SparseCounts(
        by_user=tiles(users, items),
        by_item=tiles(items, users),
        user_totals=jax.ops.segment_sum(values, users, n_users),
        item_totals=jax.ops.segment_sum(values, items, n_items),
        log_factorials=jax.ops.segment_sum(_log_factorial(values), users, n_users),
        shape=shape,
    )


def _log_factorial(values: jax.Array) -> jax.Array:
    """The many zeros and ones give exactly 0, so that their rounding errors cannot add up."""
    return jnp.where(values > 1, gammaln(values + 1), 0)
