"""What the hand-written engines share: the warm-up, and dropout.

A sweep counter starts below 0. Until it gets there, sweeps share out counts by the factors' means, since
exp E[log factor] all but shuts a factor that holds less than one count, and would freeze the start.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from probrec.inference.engine import averaging_step
from probrec.sparse.counts import dropout_scale
from probrec.sparse.kernel import EntryScale

WARM_UP_SWEEPS = 30


class Masking:
    """One sweep's dropout. A `rate` of None compiles to nothing."""

    def __init__(self, rate: Any, sweeps: jax.Array, mask_seed: jax.Array) -> None:
        self._sweeps = sweeps
        self.by_user: EntryScale | None = None
        self.by_item: EntryScale | None = None
        if rate is not None:
            scale = partial(
                dropout_scale, rate=rate * (sweeps >= 0), mask_seed=mask_seed + sweeps.astype(jnp.uint32)
            )
            self.by_user, self.by_item = scale, lambda items, users: scale(users, items)

    def step(self, old: Any, best: Any) -> Any:
        """The best values for masked data are noisy, so late ones are averaged."""
        if self.by_user is None:
            return best
        size = averaging_step(self._sweeps)
        return jax.tree.map(lambda old, new: (1 - size) * old + size * new, old, best)
