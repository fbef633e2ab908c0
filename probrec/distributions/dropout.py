"""Dropout as a NumPyro handler."""

from collections.abc import Callable

from jax.typing import ArrayLike
from numpyro.primitives import Messenger

from probrec.distributions.traces import Message
from probrec.sparse.counts import SparseCounts


class dropout(Messenger):
    """Leave a share `rate` of the observed non-zeros out of a model, and scale up the rest.

    The integer `salt` seeds the mask, so give another at each step.
    A site with `infer={"dropout": False}` keeps all its counts.
    """

    def __init__(self, fn: Callable[..., object] | None = None, *, rate: float, salt: ArrayLike) -> None:
        super().__init__(fn)
        self.rate = rate
        self.mask_seed = salt

    def process_message(self, message: Message) -> None:
        is_counts = message["type"] == "sample" and isinstance(message["value"], SparseCounts)
        if is_counts and message["infer"].get("dropout", True):
            message["value"] = message["value"].with_dropout(self.rate, self.mask_seed)
