"""What the hand-written engines share: the warm-up, and dropout.

A sweep counter starts below 0. Until it gets there, sweeps share out counts by the factors' means, since
exp E[log factor] all but shuts a factor that holds less than one count, and would freeze the start.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from probrec.inference.engine import averaging_step
from probrec.sparse.counts import dropout_scale
from probrec.sparse.kernel import EntryScale

WARM_UP_SWEEPS = 30

Tree = TypeVar("Tree")  # any pytree of arrays


def first_counters(rng: np.random.Generator, warm_up: int = WARM_UP_SWEEPS) -> tuple[jax.Array, jax.Array]:
    """A chain's sweep counter, and the seed of its dropout masks."""
    sweeps = np.int32(-warm_up)
    mask_seed = np.uint32(rng.integers(2**32))
    return jax.device_put((sweeps, mask_seed))


class Masking:
    """One sweep's dropout, for the passes by user and by item. A `rate` of None compiles to nothing."""

    def __init__(self, rate: float | None, sweeps: jax.Array, mask_seed: jax.Array) -> None:
        self._sweeps = sweeps
        self.by_user: EntryScale | None = None
        self.by_item: EntryScale | None = None
        if rate is None:
            return
        sweep_rate = jnp.where(sweeps < 0, 0, rate)  # the warm-up sees all the counts
        sweep_seed = mask_seed + sweeps.astype(jnp.uint32)
        self.by_user = lambda users, items: dropout_scale(users, items, sweep_rate, sweep_seed)
        self.by_item = lambda items, users: dropout_scale(users, items, sweep_rate, sweep_seed)

    def step(self, old: Tree, best: Tree) -> Tree:
        """Move from `old` to `best`. The best values for masked data are noisy, so late ones are averaged."""
        if self.by_user is None:
            return best
        size = averaging_step(self._sweeps)
        return jax.tree.map(lambda before, after: (1 - size) * before + size * after, old, best)
