"""What SVI asks of the hand-written engine whose warm-up it starts from."""

from typing import Protocol, runtime_checkable

import jax
from jax.typing import ArrayLike


class HasMaskSeed(Protocol):
    """A start engine's state. SVI goes on with its seed, so it draws nothing more from the chain's rng."""

    @property
    def mask_seed(self) -> ArrayLike: ...


@runtime_checkable
class RefitsWeights(Protocol):
    """A start engine that updates the model's weights itself, in place of SVI's gradient steps."""

    def refit(self, params: dict[str, jax.Array]) -> dict[str, jax.Array]:
        """SVI's conjugate parameters and the weights, after one update of the weights."""
